package node_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/asroot"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

func TestDiskThatHoldsAnythingElseIsNeverFormatted(t *testing.T) {
	const size = 320 * mib
	wiped := func(mkfs string, length int) func(*disk) {
		return func(d *disk) {
			command(d.t, mkfs, "-q", d.File)
			d.write(0, make([]byte, length))
		}
	}
	for name, c := range map[string]struct {
		prepare func(*disk)
		found   string
	}{
		"ext4 with a zeroed superblock": {wiped("mkfs.ext4", 4096), "data at byte"},
		"xfs with a zeroed superblock":  {wiped("mkfs.xfs", 512), "data at byte"},
		"ext4 with only backups left":   {wiped("mkfs.ext4", 6*mib), "data at byte"},
		"xfs with only backups left":    {wiped("mkfs.xfs", 6*mib), "data at byte"},
		"raw data at the head":          {func(d *disk) { d.write(5000, []byte("x")) }, "data at byte 5000"},
		"raw data at the tail":          {func(d *disk) { d.write(size-1, []byte("x")) }, fmt.Sprint("data at byte ", size-1)},
		"another file system":           {func(d *disk) { command(d.t, "mkfs.xfs", "-q", d.File) }, "holds xfs, not ext4, and was left untouched; if it is a copy, make its claim anew in a class with csi.storage.k8s.io/fstype: xfs"},
		"swap":                          {func(d *disk) { command(d.t, "mkswap", d.File) }, "holds swap, not ext4, and was left untouched; set the PersistentVolume's reclaim policy to Retain"},
		"LUKS":                          {func(d *disk) { d.write(0, []byte("LUKS\xba\xbe\x00\x01aes")) }, "holds crypto_LUKS"},
		"a RAID member": {func(d *disk) {
			d.write(size-64<<10, binary.LittleEndian.AppendUint32(nil, 0xa92b4efc))
			d.write(size-64<<10+8, []byte{90})
			d.write(size-64<<10+32, binary.LittleEndian.AppendUint32(nil, 1024))
		}, "holds linux_raid_member"},
		"a partition table": {func(d *disk) {
			d.write(446, []byte{0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0})
			d.write(510, []byte{0x55, 0xaa})
		}, "holds a dos partition table"},
	} {
		t.Run(name, func(t *testing.T) {
			m, d := newMachine(t), newDisk(t, size)
			c.prepare(d)
			before := d.checksum()
			requireRefusal(t, m.Volume(m.plug(d).UUID, "ext4").MadeBlank().Stage(), codes.FailedPrecondition, c.found)
			require.Equal(t, before, d.checksum())
		})
	}
}

func TestAbsentDiskIsNeverFormatted(t *testing.T) {
	m := newMachine(t)
	m.restart(impatient)
	_, bystander := m.newVolume("ext4")
	before := bystander.checksum()
	requireRefusal(t, m.Volume(newUUID(), "ext4").Stage(), codes.NotFound, "disk.EnableUUID")
	require.Equal(t, before, bystander.checksum())
}

func TestDiskThatGoesAwayWhileItIsExaminedIsNeverFormatted(t *testing.T) {
	m := newMachine(t)
	v, d := m.newVolume("ext4")
	signal := filepath.Join(t.TempDir(), "signal")
	command(t, "mkfifo", signal)
	replaceTool(t, "blkid", fmt.Sprintf("echo >%s; read _ <%[1]s; exit 2", signal))
	replaceTool(t, "mkfs.ext4", "touch "+signal+".mkfs")
	staged := make(chan error, 1)
	go func() { staged <- v.Stage() }()

	command(t, "cat", signal)
	m.unplug(d)
	require.NoError(t, os.WriteFile(signal, []byte("\n"), 0))

	requireRefusal(t, <-staged, codes.Unavailable, "cannot read")
	require.NoFileExists(t, signal+".mkfs")
}

func TestDataSurvivesABlkidThatSeesNothing(t *testing.T) {
	m := newMachine(t)
	v, _ := m.inUse("ext4")
	v.TearDown(t, "a")
	restore := replaceTool(t, "blkid", "exit 2")
	requireRefusal(t, v.Stage(), codes.FailedPrecondition, "was not formatted")
	restore()
	v.SetUp(t, "a")
	v.RequireData(t, "a", "precious")
}

func TestVolumeThatWasMountedOnceIsNeverFormattedAgain(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		v, d := m.inUse(fsType)
		v.TearDown(t, "a")
		m.unplug(d)
		d.write(0, make([]byte, 4096))
		m.plug(d)
		requireRefusal(t, v.Stage(), codes.FailedPrecondition, "was not formatted")
	})
}

