package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// plainVMDK returns the path of a file as the in-tree plugin made it. Both vCenters have a datastore of that name.
func (f *fixture) plainVMDK(sim *simulator.Sim) string {
	f.t.Helper()
	d, err := sim.AddVMDK("kubevols/old.vmdk", simulator.DiskSpec{SizeMB: 64})
	f.must(err)
	return d.Path
}

func TestAnInTreeVolumeIsFoundInItsVCenterAndFollowedToAnother(t *testing.T) {
	f := twoSites(t)
	path := f.plainVMDK(f.west)
	f.must(f.publish(path, "node-3"))
	id := f.disk(path).ID
	f.wantOn(id, "node-3")
	f.wantCode(f.publish(path, "node-1"), codes.FailedPrecondition)

	f.move("node-3", f.east)
	f.plainVMDK(f.west)
	f.east.CatchUpCatalog()
	f.west.CatchUpCatalog()
	f.restart()
	f.must(f.unpublish(path, "node-3"))
	f.wantOn(id)
	f.must(f.delete(path))
	f.wantGone(id)
	_, exists := f.west.Disk(path)
	require.True(t, exists, "the file that took the path was deleted")
}

func TestAPathThatTwoVCentersHaveIsOnlyDetached(t *testing.T) {
	f := twoSites(t)
	path := f.plainVMDK(f.east)
	require.Equal(t, path, f.plainVMDK(f.west))
	f.must(f.west.Attach("node-3", path))

	f.wantCode(f.publish(path, "node-1"), codes.FailedPrecondition, "each have a file")
	f.wantCode(f.delete(path), codes.FailedPrecondition, "each have a file")
	f.must(f.unpublish(path, "node-3"))
	require.Empty(t, f.west.VM("node-3").Disks)
	require.Empty(t, f.group.Disks(), "a file was registered")
}

func TestAPathNeedsEveryVCenterOnlyUntilItIsRecorded(t *testing.T) {
	f := twoSites(t)
	path := f.plainVMDK(f.east)
	f.setDown(f.west, true)
	f.wantCode(f.delete(path), codes.Unavailable, westHost)
	require.Empty(t, f.disk(path).ID)

	f.setDown(f.west, false)
	f.must(f.publish(path, "node-1"))
	f.setDown(f.west, true)
	f.restart()
	f.must(f.unpublish(path, "node-1"))
	f.must(f.publish(path, "node-2"))
	f.wantOn(path, "node-2")
}
