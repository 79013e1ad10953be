package fleet

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestTroubleInOneVCenterDelaysOnlyItsOwnVolumes(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]func(*fixture){
		"outage":                  func(f *fixture) { f.setDown(f.west, true) },
		"outage since the start":  func(f *fixture) { f.setDown(f.west, true); f.restart() },
		"wrong password":          func(f *fixture) { f.west.SetPassword("changed"); f.restart() },
		"calls that never return": func(f *fixture) { f.west.Inject(simulator.Fault{Kind: simulator.HoldRequest, Times: simulator.Always}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := twoSites(t)
			old := f.existing(f.east, "old")
			f.attached("far", "node-3")
			trouble(f)
			f.must(f.fleet.Ready())
			f.lifecycle(old, "node-1")
			f.lifecycle(f.create(request("new", "east")), "node-2")
			vm, err := f.fleet.CurrentVM(f.ctx, f.nodes["node-1"])
			f.must(err)
			require.Equal(t, vsphere.VMRunning, vm.State)
			f.west.ClearFaults()
		})
	}
}

func TestTheControllerIsReadyWhileAnyVCenterIs(t *testing.T) {
	f := twoSites(t)
	f.setDown(f.east, true)
	f.must(f.fleet.Ready())
	f.setDown(f.west, true)
	require.ErrorContains(t, f.fleet.Ready(), eastHost)
	require.ErrorContains(t, f.fleet.Ready(), westHost)
	f.setDown(f.east, false)
	f.must(f.fleet.Ready())
}

func TestNotHereIsNotGone(t *testing.T) {
	f := twoSites(t)
	id := f.attached("pvc", "node-3")
	snapshot := f.snapshot(id, "snapshot")
	f.setDown(f.west, true)
	for range 2 { // with and without the memory of where they were
		f.wantCode(f.unpublish(id, "node-3"), codes.Unavailable, westHost)
		f.wantCode(f.unpublish(id, ""), codes.Unavailable, westHost)
		f.wantCode(f.publish(id, "node-3"), codes.Unavailable, westHost)
		f.wantCode(f.publish(id, "node-1"), codes.Unavailable, westHost)
		f.wantCode(f.delete(id), codes.Unavailable, westHost)
		f.wantCode(f.get(id), codes.Unavailable, westHost)
		f.wantCode(f.deleteSnapshot(snapshot), codes.Unavailable, westHost)
		_, err := f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{SnapshotId: snapshot})
		f.wantCode(err, codes.Unavailable, westHost)
		_, err = f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{SourceVolumeId: id})
		f.wantCode(err, codes.Unavailable, westHost)
		_, err = f.fleet.VM(f.ctx, f.nodes["node-3"])
		require.ErrorIs(t, err, vsphere.ErrUnavailable)
		require.NotErrorIs(t, err, vsphere.ErrVMNotFound)
		require.ErrorIs(t, f.fleet.ProveGone(f.ctx, f.nodes["node-3"], []string{id}), vsphere.ErrUnavailable)
		f.restart()
	}
	f.setDown(f.west, false)
	require.ErrorContains(t, f.fleet.ProveGone(f.ctx, f.nodes["node-3"], []string{id}), "has a VM again")
	f.must(f.deleteSnapshot(snapshot))
	f.lifecycle(id, "node-3")
}

func TestWhatEveryVCenterDeniesIsGone(t *testing.T) {
	f := twoSites(t)
	lost, orphan := f.create(request("lost", "west")), f.attached("orphan", "node-3")
	f.must(f.west.DeleteDisk(lost))
	f.wantCode(f.get(lost), codes.NotFound, eastHost, westHost)
	f.wantCode(f.publish(lost, "node-1"), codes.NotFound)
	f.must(f.deleteSnapshot(lost + "+" + lost))
	f.must(f.delete(lost))
	f.must(f.delete("not-an-id"))

	f.must(f.west.PowerOff("node-3"))
	f.must(f.west.Destroy("node-3"))
	// A sick datastore in the east has nothing to do with a volume that is known to be in the west.
	f.must(f.east.SetDatastoreAccessible(simulator.DefaultDatastore, false))
	f.must(f.fleet.ProveGone(f.ctx, f.nodes["node-3"], []string{orphan}))
	f.retry(func() error { return f.unpublish(orphan, "node-3") })
	f.wantCode(f.publish(orphan, "node-3"), codes.NotFound, eastHost, westHost)
	f.must(f.publish(orphan, "node-4"))
}

func TestAVMOnALostHostIsNotGoneForTheOtherVCentersWord(t *testing.T) {
	f := twoSites(t)
	id := f.attached("pvc", "node-3")
	f.loseFromInventory("node-3")
	f.wantCode(f.unpublish(id, "node-3"), codes.Unavailable, "may still run")
	require.ErrorContains(t, f.fleet.ProveGone(f.ctx, f.nodes["node-3"], []string{id}), "may still run")

	// Nor does a copy that is off say anything of the original.
	_, err := f.east.AddVM(simulator.VMSpec{Name: "copy", UUID: f.nodes["node-3"], PoweredOff: true})
	f.must(err)
	_, err = f.fleet.CurrentVM(f.ctx, f.nodes["node-3"])
	require.ErrorContains(t, err, "may still run")
	f.wantCode(f.unpublish(id, "node-3"), codes.Unavailable, "may still run")
}

// loseFromInventory leaves a VM running on an isolated host, and unknown to its vCenter.
func (f *fixture) loseFromInventory(node string) {
	sim := f.group.SimOf(node)
	f.must(sim.IsolateHost(sim.VM(node).Host))
	f.awaitVM(node, func(vm vsphere.VM, err error) bool { return err == nil && vm.State == vsphere.VMUnreachable })
	f.must(sim.Unregister(node))
	f.awaitVM(node, func(_ vsphere.VM, err error) bool { return err != nil })
}

func TestAReferenceInOneVCenterMeansNothingInTheOther(t *testing.T) {
	west := simulator.Options{Datastores: []simulator.DatastoreSpec{{Name: "off-limits", NoRole: true}, {Name: "ours"}}}
	f := newFixture(t, datastores("home", "other"), west)
	require.Equal(t, f.east.Datastore("home").Ref, f.west.Datastore("off-limits").Ref)
	id := f.create(with(request("pvc", "east"), "datastore", "home"))

	f.must(f.east.SetDatastoreHidden("home", true))
	f.restart()
	f.wantCode(f.delete(id), codes.Unavailable, eastHost)

	f.must(f.east.SetDatastoreHidden("home", false))
	f.must(f.east.DeleteDisk(id))
	f.restart()
	f.must(f.delete(id))
}
