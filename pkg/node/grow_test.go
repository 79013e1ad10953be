package node_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/asroot"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
)

var largest = flag.Bool("largest", false, "add the growths that take minutes and several GiB of memory")

var resizers = map[string]string{"ext3": "resize2fs", "ext4": "resize2fs", "xfs": "xfs_growfs"}

// stored gives a volume that holds "precious" and is not mounted.
func (m *machine) stored(d *disk, fsType string) *fakekubelet.Volume {
	v := m.Volume(m.plug(d).UUID, fsType).MadeBlank()
	v.SetUp(m.t, "a")
	require.NoError(m.t, v.Write("a", "precious"))
	v.TearDown(m.t, "a")
	return v
}

// growDetached is the growth of a volume that no pod uses, or a restore into a larger claim.
func (m *machine) growDetached(d *disk, size int64) {
	m.unplug(d)
	require.NoError(m.t, os.Truncate(d.File, size))
	m.plug(d)
}

// Each growth is cut short once. The plugin outlives that on the first node. The second gets the disk as it was at that moment.
func TestGrowthFromSmallestToLargestOutlivesACrash(t *testing.T) {
	asroot.RequirePrograms(t, "strace")
	type growth struct{ from, to int64 }
	grid := map[string][]growth{
		"ext3": {{mib, 64 * mib}, {2 * mib, 3 * gib}, {1025 * mib, 2 * gib}},
		"ext4": {{mib, 64 * mib}, {5 * mib, gib}, {50 * mib, 60 * gib}, {1025 * mib, 2 * gib}, {16 * mib, tib}},
		"xfs":  {{300 * mib, 301 * mib}, {300 * mib, 4 * gib}, {4 * tib, 62 * tib}},
	}
	if *largest {
		// ext3 writes out every inode table, which for a TiB is more than the memory that holds the disk.
		grid["ext3"] = append(grid["ext3"], growth{50 * mib, 60 * gib})
		grid["ext4"] = append(grid["ext4"], growth{gib, 62 * tib})
		grid["xfs"] = append(grid["xfs"], growth{300 * mib, 60 * gib})
	}
	for fsType, growths := range grid {
		for _, g := range growths {
			t.Run(fmt.Sprintf("%s from %d to %d MiB", fsType, g.from/mib, g.to/mib), func(t *testing.T) {
				first, second := newMachine(t), newMachine(t)
				d, crashed := newDiskInMemory(t, g.from), newDiskInMemory(t, 0)
				v := first.stored(d, fsType)
				first.growDetached(d, g.to)
				restore := replaceTool(t, resizers[fsType], fmt.Sprintf(
					`strace -o /dev/null -e trace=pwrite64 -e inject=pwrite64:signal=KILL:when=4 $real "$@"; sync %s; cp --sparse=auto %s %s; exit 1`,
					first.device(d), d.File, crashed.File))
				v.SetUp(t, "a")
				restore()
				require.Positive(t, first.counted("grow"))
				v.RequireData(t, "a", "precious")
				v.TearDown(t, "a")
				first.requireSound(d, fsType)

				v = second.Volume(second.plug(crashed).UUID, fsType)
				if g.from == mib { // without a journal, it grows unmounted on any machine
					requireRefusal(t, second.Volume(crashed.UUID, fsType, "ro").Stage(), codes.FailedPrecondition, "mount it writable once")
				}
				v.SetUp(t, "b")
				require.Zero(t, second.counted("failures"))
				require.Greater(t, v.Capacity(t, "b"), g.to*3/4)
				v.RequireData(t, "b", "precious")
				require.NoError(t, v.Write("b", "more"))
				v.TearDown(t, "b")
				// e2fsck would read the bitmaps of half a million groups.
				if fsType == "xfs" || g.to <= tib {
					second.requireSound(crashed, fsType)
				}
			})
		}
	}
}

// resize2fs by itself aborts on this, and leaves it flagged as damaged. Format version 1 ran it so.
func TestSmallEmptyExt4GrowsALotEvenAfterAnAbortedTry(t *testing.T) {
	m := newMachine(t)
	for _, triedBefore := range []bool{false, true} {
		d := m.plug(newDiskInMemory(t, 50*mib))
		v := m.Volume(d.UUID, "ext4").MadeBlank()
		require.NoError(t, v.Stage())
		v.TearDown(t)
		m.growDetached(d, 60*gib)
		if triedBefore {
			command(t, "e2fsck", "-fp", m.device(d))
			t.Log(child.Run(exec.Command("resize2fs", m.device(d))))
		}
		v.SetUp(t, "a")
		require.Greater(t, v.Capacity(t, "a"), int64(50*gib))
		v.TearDown(t, "a")
		m.requireSound(d, "ext4")
	}
}

