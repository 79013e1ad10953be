package failover_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/vmware/govmomi/vim25/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// A step is one write of the controller, named for its effect.
type step struct{ node, name string }

var (
	poweredOffSteps   = []string{"fence", "remove-disks", "release-volumes", "out-of-service", "delete-pod"}
	unresponsiveSteps = []string{"fence", "remove-disks", "release-volumes", "delete-pod"}
)

func (w *world) stepsOn(node string) (names []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.steps {
		if s.node == node {
			names = append(names, s.name)
		}
	}
	return names
}

// at runs event once, at "before STEP" or "after STEP", while the controller waits. The result waits for that.
func (w *world) at(moment string, event func()) (wait func()) {
	reached, done := make(chan struct{}), make(chan struct{})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hooks[moment] = func() {
		close(reached)
		select {
		case <-done:
		case <-w.t.Context().Done():
		}
	}
	// The event runs in the test's goroutine, where it may fail the test.
	return func() {
		w.t.Helper()
		defer close(done)
		select {
		case <-reached:
			event()
		case <-time.After(patience):
			w.t.Fatalf("waited %s for the moment %s", patience, moment)
		}
	}
}

func (w *world) reach(moment string) {
	w.mu.Lock()
	hook := w.hooks[moment]
	delete(w.hooks, moment)
	w.mu.Unlock()
	if hook != nil {
		hook()
	}
}

// take lets a step happen, and records it if it took effect.
func (r *replica) take(s step, do func() bool) {
	w := r.world
	if w.reach("before " + s.name); do() {
		w.mu.Lock()
		w.steps = append(w.steps, s)
		w.mu.Unlock()
		w.reach("after " + s.name)
	}
}

var errKilled = errors.New("the replica was killed")

// auditedAPI checks each write to Kubernetes against the simulator's truth, at the moment that it is sent.
type auditedAPI struct {
	next http.RoundTripper
	*replica
}

func (a auditedAPI) RoundTrip(req *http.Request) (res *http.Response, err error) {
	send := func() bool {
		if a.dead.Load() {
			err = errKilled
			return false
		}
		res, err = a.next.RoundTrip(req)
		if err == nil && res.StatusCode == http.StatusForbidden {
			a.world.t.Errorf("the manifests do not allow %s %s", req.Method, req.URL.Path)
		}
		return err == nil && res.StatusCode == http.StatusOK
	}
	if a.dead.Load() {
		return nil, errKilled
	}
	if s := a.world.audit(req); s.name != "" {
		a.take(s, send)
	} else {
		send()
	}
	return res, err
}

func (w *world) audit(req *http.Request) step {
	w.mu.Lock()
	pods := slices.Clone(w.pods)
	w.mu.Unlock()
	if req.Method == http.MethodDelete {
		kind, name := path.Base(path.Dir(req.URL.Path)), path.Base(req.URL.Path)
		p := pods[slices.IndexFunc(pods, func(p *pod) bool { return p.name == name })]
		assert.False(w.t, w.onItsVM(p), "%s/%s is deleted while its disk is on the old VM", kind, name)
		return step{p.node, "delete-" + strings.TrimSuffix(kind, "s")}
	}
	target, ok := strings.CutPrefix(req.URL.Path, "/api/v1/nodes/")
	if !ok || req.Method != http.MethodPatch {
		return step{}
	}
	name, status := strings.CutSuffix(target, "/status")
	var patch corev1.Node
	body, err := req.GetBody()
	assert.NoError(w.t, errors.Join(err, json.NewDecoder(body).Decode(&patch)))
	before, err := w.kube.CoreV1().Nodes().Get(context.Background(), name, metav1.GetOptions{})
	if err != nil {
		return step{name, "patch of a deleted Node"}
	}
	if !status {
		return step{name, w.auditSpec(before, &patch)}
	}
	for _, p := range pods {
		if volume := w.inUseName(p); slices.Contains(before.Status.VolumesInUse, volume) && !slices.Contains(patch.Status.VolumesInUse, volume) {
			assert.False(w.t, w.onItsVM(p), "the volume of %s is released while it is on the old VM", p.name)
		}
	}
	return step{name, "release-volumes"}
}

func (w *world) auditSpec(before, patch *corev1.Node) string {
	_, marks := patch.Annotations[failover.UnreachableAnnotation]
	wasOut, isOut := hasTaint(before, corev1.TaintNodeOutOfService), hasTaint(patch, corev1.TaintNodeOutOfService)
	switch {
	case marks:
		return "mark"
	case isOut && !wasOut:
		assert.NotEqual(w.t, types.VirtualMachinePowerStatePoweredOn, w.sim.VM(before.Name).Power, "a running VM is declared out of service")
		return "out-of-service"
	case !hasTaint(before, failover.FencedTaint):
		return "fence"
	case !hasTaint(patch, failover.FencedTaint):
		return "unfence"
	case wasOut && !isOut:
		return "in-service"
	}
	return "amend"
}

// auditedVCenter records the writes to vCenter.
type auditedVCenter struct {
	*vsphere.Client
	replica *replica
}

func (a auditedVCenter) stepOn(nodeID, name string) step {
	for _, node := range a.replica.world.nodeNames() {
		if a.replica.world.sim.VM(node).UUID == nodeID {
			return step{node, name}
		}
	}
	return step{nodeID, name}
}

func (w *world) nodeNames() []string { return []string{w.lost, w.spare, w.third} }

func (a auditedVCenter) RemoveDisks(ctx context.Context, nodeID string, volumeIDs []string, onlyIfOff bool) (failed map[string]error) {
	a.replica.take(a.stepOn(nodeID, "remove-disks"), func() bool {
		failed = a.Client.RemoveDisks(ctx, nodeID, volumeIDs, onlyIfOff)
		return len(failed) < len(volumeIDs)
	})
	return failed
}

func (a auditedVCenter) PowerOff(ctx context.Context, nodeID string) (err error) {
	a.replica.take(a.stepOn(nodeID, "power-off"), func() bool {
		err = a.Client.PowerOff(ctx, nodeID)
		return err == nil
	})
	return err
}
