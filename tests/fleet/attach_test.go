package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

func TestExistingVolumesAreServedWithoutZones(t *testing.T) {
	f := twoSites(t, withoutZones)
	near, far := f.existing(f.east, "near"), f.existing(f.west, "far")
	f.wantCode(f.publish(far, "node-1"), codes.FailedPrecondition, "is in vCenter "+westHost, "node-1 is in vCenter "+eastHost)
	f.must(f.unpublish(far, "node-1"))
	f.lifecycle(far, "node-3")
	f.lifecycle(near, "node-1")
	f.lifecycle(f.existing(f.west, "imported later"), "node-4")
}

func TestAWarmAttachCostsNoCallToTheOtherVCenter(t *testing.T) {
	f := twoSites(t)
	f.attached("far", "node-3")
	f.attached("first", "node-1")
	id := f.create(request("pvc", "east"))
	f.east.ResetCounts()
	f.west.ResetCounts()
	f.must(f.publish(id, "node-1"))
	f.must(f.unpublish(id, "node-1"))
	f.must(f.publish(id, "node-1"))
	require.Zero(t, f.west.Counts().TotalCalls(), "%v", f.west.Counts().Calls)
	require.Zero(t, f.east.Counts().Calls["FindAllByUuid"], "the east looks for the nodes of the west")
}

func (f *fixture) awaitVM(node string, holds func(vsphere.VM, error) bool) {
	f.t.Helper()
	wait.Until(f.t, "the controller has seen the VM change", func() bool { return holds(f.fleet.VM(f.ctx, f.nodes[node])) })
}

func TestAVMIsFollowedToAnotherVCenter(t *testing.T) {
	f := twoSites(t)
	grown, deleted, snapped := f.attached("grown", "node-1"), f.attached("deleted", "node-1"), f.attached("snapped", "node-1")
	snapshot := f.snapshot(snapped, "snapshot")
	f.list(0)
	f.move("node-1", f.west)
	f.east.CatchUpCatalog()

	// Each volume's first call goes to where it was.
	f.retry(func() error { return f.deleteSnapshot(snapshot) })
	require.Empty(t, f.disk(snapped).Snapshots)
	f.retry(func() error { return f.unpublish(deleted, "node-1") })
	f.wantOn(deleted)
	f.must(f.delete(deleted))
	f.wantGone(deleted)
	f.lifecycle(grown, "node-1")
	require.ErrorContains(t, f.fleet.ProveGone(f.ctx, f.nodes["node-1"], []string{snapped}), "has a VM again")
	require.Equal(t, westHost, f.fleet.VCenterOf(f.nodes["node-1"]))
	require.Equal(t, []string{snapped + " " + f.nodes["node-1"]}, f.list(0))

	f.setDown(f.east, true)
	f.must(f.unpublish(snapped, "node-1"))
	f.wantOn(snapped)
}

func TestAVolumeThatHasMovedIsNotTakenForDeleted(t *testing.T) {
	f := twoSites(t)
	id := f.attached("pvc", "node-1")
	f.list(0)
	f.move("node-1", f.west)
	f.east.CatchUpCatalog()
	f.must(f.west.Detach("node-1", id))
	f.retry(func() error { return f.delete(id) })
	f.wantGone(id)
}

func TestADetachIsNotTakenForDoneWhenItsVMLeavesMeanwhile(t *testing.T) {
	f := twoSites(t)
	id := f.attached("pvc", "node-1")
	hold := f.east.Inject(simulator.Fault{Kind: simulator.HoldRequest, Method: "ReconfigVM_Task"})
	done := make(chan error, 1)
	go func() { done <- wait.Poll(f.ctx, func() error { return f.unpublish(id, "node-1") }) }()
	wait.Signal(t, "the removal is on its way", hold.Hit())
	f.move("node-1", f.west)
	f.east.CatchUpCatalog()
	hold.Release()
	f.must(<-done)
	f.wantOn(id)
}
