package failover_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// Most of these tests wait out the minute for which a host must have been lost.

const abandonedPrefix = "csi.vmdk.dev/abandoned-on-"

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
	return assert.NoError(w.t, err) && strings.HasPrefix(pv.Annotations[abandonedPrefix+w.ids[p.node]], p.node)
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
	_, err := w.controller.vc.ExpandVolume(t.Context(), p.volume, 4<<30)
	require.ErrorContains(t, err, "whose host died")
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

	// The VM runs now, and nobody has said that it is off.
	w.must(w.sim.IsolateHost("host-1"))
	w.eventually("the host is lost again", func() bool {
		vm, err := w.controller.vc.VM(t.Context(), w.ids[w.lost])
		return err == nil && vm.State == vsphere.VMUnreachable
	})
	require.ErrorContains(t, w.publish(p.volume, w.spare), "may still be running")
	w.must(w.sim.RestoreHost("host-1"))

	w.must(w.sim.RemoveVMSnapshot(w.lost, "nightly"))
	w.waitSwept(p)
	w.must(w.publish(p.volume, w.spare))
}

func TestManualStepsAreNamedWhenVSphereKeepsADeadHostsDisk(t *testing.T) {
	t.Parallel()
	for name, a := range map[string]simulator.Assumptions{"the add is refused": {LostConsumersBlockAdds: true}, "the disk cannot be read": {LostConsumersFailReads: true}} {
		t.Run(name, func(t *testing.T) {
			w, p := onDeadHost(t, a)
			w.sayVMIsOff(p) // which goes with the VolumeAttachment
			w.evict(p)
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

func TestSuspendedVMKeepsItsDisksOnADeadHost(t *testing.T) {
	w, p := running(t, ofStatefulSet)
	w.must(w.sim.Suspend(w.lost))
	w.silence(w.lost)
	w.waitHeld("VMSuspended")
	w.must(w.sim.IsolateHost("host-1"))
	w.sayOff(p)
	w.waitHeld("VMUnreachable", "could resume")
	w.requireUntouched(p)
}

func TestRecordFromABackupTakesNoDiskFromALivePod(t *testing.T) {
	w, p := running(t, ofStatefulSet)
	w.waitRenewals(w.lost, 1) // by when the controller has seen the attach
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, abandonedPrefix+w.ids[w.lost], w.lost)
	w.created(w.kube.CoreV1().PersistentVolumes().Patch(t.Context(), p.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	w.waitStep(w.lost, "forget")
	w.requireStays(p)
}

// Kubernetes asks for a detach as soon as it sees the taint, which may be before vCenter has noticed the host's death.
func TestDetachThatHangsOnADeadHostHoldsNothingUp(t *testing.T) {
	w := newWorldOn(t, simulator.Options{Timeline: timeline, ManualClock: true, Assumptions: simulator.Assumptions{LostHostTasksWait: true}})
	w.start()
	p := w.addPod(w.lost, "db", ofStatefulSet)
	w.killHost()
	w.setReady(w.lost, "Unknown")
	w.taint(w.lost, operatorsTaint)
	w.must(w.kube.CoreV1().Pods(w.name).Delete(t.Context(), p.name, *metav1.NewDeleteOptions(0)))
	w.sim.ResetCounts()
	detached := make(chan error, 1)
	go func() { detached <- w.unpublish(p) }()
	w.eventually("the detach is sent", func() bool { return w.sim.Counts().Tasks["ReconfigVM_Task"] > 0 })
	w.advance(2 * time.Minute)
	w.waitStep(w.lost, "abandon")
	w.eventually("the detach has ended", func() bool { return len(detached) > 0 })
	w.must(<-detached)
	w.requireMovesFromDeadHost(p)
	w.must(w.sim.RestoreHost("host-1"))
	w.waitSwept(p)
}

func TestRestartIsCaughtThoughATaskHangsOnTheDeadHost(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{BootingGuestsReleaseDisks: true, LostHostTasksWait: true})
	late := w.addDisk("late")
	w.killHost()
	w.sim.ResetCounts()
	var attaching sync.WaitGroup
	t.Cleanup(attaching.Wait)
	attaching.Go(func() { _ = w.publish(late, w.lost) }) // which may end either way
	w.eventually("the attach is sent", func() bool { return w.sim.Counts().Tasks["ReconfigVM_Task"] > 0 })
	w.advance(timeline.Declared)
	w.waitStep(w.lost, "mark")
	w.advance(timeline.Restart - timeline.Declared)
	w.waitReleased(p)
}

func TestHostThatHasJustDiedIsNotFloodedWithTasks(t *testing.T) {
	w := newWorldOn(t, simulator.Options{Timeline: timeline, ManualClock: true})
	w.start()
	p := w.addPod(w.lost, "db")
	w.killHost()
	w.sim.ResetCounts()
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	require.Error(t, w.controller.vc.Detach(ctx, p.volume, w.ids[w.lost]))
	require.Less(t, w.sim.Counts().Tasks["ReconfigVM_Task"], 30)
}