func TestFailedGrowthReportsItsOwnErrorAndHoldsUpNoPod(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		d := newDisk(t, smallest(fsType))
		v := m.stored(d, fsType)
		m.growDetached(d, 2*smallest(fsType))

		restore := replaceTool(t, resizers[fsType], "echo out of memory; exit 1")
		v.SetUp(t, "a")
		require.Less(t, v.Capacity(t, "a"), smallest(fsType))
		_, err := v.Expand("a", 2*smallest(fsType))
		requireRefusal(t, err, codes.FailedPrecondition, "out of memory")
		restore()

		v.TearDown(t, "a")
		v.SetUp(t, "a")
		require.Greater(t, v.Capacity(t, "a"), smallest(fsType))
		v.RequireData(t, "a", "precious")
	})
}

func TestVolumeMountsThoughNoToolForItsUpkeepRuns(t *testing.T) {
	m, d := newMachine(t), newDisk(t, mib)
	v := m.stored(d, "ext4")
	m.growDetached(d, 64*mib)
	for _, program := range []string{"e2fsck", "resize2fs", "tune2fs"} {
		replaceTool(t, program, "exit 8")
	}
	v.SetUp(t, "a")
	v.RequireData(t, "a", "precious")
}

func TestExt3GrownPast16TiBMountsAtItsOldSize(t *testing.T) {
	m, d := newMachine(t), newDiskInMemory(t, gib)
	v := m.stored(d, "ext3")
	m.growDetached(d, 17*tib)
	v.SetUp(t, "a")
	v.RequireData(t, "a", "precious")
	_, err := v.Expand("a", 17*tib)
	requireRefusal(t, err, codes.FailedPrecondition, "more than its format can reach")
}

func TestSizesThatTheFileSystemCannotFillRunNoTool(t *testing.T) {
	forEach(t, []string{"ext3", "ext4"}, func(t *testing.T, m *machine, fsType string) {
		runs := filepath.Join(t.TempDir(), "runs")
		for _, program := range []string{"e2fsck", "resize2fs"} {
			replaceTool(t, program, "touch "+runs+`; exec $real "$@"`)
		}
		for _, size := range []int64{129 * mib, 135 * mib, 1025 * mib, 1026 * mib, 1154 * mib} {
			d := newDisk(t, size)
			v := m.stored(d, fsType)
			require.NoFileExists(t, runs, "made with %d MiB", size/mib)
			m.growDetached(d, size+gib)
			v.SetUp(t, "a")
			v.TearDown(t, "a")
			require.NoError(t, os.Remove(runs))
			v.SetUp(t, "a")
			require.NoFileExists(t, runs, "grown from %d MiB", size/mib)
		}
	})
}

// Format version 1 made these with blocks of 4 KiB, which leaves no room for a journal.
func TestVolumeThatLacksAJournalMountsAndGetsOneWhenItHasRoom(t *testing.T) {
	forEach(t, []string{"ext3", "ext4"}, func(t *testing.T, m *machine, fsType string) {
		d := newDisk(t, 5*mib)
		command(t, "mkfs."+fsType, "-q", "-F", "-b", "4096", "-I", "256", "-m", "0", d.File)
		v := m.stored(d, fsType)
		require.NotContains(t, m.extField(d, "Filesystem features"), "has_journal")

		v.SetUp(t, "a")
		m.powerCut()
		m.plug(d)
		require.Equal(t, "not clean", m.extField(d, "Filesystem state"))
		require.NoError(t, v.Stage())
		v.TearDown(t, "a")
		require.Equal(t, "clean", m.extField(d, "Filesystem state"))

		m.growDetached(d, 64*mib)
		v.SetUp(t, "a")
		v.RequireData(t, "a", "precious")
		v.TearDown(t, "a")
		require.Contains(t, m.extField(d, "Filesystem features"), "has_journal")
		m.requireSound(d, fsType)
	})
}
