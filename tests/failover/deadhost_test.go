package failover_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// Each of these tests waits out the minute for which a host must have been lost.

// onDeadHost kills the host of a StatefulSet's pod in a cluster without HA, and waits until failover asks for an operator's word.
func onDeadHost(t *testing.T, a simulator.Assumptions) (*world, *pod) {
	w, p := running(t, ofStatefulSet)
	w.sim.SetAssumptions(a)
	w.killHost()
	w.setReady(w.lost, "Unknown")
	w.waitHeld("VMUnreachable", "does not protect it", "out-of-service")
	w.requireUntouched(p)
	require.ErrorIs(t, w.unpublish(p), vsphere.ErrUnavailable)
	require.ErrorIs(t, w.publish(p.volume, w.spare), vsphere.ErrUnavailable)
	return w, p
}

// sayOff taints the Node, and plays the eviction that follows.
func (w *world) sayOff(p *pod) {
	w.taint(w.lost, operatorsTaint)
	w.evict(p)
}

func (w *world) isAbandoned(p *pod) bool {
	pv, err := w.kube.CoreV1().PersistentVolumes().Get(context.Background(), p.name, metav1.GetOptions{})
	return assert.NoError(w.t, err) && pv.Annotations["csi.vmdk.dev/abandoned-on-"+w.ids[p.node]] == p.node
}

func (w *world) requireMovesFromDeadHost(p *pod) {
	w.t.Helper()
	w.requireMoves(p)
	require.True(w.t, w.onItsVM(p) && w.isAbandoned(p))
	require.Equal(w.t, []simulator.Violation{{Kind: simulator.DiskTakenFromLostHost, VM: w.spare, Disk: p.volume}}, w.sim.TakeViolations())
}

func (w *world) waitSwept(p *pod) {
	w.t.Helper()
	w.eventually(p.name+" has left its old VM, and the record has gone", func() bool { return !w.onItsVM(p) && !w.isAbandoned(p) })
}

func TestPodsLeaveADeadHostOnAnOperatorsWord(t *testing.T) {
	t.Parallel()
	for name, a := range map[string]simulator.Assumptions{
		"vCenter names the lost VM": {}, "it does not": {LostConsumersAreNotNamed: true}, "it shows it as off": {LostHostReportsPoweredOff: true},
	} {
		t.Run(name, func(t *testing.T) {
			w, p := onDeadHost(t, a)
			w.sayOff(p)
			w.waitHeld("AwaitingLocks")
			require.ErrorIs(t, w.unpublish(p), vsphere.ErrUnavailable)
			w.requireMovesFromDeadHost(p)

			require.ErrorIs(t, w.publish(p.volume, w.third), vsphere.ErrRefused, "the new holder counts")
			w.must(w.controller.vc.Detach(t.Context(), p.volume, ""))
			require.ErrorIs(t, w.controller.vc.DeleteVolume(t.Context(), p.volume), vsphere.ErrRefused, "the old VM still lists it")

			w.must(w.sim.RestoreHost("host-1"))
			w.waitSwept(p)
			w.must(w.publish(p.volume, w.spare))
			w.must(w.sim.PowerOn(w.lost))
		})
	}
}

func TestRecordOfADeadHostsDiskOutlivesTheNodeAndTheController(t *testing.T) {
	w, p := onDeadHost(t, simulator.Assumptions{})
	w.deleteNode(w.lost)
	w.deleteCSINode(w.lost)
	w.waitHeld("VMUnreachable", "vm-off=true")
	w.sayVMIsOff(p)
	w.evict(p)
	w.requireMovesFromDeadHost(p)

	// Another machine takes the name, and failover is turned off.
	old := w.ids[w.lost]
	w.ids[w.lost] = "42000000-0000-0000-0000-000000000001"
	w.register(w.lost)
	w.stopKubelet(w.lost)
	w.ids[w.lost], w.policy.Enabled = old, false
	w.restart()
	w.must(w.sim.RestoreHost("host-1"))
	w.waitSwept(p)
	w.must(w.sim.PowerOn(w.lost))
}

func TestVMThatBootsWithAnAbandonedDiskLosesItBeforeAnyoneGetsIt(t *testing.T) {
	w, p := onDeadHost(t, simulator.Assumptions{})
	w.sayOff(p)
	w.waitReleased(p)
	w.detach(p)

	race := w.at("before remove-disks", func() {
		w.must(w.sim.PowerOn(w.lost))
		w.must(w.sim.SnapshotVM(w.lost, "nightly"))
		require.ErrorContains(t, w.publish(p.volume, w.lost), "was abandoned")
	})
	w.must(w.sim.RestoreHost("host-1"))
	race()
	w.waitHeld("DiskPinned", "nightly")
	require.ErrorIs(t, w.unpublish(p), vsphere.ErrPinned)
	require.ErrorIs(t, w.publish(p.volume, w.spare), vsphere.ErrRefused)
	require.True(t, w.isAbandoned(p))

	w.must(w.sim.RemoveVMSnapshot(w.lost, "nightly"))
	w.waitSwept(p)
	w.must(w.publish(p.volume, w.spare))
}

func TestManualStepsAreNamedWhenVSphereKeepsADeadHostsDisk(t *testing.T) {
	t.Parallel()
	for name, a := range map[string]simulator.Assumptions{"the add is refused": {LostConsumersBlockAdds: true}, "the disk cannot be read": {LostConsumersFailReads: true}} {
		t.Run(name, func(t *testing.T) {
			w, p := onDeadHost(t, a)
			w.sayOff(p)
			w.waitReleased(p)
			w.detach(p)
			require.ErrorContains(t, w.publish(p.volume, w.spare), "remove the VM, or else the host, from the inventory")

			w.must(w.sim.Unregister(w.lost))
			w.waitSwept(p)
			w.must(w.publish(p.volume, w.spare))
		})
	}
}

func TestWordDoesNotOutweighALiveKubelet(t *testing.T) {
	w, p := running(t)
	w.must(w.sim.IsolateHost("host-1"))
	w.waitHeld("VMUnreachable")
	w.sayVMIsOff(p)
	w.waitHeld("VMUnreachable", "renews its Lease")
	w.requireUntouched(p)
}
