package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestAUUIDInTwoVCentersIsRefused(t *testing.T) {
	f := twoSites(t)
	id, free := f.attached("pvc", "node-1"), f.create(request("free", "east"))
	_, err := f.west.AddVM(simulator.VMSpec{Name: "twin", UUID: f.nodes["node-1"], PoweredOff: true})
	f.must(err)
	_, err = f.fleet.CurrentVM(f.ctx, f.nodes["node-1"])
	require.ErrorIs(t, err, vsphere.ErrAmbiguous)
	for range 2 {
		f.wantCode(f.publish(free, "node-1"), codes.FailedPrecondition, eastHost, westHost, f.nodes["node-1"])
		f.wantCode(f.unpublish(id, "node-1"), codes.FailedPrecondition, eastHost, westHost)
		require.ErrorIs(t, f.fleet.RemoveDisks(f.ctx, f.nodes["node-1"], []string{id}, false)[id], vsphere.ErrAmbiguous)
		f.restart()
	}
	f.wantCode(f.publish(free, "node-1"), codes.FailedPrecondition)
	f.wantIn(f.east, f.create(request("others-go-on", "east")))

	// The twin does not become the node because the node's vCenter is down.
	f.setDown(f.east, true)
	_, err = f.fleet.CurrentVM(f.ctx, f.nodes["node-1"])
	require.ErrorIs(t, err, vsphere.ErrUnavailable)
	f.restart()
	f.wantCode(f.unpublish(id, "node-1"), codes.Unavailable, eastHost)
	f.wantOn(id, "node-1")

	f.must(f.west.Destroy("twin"))
	f.setDown(f.east, false)
	f.retry(func() error { return f.unpublish(id, "node-1") })
	f.wantOn(id)
}

func TestAnIDInTwoVCentersIsRefusedForAllButADetach(t *testing.T) {
	f := newFixture(t, datastores("first", "backup"), datastores("first"))
	id := f.create(with(request("pvc", "east"), "datastore", "first"))
	f.must(f.publish(id, "node-1"))
	removeCopy, err := f.east.CopyDiskFiles(id, "backup")
	f.must(err)
	f.move("node-1", f.west)
	f.restart()

	f.wantCode(f.publish(id, "node-2"), codes.FailedPrecondition, "exists twice", eastHost, westHost)
	f.wantCode(f.grow(id, 128), codes.FailedPrecondition, "exists twice")
	f.must(f.unpublish(id, "node-1"))
	require.Empty(t, f.west.VM("node-1").Disks)
	f.wantCode(f.publish(id, "node-3"), codes.FailedPrecondition, "exists twice")
	f.wantCode(f.delete(id), codes.FailedPrecondition, "exists twice")

	f.setDown(f.west, true)
	f.wantCode(f.publish(id, "node-2"), codes.Unavailable, westHost)
	f.wantCode(f.delete(id), codes.Unavailable, westHost)

	f.setDown(f.west, false)
	removeCopy()
	f.east.CatchUpCatalog()
	f.lifecycle(id, "node-3")
}
