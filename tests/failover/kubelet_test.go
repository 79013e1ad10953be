package failover_test

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/vmware/govmomi/vim25/types"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationapply "k8s.io/client-go/applyconfigurations/coordination/v1"
)

const (
	renewPeriod = 3 * time.Second
	// A live kubelet's Lease is long, so that a busy machine never makes it look stopped. A stopped one's
	// is short, so that the tests need not wait 20 s. kubeletsTime is what the controller makes of that.
	liveLeaseSeconds, stoppedLeaseSeconds = 600, 4
	kubeletsTime                          = stoppedLeaseSeconds * time.Second / 2
)

func (w *world) writeLease(ctx context.Context, name string, seconds int32, renewTime metav1.MicroTime) {
	lease := coordinationapply.Lease(name, corev1.NamespaceNodeLease).WithSpec(coordinationapply.LeaseSpec().WithLeaseDurationSeconds(seconds).WithRenewTime(renewTime))
	_, err := w.kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Apply(context.WithoutCancel(ctx), lease, metav1.ApplyOptions{FieldManager: "kubelet"})
	assert.NoError(w.t, err)
}

func (w *world) lease(namespace, name string) coordinationv1.LeaseSpec {
	lease, err := w.kube.CoordinationV1().Leases(namespace).Get(w.t.Context(), name, metav1.GetOptions{})
	w.must(err)
	return lease.Spec
}

// startKubelet renews a node's Lease for as long as its VM runs, or until stopKubelet.
func (w *world) startKubelet(name string) {
	if w.kubelets[name] != nil {
		return
	}
	ctx, cancel := context.WithCancel(w.t.Context())
	renewTime := metav1.NowMicro()
	w.writeLease(ctx, name, liveLeaseSeconds, renewTime)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(renewPeriod):
			}
			if w.vCenters.VM(name).Power == types.VirtualMachinePowerStatePoweredOn {
				renewTime = metav1.NowMicro()
				w.writeLease(ctx, name, liveLeaseSeconds, renewTime)
			}
		}
	})
	w.t.Cleanup(renewing.Wait)
	w.kubelets[name] = func() {
		cancel()
		renewing.Wait()
		w.writeLease(ctx, name, stoppedLeaseSeconds, renewTime)
	}
}

// stopKubelet leaves the Node as it is: the node controller has not noticed yet.
func (w *world) stopKubelet(name string) {
	if stop := w.kubelets[name]; stop != nil {
		stop()
		delete(w.kubelets, name)
	}
}

func (w *world) waitRenewals(name string, n int) {
	w.t.Helper()
	for range n {
		last := w.lease(corev1.NamespaceNodeLease, name).RenewTime
		w.eventually(name+" renews its Lease", func() bool { return !w.lease(corev1.NamespaceNodeLease, name).RenewTime.Equal(last) })
	}
}

func readyCondition(status corev1.ConditionStatus) []corev1.NodeCondition {
	// The API server drops the fraction of a second, which must not put the heartbeat before the VM's boot.
	return []corev1.NodeCondition{{
		Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.Now(), LastHeartbeatTime: metav1.NewTime(time.Now().Add(time.Second)),
	}}
}

func (w *world) setReady(name string, status corev1.ConditionStatus) {
	w.editStatus(name, func(s *corev1.NodeStatus) { s.Conditions = readyCondition(status) })
}

// silence stops kubelet, and plays the node controller's finding that it has.
func (w *world) silence(name string) {
	w.stopKubelet(name)
	w.setReady(name, corev1.ConditionUnknown)
}

// kubeletReports starts kubelet, and writes a Ready status in which the volumes of these pods are in use.
func (w *world) kubeletReports(name string, mounted ...*pod) {
	w.startKubelet(name)
	w.editStatus(name, func(s *corev1.NodeStatus) {
		s.Conditions, s.VolumesInUse, s.NodeInfo.SystemUUID = readyCondition(corev1.ConditionTrue), nil, w.ids[name]
		for _, p := range mounted {
			s.VolumesInUse = append(s.VolumesInUse, w.inUseName(p))
		}
	})
}
