//go:build guest

package guest

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// forEachSCSILevel gives the test a maker of disks that show their identity in sysfs, and then one of disks that do not.
func forEachSCSILevel(t *testing.T, test func(t *testing.T, newDisk func() *disk)) {
	for name, scsi2 := range map[string]bool{"SPC-3": false, "SCSI-2": true} {
		t.Run(name, func(t *testing.T) {
			test(t, func() *disk {
				d := newDisk(t)
				d.scsi2 = scsi2
				return d
			})
		})
	}
}

func TestSCSI2DiskIsFoundByAnInquiry(t *testing.T) {
	n, first, second := newNode(t), newDisk(t), newDisk(t)
	first.scsi2, second.scsi2 = true, true
	v := n.inUse(first.plug(0, 0), "ext4")
	name := first.kernelName()
	for _, attribute := range []string{"wwid", "vpd_pg80"} {
		shown, _ := os.ReadFile("/sys/block/" + name + "/device/" + attribute)
		require.Empty(t, shown)
	}
	n.restart(t)
	v.RequireHealth(t, "a")
	v.TearDown(t, "a")

	// What the first said is not held for the next device of its name.
	first.unplug()
	first.awaitGone()
	require.Equal(t, name, second.plug(0, 0).awaitName())
	other := n.inUse(second, "ext4")
	first.plug(0, 1)
	v.SetUp(t, "a")
	v.RequireData(t, "a", first.name)
	v.TearDown(t, "a")
	other.TearDown(t, "a")
}

func TestDiskInTheSlotOfAMissedRemovalIsFound(t *testing.T) {
	bus := addDeafController(t)
	forEachSCSILevel(t, func(t *testing.T, newDisk func() *disk) {
		n, old, bystander := newNode(t), newDisk().plug(bus, 0), newDisk().plug(bus, 1)
		inUse := n.inUse(bystander, "ext4")
		n.inUse(old, "ext4").TearDown(t, "a")
		old.unplug()
		next := newDisk().plug(bus, 0)
		require.NotEmpty(t, old.kernelName())

		n.inUse(next, "ext4").TearDown(t, "a")

		require.Empty(t, old.kernelName())
		require.NoError(t, inUse.Write("a", "working"))
		inUse.TearDown(t, "a")
	})
}

func TestDiskThatMovedToAnotherSlotBehindTheKernelsBackIsFound(t *testing.T) {
	n, bus := newNode(t), addDeafController(t)
	d := newDisk(t).plug(bus, 0)
	v := n.inUse(d, "ext4")
	// The kernel hears of neither the removal nor the next slot, and then of only the slot.
	for _, next := range []struct{ bus, unit int }{{bus, 1}, {0, 0}} {
		v.TearDown(t, "a")
		d.unplug()
		d.plug(next.bus, next.unit)
		if next.bus == 0 {
			wait.Until(t, "two devices show the disk", func() bool { return len(glob("/sys/block/sd*")) == 2 })
		}
		v.SetUp(t, "a")
		v.RequireData(t, "a", d.name)
	}
	v.TearDown(t, "a")
}

func TestOfflineDeviceIsReplaced(t *testing.T) {
	forEachSCSILevel(t, func(t *testing.T, newDisk func() *disk) {
		d := newDisk().plug(0, 0)
		v := newNode(t).inUse(d, "ext4")
		write(t, "/sys/block/"+d.kernelName()+"/device/state", "offline\n")

		require.NoError(t, v.Publish("b"))

		v.RequireData(t, "b", d.name)
		require.NoError(t, v.Write("b", "working"))
		v.TearDown(t, "a", "b")
	})
}

func TestOfflineDeviceIsDeletedUnlessTheNodeUsesIt(t *testing.T) {
	n, stacked, mounted, idle, dir := newNode(t), newDisk(t).plug(0, 0), newDisk(t).plug(0, 1), newDisk(t).plug(0, 2), t.TempDir()
	command(t, "dmsetup", "create", "root", "--noudevsync", "--table", "0 2048 linear /dev/"+stacked.awaitName()+" 0")
	defer command(t, "dmsetup", "remove", "root", "--noudevsync")
	command(t, "mkfs.ext4", "-q", "/dev/"+mounted.awaitName())
	command(t, "mount", "-t", "ext4", "/dev/"+mounted.kernelName(), dir)
	defer command(t, "umount", dir)
	for _, d := range []*disk{stacked, mounted, idle} {
		write(t, "/sys/block/"+d.awaitName()+"/device/state", "offline\n")
	}

	fakekubelet.RequireRefusal(t, n.Volume(newDisk(t).uuid, "ext4").Stage(), codes.NotFound, "has appeared")

	for d, want := range map[*disk]string{stacked: "offline\n", mounted: "offline\n", idle: "running\n"} {
		state, err := os.ReadFile("/sys/block/" + d.kernelName() + "/device/state")
		require.NoError(t, err)
		require.Equal(t, want, string(state), d.name)
	}
}

// A disk is taken from under its mount, the kernel misses that, and another volume's disk gets the slot.
func TestOldMountLeavesTheNextDiskInItsSlotAlone(t *testing.T) {
	bus := addDeafController(t)
	for name, use := range map[string]func(*testing.T, *node, *fakekubelet.Volume, *disk){
		"unstage": func(*testing.T, *node, *fakekubelet.Volume, *disk) {},
		"health":  func(t *testing.T, _ *node, v *fakekubelet.Volume, _ *disk) { v.RequireHealth(t, "a", "DiskMissing") },
		"trim": func(t *testing.T, n *node, _ *fakekubelet.Volume, old *disk) {
			n.restart(t, "--trim-period=100ms")
			old.awaitGone()
		},
	} {
		t.Run(name, func(t *testing.T) {
			n, old, next := newNode(t), newDisk(t), newDisk(t)
			kept := n.inUse(next.plug(0, 0), "ext4")
			kept.TearDown(t, "a")
			next.unplug()
			next.awaitGone()
			v := n.inUse(old.plug(bus, 0), "ext4")
			old.unplug()
			next.plug(bus, 0)

			use(t, n, v, old)
			v.TearDown(t, "a")

			kept.SetUp(t, "b")
			kept.RequireData(t, "b", next.name)
			kept.TearDown(t, "b")
			command(t, "e2fsck", "-fn", "/dev/"+next.kernelName())
		})
	}
}
