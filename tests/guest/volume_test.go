//go:build guest

package guest

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

func TestVolumeGrowsWhileInUse(t *testing.T) {
	forEachKind(t, func(t *testing.T, n *node, fsType string) {
		d := newDisk(t).plug(0, 0)
		v := n.inUse(d, fsType)
		d.resize(2 * diskSize)
		require.LessOrEqual(t, v.Capacity(t, "a"), int64(diskSize))

		capacity, err := v.Expand("a", 2*diskSize)

		require.NoError(t, err)
		require.EqualValues(t, 2*diskSize, capacity)
		require.Greater(t, v.Capacity(t, "a"), int64(diskSize))
		v.RequireData(t, "a", d.name)
		v.TearDown(t, "a")
	})
}

func TestGrowthAtStageIsFinishedAfterACrashThoughMounted(t *testing.T) {
	n, d := newNode(t), newDisk(t).plug(0, 0)
	v := n.inUse(d, "ext4")
	v.TearDown(t, "a")
	d.resize(2 * diskSize)
	require.NoError(t, os.Rename("/sbin/resize2fs", "/sbin/hidden"))
	err := v.Stage()
	require.NoError(t, os.Rename("/sbin/hidden", "/sbin/resize2fs"))
	require.NoError(t, err)
	require.DirExists(t, v.StagingPath()+"/lost+found")

	n.restart(t)
	v.SetUp(t, "a")

	require.Greater(t, v.Capacity(t, "a"), int64(diskSize))
	v.TearDown(t, "a")
}

func TestSmallExt4GrowsPastItsSpareTableWhileInUse(t *testing.T) {
	n, d := newNode(t), newDisk(t)
	d.resize(8 * mib)
	v := n.inUse(d.plug(0, 0), "ext4")
	d.resize(10 << 30)
	_, err := v.Expand("a", 10<<30)
	require.NoError(t, err)
	require.Greater(t, v.Capacity(t, "a"), int64(9<<30))
	v.RequireData(t, "a", d.name)
	v.TearDown(t, "a")
}

func TestFrozenVolumeIsThawedAndUnmounted(t *testing.T) {
	n := newNode(t)
	for unit, fsType := range []string{"ext4", "xfs"} {
		v := n.inUse(newDisk(t).plug(0, unit), fsType)
		command(t, "fsfreeze", "--freeze", v.TargetPath("a"))
		v.TearDown(t, "a")
	}
}

// XFS writes to the disk when the quota options differ from those of its last mount.
func TestXFSMountsReadOnlyWhateverItsQuotas(t *testing.T) {
	n, d := newNode(t), newDisk(t).plug(0, 0)
	v := n.Volume(d.uuid, "xfs", "prjquota").MadeBlank()
	v.SetUp(t, "a")
	require.NoError(t, v.Write("a", d.name))
	v.TearDown(t, "a")
	for _, options := range []string{"ro", "ro,prjquota", "ro,uquota"} {
		t.Log(options)
		v = n.Volume(d.uuid, "xfs", options)
		v.SetUp(t, "a")
		v.RequireData(t, "a", d.name)
		v.TearDown(t, "a")
	}
}

func TestMisspeltMountOptionIsNamed(t *testing.T) {
	v := newNode(t).Volume(newDisk(t).plug(0, 0).uuid, "ext4", "discard", "noatme").MadeBlank()
	fakekubelet.RequireRefusal(t, v.Stage(), codes.InvalidArgument, `the mount option "noatme"`)
}

func TestTrimReachesTheDisk(t *testing.T) {
	n := newNode(t)
	n.restart(t, "--trim-period=1s")
	for unit, fsType := range []string{"ext4", "xfs"} {
		d := newDisk(t).plug(0, unit)
		v := n.inUse(d, fsType)
		wait.Until(t, "most of the disk is discarded", func() bool {
			const sectorsDiscarded = 13
			stat, _ := os.ReadFile("/sys/block/" + d.kernelName() + "/stat")
			sectors, _ := strconv.Atoi(strings.Fields(string(stat))[sectorsDiscarded])
			return sectors*512 > diskSize*2/3
		})
		v.RequireData(t, "a", d.name)
		v.TearDown(t, "a")
	}
}

func TestReadOnlyRawVolumeStaysSoThroughARescan(t *testing.T) {
	d := newDisk(t).plug(0, 0)
	v := newNode(t).Volume(d.uuid, fakekubelet.Block)
	require.NoError(t, v.Stage())
	require.NoError(t, v.PublishReadOnly("a"))
	d.resize(2 * diskSize)
	_, err := v.Expand("a", 2*diskSize)
	require.NoError(t, err)
	require.ErrorIs(t, v.Write("a", "no"), os.ErrPermission)
	v.TearDown(t, "a")
}

func TestExt4ThatTheKernelMadeReadOnlyIsCheckedAndMountedAfresh(t *testing.T) {
	d := newDisk(t).plug(0, 0)
	v := newNode(t).inUse(d, "ext4")
	write(t, "/sys/fs/ext4/"+d.kernelName()+"/trigger_fs_error", "test")
	v.RequireHealth(t, "a", "FileSystemReadOnly")
	require.NoError(t, v.Unpublish("a"))

	require.NoError(t, v.Publish("b"))

	v.RequireData(t, "b", d.name)
	require.NoError(t, v.Write("b", "working"))
	v.TearDown(t, "b")
}

func TestMappingThatHoldsTheDiskIsNamed(t *testing.T) {
	d := newDisk(t).plug(0, 0)
	v := newNode(t).Volume(d.uuid, fakekubelet.Block)
	command(t, "dmsetup", "create", "mpatha", "--noudevsync", "--uuid", "mpath-3"+d.uuid, "--table", "0 2048 linear /dev/"+d.awaitName()+" 0")
	fakekubelet.RequireRefusal(t, v.Stage(), codes.FailedPrecondition, "dm-0 (mpatha)")
	command(t, "dmsetup", "remove", "mpatha", "--noudevsync")
	require.NoError(t, v.Stage())
}
