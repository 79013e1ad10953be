package e2e

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

// lastEviction is how long after the end of a crowd's eviction that of one more pod may land. Each takes four
// requests, and Kubernetes sends twenty a second.
const lastEviction = 2 * time.Second

// A podHistory knows every pod that has used a claim in one namespace, and which of them the test expects to be replaced.
type podHistory struct {
	mu sync.Mutex
	// users has the pods of each claim as they were last seen, by UID.
	users map[string]map[string]*corev1.Pod
	// lost has a report from each pod of a claim that is to be replaced, by UID.
	lost map[string]map[string]Report
}

func (c *Cluster) watchPods() {
	c.T.Helper()
	h := &podHistory{users: map[string]map[string]*corev1.Pod{}, lost: map[string]map[string]Report{}}
	c.history = h
	factory := informers.NewSharedInformerFactoryWithOptions(c.Client, 0, informers.WithNamespace(c.Namespace))
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: h.see, UpdateFunc: func(_, object any) { h.see(object) },
	})
	require.NoError(c.T, err)
	// The watch outlasts the test's context, for the check in its clean-up.
	ctx, stop := context.WithCancel(context.Background())
	c.T.Cleanup(stop)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(c.Context().Done())
}

func (h *podHistory) see(object any) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			put(h.users, claim.ClaimName, string(pod.UID), pod)
		}
	}
}

func put[V any](byClaim map[string]map[string]V, claim, uid string, value V) {
	if byClaim[claim] == nil {
		byClaim[claim] = map[string]V{}
	}
	byClaim[claim][uid] = value
}

// ExpectReplaced says that each writer's pod is to have exactly one replacement, and that no other pod of its claim is
// to have any. The test's end checks that.
func (c *Cluster) ExpectReplaced(writers ...Report) {
	c.history.mu.Lock()
	defer c.history.mu.Unlock()
	for _, writer := range writers {
		put(c.history.lost, writer.Claim, writer.PodUID, writer)
	}
}

// RequireOneReplacementEach checks what ExpectReplaced was told, once the lost nodes' evictions are over.
func (c *Cluster) RequireOneReplacementEach() {
	c.T.Helper()
	period := time.Duration(0)
	for _, node := range c.history.lostNodes() {
		if c.waitEvictionsOver(node) {
			period = lastEviction
		}
	}
	c.Consistently("each lost pod has exactly one replacement", period, c.history.check)
	require.NoError(c.T, c.history.check())
}

// SettleReplacements is RequireOneReplacementEach for a test that goes on to delete its pods.
func (c *Cluster) SettleReplacements() {
	c.T.Helper()
	c.RequireOneReplacementEach()
	c.history.mu.Lock()
	defer c.history.mu.Unlock()
	clear(c.history.lost)
}

func (h *podHistory) lostNodes() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	nodes := map[string]bool{}
	for _, writers := range h.lost {
		for _, writer := range writers {
			nodes[writer.Node] = true
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

func (h *podHistory) check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var errs []error
	for claim, lost := range h.lost {
		var others []string
		for uid, pod := range h.users[claim] {
			if _, expected := lost[uid]; !expected {
				others = append(others, pod.Name+" "+uid+" on "+pod.Spec.NodeName)
				errs = append(errs, Expect(pod.DeletionTimestamp == nil, "the replacement %s was deleted from %s", pod.Name, pod.Spec.NodeName))
			}
		}
		errs = append(errs, Expect(len(others) == 1, "beside the %d that were lost, %s has had the pods %q", len(lost), claim, others))
	}
	return errors.Join(errs...)
}
