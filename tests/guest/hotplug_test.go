//go:build guest

package guest

import (
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
)

func TestNodeIDIsTheBIOSUUIDFromDMI(t *testing.T) {
	info, err := newNode(t).Node.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	require.NoError(t, err)
	require.Equal(t, biosUUID, info.GetNodeId())
}

func TestDisksOnFourControllersAreToldApart(t *testing.T) {
	n := newNode(t)
	var disks []*disk
	for _, bus := range []int{0, addController(t), addController(t), addController(t)} {
		disks = append(disks, newDisk(t).plug(bus, 0), newDisk(t).plug(bus, 15))
	}
	for _, d := range disks {
		n.inUse(d, fakekubelet.Block).TearDown(t, "a")
	}
	for _, d := range disks {
		device, err := os.Open("/dev/" + d.kernelName())
		require.NoError(t, err)
		head := make([]byte, len(d.name)+1)
		_, err = device.Read(head)
		require.NoError(t, err)
		require.NoError(t, device.Close())
		require.Equal(t, d.name+"\x00", string(head))
	}
}

func TestStageWaitsForADiskThatAppearsLate(t *testing.T) {
	n, d := newNode(t), newDisk(t)
	// The scan that finds this other disk shows that the stage has begun to wait.
	witness := newDisk(t).plug(addDeafController(t), 0)
	v := n.Volume(d.uuid, "ext4").MadeBlank()
	staged := make(chan error, 1)
	go func() { staged <- v.Stage() }()
	witness.awaitName()
	require.Empty(t, staged)

	d.plug(0, 0)

	require.NoError(t, <-staged)
	v.TearDown(t)
}

func TestDiskWhoseHotPlugWasMissedIsFoundByAScan(t *testing.T) {
	n := newNode(t)
	d := newDisk(t).plug(addDeafController(t), 3)
	require.Empty(t, d.kernelName())
	n.inUse(d, "ext4").TearDown(t, "a")
}

func TestDiskSwappedBehindTheKernelsBackIsNotMistakenForTheOldOne(t *testing.T) {
	n, bus := newNode(t), addDeafController(t)
	old := newDisk(t).plug(bus, 0)
	v := n.inUse(old, "ext4")
	v.TearDown(t, "a")
	old.unplug()
	blank := newDisk(t).plug(bus, 0)
	require.NotEmpty(t, old.kernelName())

	fakekubelet.RequireRefusal(t, v.Stage(), codes.NotFound, old.uuid)

	fakekubelet.RequireRefusal(t, n.Volume(blank.uuid, "ext4", "ro").Stage(), codes.FailedPrecondition, "has no file system")
}

func TestReusedDeviceNameLeadsToTheRightDisk(t *testing.T) {
	forEachKind(t, func(t *testing.T, n *node, fsType string) {
		first := newDisk(t).plug(0, 0)
		v := n.inUse(first, fsType)
		name := first.kernelName()
		if fsType != fakekubelet.Block {
			// A mounted file system would keep the name. A bound device node does not, so it stays published.
			v.TearDown(t, "a")
		}
		first.unplug()
		first.awaitGone()
		second := newDisk(t).plug(0, 0)
		require.Equal(t, name, second.awaitName())
		other := n.inUse(second, fsType)
		first.plug(0, 1)

		v.SetUp(t, "a")

		v.RequireData(t, "a", first.name)
		other.RequireData(t, "a", second.name)
		v.TearDown(t, "a")
		other.TearDown(t, "a")
	})
}

func TestHotRemovedDiskIsMountedAfreshWhenItReturns(t *testing.T) {
	forEachKind(t, func(t *testing.T, n *node, fsType string) {
		d := newDisk(t).plug(0, 0)
		v := n.inUse(d, fsType)
		d.unplug()
		d.awaitGone()
		require.Error(t, v.Write("a", "lost"))
		v.RequireHealth(t, "a", "DiskMissing")

		d.plug(0, 0)
		require.NoError(t, v.Publish("b"))

		v.RequireData(t, "b", d.name)
		require.NoError(t, v.Write("b", "working"))
		v.RequireHealth(t, "b")
		d.unplug()
		d.awaitGone()
		v.TearDown(t, "a", "b")
	})
}

func TestOfflineDiskIsReportedAndTornDown(t *testing.T) {
	d := newDisk(t).plug(0, 0)
	v := newNode(t).inUse(d, "ext4")
	write(t, "/sys/block/"+d.kernelName()+"/device/state", "offline\n")
	v.RequireHealth(t, "a", "DiskMissing")
	v.TearDown(t, "a")
}
