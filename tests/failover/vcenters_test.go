package failover_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// withAnotherSite has four more nodes in a second vCenter, and has not been started. They are most of the cluster.
func withAnotherSite(t *testing.T) (w *world, far *simulator.Sim, farNodes []string) {
	w = newWorldOn(t, simulator.Options{}, simulator.Options{})
	far = w.vCenters.Sims[1]
	for i := range 4 {
		vm, err := far.AddVM(simulator.VMSpec{Name: fmt.Sprintf("%s-far-%d", w.name, i), Host: "host-1"})
		w.must(err)
		w.ids[vm.Name], farNodes = vm.UUID, append(farNodes, vm.Name)
		w.register(vm.Name)
	}
	return w, far, farNodes
}

// besideAnotherSite is running, in such a cluster.
func besideAnotherSite(t *testing.T) (_ *world, _ *pod, far *simulator.Sim, farNodes []string) {
	w, far, farNodes := withAnotherSite(t)
	w.start()
	return w, w.addPod(w.lost, "app"), far, farNodes
}

func TestLossOfAnotherSiteIsNoNetworkFaultHere(t *testing.T) {
	w, p, far, farNodes := besideAnotherSite(t)
	far.SetOutage(true)
	for _, node := range farNodes {
		w.silence(node)
	}
	w.evict(p)
	w.silence(w.lost)
	w.requireMoves(p)
}

func TestNetworkFaultAtOneSiteOfTwoMovesNothingOnceMostNodesAreSilent(t *testing.T) {
	w, p, _, farNodes := besideAnotherSite(t)
	for _, node := range append(farNodes[:2:2], w.third) {
		w.silence(node)
	}
	w.evict(p)
	w.silence(w.lost)
	w.waitHeld("MostNodesNotReady")
	w.requireUntouched(p)
}

func TestNodeFailsOverUnderALeaderThatHasNeverReachedTheOtherVCenter(t *testing.T) {
	w, p, far, _ := besideAnotherSite(t)
	far.SetOutage(true)
	w.restart()
	w.must(w.sim.PowerOff(w.lost))
	w.requireMoves(p)
}

func TestVMThatMovesToAnotherVCenterIsNotGone(t *testing.T) {
	w, p, far, farNodes := besideAnotherSite(t)
	far.SetOutage(true)
	w.stopKubelet(w.lost)
	w.must(w.sim.MoveVM(w.lost, simulator.Destination{Sim: far}))
	w.silence(w.lost)
	w.waitEvent(w.lost, "FailoverHeld", "cannot be asked")
	require.False(t, w.hasFailed(p))

	far.SetOutage(false)
	w.must(far.PowerOff(w.lost))
	w.waitReleased(p)
	w.eventually("the disk goes to a node of its new vCenter", func() bool { return w.unpublish(p) == nil && w.publish(p.volume, farNodes[0]) == nil })
}

func TestTwinInAnotherVCenterIsFoundBeforeTheFirstStep(t *testing.T) {
	w, p, far, _ := besideAnotherSite(t)
	_, err := far.AddVM(simulator.VMSpec{Name: "twin", UUID: w.ids[w.lost]})
	w.must(err)
	w.must(w.sim.PowerOff(w.lost))
	w.waitHeld("VMAmbiguous", "each have a VM")
	w.requireUntouched(p)
}

func TestPowerOffThatHangsInOneVCenterHoldsUpNoneInAnother(t *testing.T) {
	w, far, farNodes := withAnotherSite(t)
	w.policy.Unresponsive = failover.PowerOff
	far.Grant(simulator.PowerOff)
	w.start()
	p := w.addPod(w.lost, "app")
	disk, err := far.AddDisk(simulator.DiskSpec{Name: "far", KeepAfterDeleteVM: true})
	w.must(err)
	q := &pod{name: w.name + "-far", node: farNodes[0], volume: disk.ID}
	w.addClaim(q.name, q.handle())
	w.createPod(q)
	w.mount(q, storagev1.VolumeAttachmentSource{PersistentVolumeName: &q.name})

	hold := far.Inject(simulator.Fault{Kind: simulator.HoldTask, Method: "PowerOffVM_Task"})
	defer hold.Release()
	w.evict(q)
	w.silence(q.node)
	wait.Signal(t, "the first power-off hangs", hold.Hit())
	w.evict(p)
	w.silence(w.lost)
	wait.Until(t, "the second VM is off", func() bool { return !w.isOn(w.lost) })
}

func TestPodsLeaveADeadHostWhoseDatastoreAnotherVCenterMounts(t *testing.T) {
	o := simulator.Options{Datastores: []simulator.DatastoreSpec{{Name: "both", Shared: true}}}
	w := newWorldOn(t, o, o)
	w.start()
	p := w.addPod(w.lost, "db", ofStatefulSet)
	w.killHost()
	w.advance(2 * time.Minute)
	w.setReady(w.lost, "Unknown")
	w.sayOff(p)
	w.requireMovesFromDeadHost(p)
}
