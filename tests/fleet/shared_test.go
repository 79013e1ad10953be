package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// sharing has a datastore "both" that both vCenters mount, and one of its own in each.
func sharing(t *testing.T, westHasRole bool) (f *fixture, volumeOnBoth string) {
	t.Helper()
	site := func(hasRole bool) simulator.Options {
		return simulator.Options{Datastores: []simulator.DatastoreSpec{{Name: "own"}, {Name: "both", Shared: true, NoRole: !hasRole}}}
	}
	f = newFixture(t, site(true), site(westHasRole))
	return f, f.create(with(request("pvc", "east"), "datastore", "both"))
}

func TestADiskOnADatastoreThatBothMountHasOneWriter(t *testing.T) {
	f, id := sharing(t, true)
	f.must(f.publish(id, "node-3"))
	for range 2 {
		f.wantCode(f.publish(id, "node-1"), codes.FailedPrecondition, westHost, "running VM node-3")
		f.wantCode(f.delete(id), codes.FailedPrecondition, "node-3")
		require.Equal(t, []string{id + " " + f.nodes["node-3"]}, f.list(0))
		f.restart()
	}
	f.must(f.unpublish(id, "node-3"))
	f.must(f.publish(id, "node-1"))
	f.wantCode(f.publish(id, "node-3"), codes.FailedPrecondition, eastHost, "running VM node-1")
	f.must(f.unpublish(id, "node-1"))
	f.lifecycle(id, "node-3")
	f.wantCode(f.get(id), codes.NotFound)
}

func TestAStrangerInTheOtherVCenterKeepsItsDisk(t *testing.T) {
	f, id := sharing(t, true)
	_, err := f.west.AddVM(simulator.VMSpec{Name: "stranger", PoweredOff: true})
	f.must(err)
	f.must(f.west.Attach("stranger", id))
	f.wantCode(f.publish(id, "node-1"), codes.FailedPrecondition, westHost, "stranger")
	f.wantCode(f.delete(id), codes.FailedPrecondition, westHost, "stranger")
	f.wantOn(id, "stranger")
}

func TestANodeCountsWhereItsVCenterDoesNotShowTheDisk(t *testing.T) {
	f, id := sharing(t, false)
	f.must(f.west.Attach("node-3", id))
	f.wantCode(f.publish(id, "node-1"), codes.FailedPrecondition, westHost, "node-3")
	f.wantCode(f.delete(id), codes.FailedPrecondition, westHost, "node-3")
	f.must(f.west.Detach("node-3", id))
	f.lifecycle(id, "node-1")
}

func TestASharedDatastoreNeedsBothVCenters(t *testing.T) {
	f, id := sharing(t, true)
	held, own := f.create(with(request("held", "east"), "datastore", "both")), f.create(with(request("own", "east"), "datastore", "own"))
	f.must(f.publish(held, "node-1"))
	f.setDown(f.west, true)
	later := f.create(with(request("later", "east"), "datastore", "both"))
	for _, id := range []string{id, later} {
		f.wantCode(f.publish(id, "node-1"), codes.Unavailable, westHost)
		f.wantCode(f.delete(id), codes.Unavailable, westHost)
	}
	f.must(f.unpublish(held, "node-1"))
	f.lifecycle(own, "node-1")
}

func TestAnAttachWaitsForOneThatIsUnderWayInTheOtherVCenter(t *testing.T) {
	f, id := sharing(t, true)
	hold := f.west.Inject(simulator.Fault{Kind: simulator.HoldRequest, Method: "ReconfigVM_Task"})
	done := make(chan error, 1)
	go func() { done <- f.publish(id, "node-3") }()
	wait.Signal(t, "the first attach is on its way", hold.Hit())
	f.wantCode(f.publish(id, "node-1"), codes.Unavailable, westHost)
	hold.Release()
	f.must(<-done)
	f.wantOn(id, "node-3")
}

func TestADiskStaysHeldByAVMThatMovesWithoutIt(t *testing.T) {
	f, id := sharing(t, true)
	f.must(f.publish(id, "node-1"))
	f.move("node-1", f.west)
	f.awaitVM("node-1", func(vsphere.VM, error) bool { return f.fleet.VCenterOf(f.nodes["node-1"]) == westHost })
	f.wantCode(f.publish(id, "node-2"), codes.FailedPrecondition, westHost, "running VM node-1")
	f.must(f.unpublish(id, "node-1"))
	f.lifecycle(id, "node-2")
}

func TestDetachFromAVanishedVMAsksTheVCenterThatLostIt(t *testing.T) {
	f, id := sharing(t, false)
	f.must(f.west.Attach("node-3", id))
	f.awaitVM("node-3", func(_ vsphere.VM, err error) bool { return err == nil })
	f.loseFromInventory("node-3")
	f.wantCode(f.unpublish(id, "node-3"), codes.Unavailable, "may still run")
}

func TestDetachFromAHiddenVMAsksAVCenterThatCannotListItsDisks(t *testing.T) {
	f, id := sharing(t, true)
	f.must(f.publish(id, "node-3"))
	f.must(f.west.SetHidden("node-3", true))
	f.west.Inject(simulator.Fault{Kind: simulator.SOAPFault, Method: "ListVStorageObject", Times: simulator.Always})
	f.restart()
	f.wantCode(f.unpublish(id, "node-3"), codes.Unavailable, westHost)
	require.Error(t, f.fleet.ProveGone(f.ctx, f.nodes["node-3"], []string{id}))
	f.wantOn(id, "node-3")
}