func TestBlankReadOnlyVolumeIsNeverFormatted(t *testing.T) {
	v, _ := newMachine(t).newVolume("ext4", "ro")
	requireRefusal(t, v.Stage(), codes.FailedPrecondition, "has no file system")
}

// killAtWrite has strace kill mkfs as it begins its nth write.
func killAtWrite(t *testing.T, fsType string, n int) (restore func()) {
	asroot.RequirePrograms(t, "strace")
	return replaceTool(t, "mkfs."+fsType, fmt.Sprintf(`exec strace -o /dev/null -e trace=pwrite64 -e inject=pwrite64:signal=KILL:when=%d $real "$@"`, n))
}

func TestRetryOnAnyNodeFinishesAnInterruptedMkfs(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, first *machine, fsType string) {
		second := newMachine(t)
		// interrupt reports false if mkfs has fewer writes.
		interrupt := func(write int) bool {
			v, d := first.newVolume(fsType)
			restore := killAtWrite(t, fsType, write)
			err := v.Stage()
			restore()
			if err == nil {
				return false
			}
			requireRefusal(t, err, codes.Internal, "killed")
			first.unplug(d)
			v = second.Volume(second.plug(d).UUID, fsType)
			require.NoError(t, v.Stage(), "after write %d", write)
			v.TearDown(t)
			second.requireSound(d, fsType)
			return true
		}
		// Bisecting tries the first write, the last, and ever more of those near the end.
		last, beyond := 1, 256
		require.True(t, interrupt(last))
		for beyond-last > 1 {
			if middle := (last + beyond) / 2; interrupt(middle) {
				last = middle
			} else {
				beyond = middle
			}
		}
		require.Less(t, beyond, 256, "the last write was not reached")
		t.Logf("mkfs has %d writes", last)
	})
}

func TestRetryKeepsTheFileSystemOfAMkfsThatHadFinished(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		v, d := m.newVolume(fsType)
		restore := replaceTool(t, "mkfs."+fsType, `$real "$@"; [ "$1" = -V ] || kill -9 $$`)
		require.Error(t, v.Stage())
		restore()
		made := command(t, "blkid", "-p", "-s", "UUID", m.device(d))
		require.NoError(t, v.Stage())
		require.Equal(t, made, command(t, "blkid", "-p", "-s", "UUID", m.device(d)))
	})
}

func TestInterruptedMkfsOfAnotherDiskProvesNothing(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		v, d := m.newVolume(fsType)
		restore := killAtWrite(t, fsType, 10)
		require.Error(t, v.Stage())
		restore()
		requireRefusal(t, m.Volume(m.plug(d.clone()).UUID, fsType).Stage(), codes.FailedPrecondition, "If the volume is new, delete it")
	})
}

func TestSparseRawDataOfUnknownOriginIsNeverFormatted(t *testing.T) {
	const size = 320*mib + 512
	for _, offset := range []int64{101*mib + 7, size - 1} {
		m, d := newMachine(t), newDisk(t, size)
		d.write(offset, []byte("x"))
		before := d.checksum()
		v := m.Volume(m.plug(d).UUID, "ext4")
		requireRefusal(t, v.Stage(), codes.FailedPrecondition, fmt.Sprint("data at byte ", offset))
		// The attributes of a PersistentVolume that was copied vouch for another disk.
		v.Attributes = m.Volume(newUUID(), "ext4").MadeBlank().Attributes
		requireRefusal(t, v.Stage(), codes.FailedPrecondition, "was not formatted")
		require.Equal(t, before, d.checksum())
	}
}

func TestReadOfAWholeDiskTellsItsProgressAndYieldsToAnUnstage(t *testing.T) {
	m := newMachine(t)
	m.restart(impatient)
	v := m.Volume(m.plug(newDiskInMemory(t, tib)).UUID, "ext4")
	answers := make(chan error, 2)
	for range 2 {
		go func() { answers <- v.Stage() }()
	}
	require.Equal(t, codes.Aborted, status.Code(<-answers))
	wait.Until(t, "a retry is told of the read", func() bool { return strings.Contains(v.Stage().Error(), "of 1048576 MiB are blank so far") })
	wait.For(t, "the unstage succeeds", v.Unstage)
	requireRefusal(t, <-answers, codes.Aborted, "was unstaged")

	require.NoError(t, v.MadeBlank().Stage(), "the user's word spares the read")
}
