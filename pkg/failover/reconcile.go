package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	// Enough for all the nodes of a lost rack to wait for vCenter side by side.
	workers = 64
	// recheck is how often a node that is held is looked at again. Healthy nodes are not polled.
	recheck     = 5 * time.Second
	passTimeout = 3 * time.Minute
	// A pass needs six steps. More means that another writer keeps changing the Node.
	maxSteps = 20
)

// term is one spell as the leader. It holds nothing that safety depends on.
type term struct {
	*Controller
	vc     VCenter
	events record.EventRecorder
	queue  workqueue.TypedRateLimitingInterface[string]

	mu            sync.Mutex
	memories      map[string]*memory
	partitionedAt time.Time
}

// memory belongs to the worker that has the node.
type memory struct {
	lease   leaseWatch
	stuck   map[string]error
	retryAt time.Time
	deleted sets.Set[types.UID] // objects that we deleted and the caches may still show
	holds   holdLog
}

func (c *Controller) lead(ctx context.Context, vc VCenter, events record.EventRecorder) {
	t := &term{
		Controller: c, vc: vc, events: events, memories: map[string]*memory{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, recheck)),
	}
	c.term.Store(t)
	t.enqueueAll()
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for t.work(ctx) {
			}
		})
	}
	<-ctx.Done()
	c.term.Store(nil)
	t.queue.ShutDown()
	running.Wait()
	c.metrics.clearHeld()
}

func (t *term) enqueueAll() {
	for _, name := range append(t.caches.nodeIndex.ListKeys(), t.caches.attachmentIndex.ListIndexFuncValues(byNode)...) {
		t.queue.Add(name)
	}
}

func (t *term) work(ctx context.Context) bool {
	name, shutdown := t.queue.Get()
	if shutdown {
		return false
	}
	defer t.queue.Done(name)
	if ctx.Err() != nil {
		return false
	}
	pass, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	if err := t.reconcile(pass, name); err == nil {
		t.queue.Forget(name)
	} else if ctx.Err() == nil {
		klog.ErrorS(err, "Failover will try again", "node", name)
		t.events.Eventf(nodeReference(name), corev1.EventTypeWarning, "FailoverError", "will try again: %v", err)
		t.queue.AddRateLimited(name)
	}
	return true
}

// reconcile looks at the caches, which costs nothing. Any step that they suggest is decided
// again on a fresh read of the Node and the VM, and so is each step after it.
func (t *term) reconcile(ctx context.Context, name string) error {
	m := t.memoryOf(name)
	node, _ := t.caches.nodes.Get(name) // nil when it is not there
	f := t.observe(ctx, name, node, m, fromWatch)
	d := decide(t.options.Policy, f)
	// The watch can miss a disk whose device carries no ID.
	doubtful := slices.ContainsFunc(d.holds, func(h hold) bool { return h.reason == reasonNoDisks })
	for steps := 0; d.step != stepNone || doubtful; steps++ {
		if steps == maxSteps {
			return fmt.Errorf("step %s does not take effect", d.step)
		}
		var err error
		if node, err = t.liveNode(ctx, name); err != nil {
			return err
		}
		before := f
		f = t.observe(ctx, name, node, m, fromFreshRead)
		// A look-up misses an inaccessible VM. It must be marked all the same, before it leaves the inventory.
		if before.vm == vmUnreachable && !f.vm.known() && f.nodeID == before.nodeID {
			f.vm, f.detail = vmUnreachable, before.detail
		}
		if d = decide(t.options.Policy, f); d.step == stepNone {
			break
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		switch did, err := t.act(ctx, node, f, d, m); {
		case err == nil:
			t.reportStep(name, d.step, did)
		case !errors.Is(err, errNothingDone):
			return fmt.Errorf("step %s: %w", d.step, err)
		}
	}
	t.reportHolds(name, &m.holds, d.holds)
	t.schedule(name, f, d)
	return nil
}

// schedule covers the changes that no watch reports: time, a Lease, other nodes, a VM snapshot.
func (t *term) schedule(name string, f facts, d decision) {
	if len(d.holds) == 0 && (f.fence == nil || f.vm.known()) {
		if f.fence == nil && (f.back() || len(f.attachments) == 0) {
			t.mu.Lock()
			delete(t.memories, name)
			t.mu.Unlock()
		}
		return
	}
	wait := recheck
	for _, h := range d.holds {
		if !h.until.IsZero() {
			wait = min(wait, time.Until(h.until))
		}
	}
	t.queue.AddAfter(name, wait)
}

func (t *term) memoryOf(name string) *memory {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.memories[name] == nil {
		t.memories[name] = &memory{deleted: sets.New[types.UID]()}
	}
	return t.memories[name]
}

// liveNode returns nil for a Node that does not exist.
func (c *Controller) liveNode(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := c.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read node %s: %w", name, err)
	}
	return node, nil
}
