package node_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/vmdk-csi/vmdk-csi/pkg/node"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

const littered = 8 * mib

func (m *machine) restartTrimming() {
	m.serve(node.Options{Timeout: time.Minute, TrimPeriod: 20 * time.Millisecond})
}

func (d *disk) allocated() int64 {
	var stat unix.Stat_t
	require.NoError(d.t, unix.Stat(d.File, &stat))
	return stat.Blocks * 512
}

// litter has a file take up room on the disk and deletes it. It reports whether the disk has that room no more.
func litter(t *testing.T, dir string, d *disk) (reclaimed func() bool) {
	path := filepath.Join(dir, "litter")
	require.NoError(t, os.WriteFile(path, make([]byte, littered), 0o600))
	command(t, "sync", "--file-system", dir)
	full := d.allocated()
	require.NoError(t, os.Remove(path))
	command(t, "sync", "--file-system", dir)
	return func() bool { return d.allocated() < full-littered/2 }
}

func TestTrimShrinksTheDiskAndKeepsTheData(t *testing.T) {
	forEach(t, []string{"ext3", "ext4", "xfs"}, func(t *testing.T, m *machine, fsType string) {
		m.restartTrimming()
		v, d := m.inUse(fsType)
		wait.Until(t, "the disk shrinks", litter(t, v.TargetPath("a"), d))
		wait.Until(t, "the bytes are counted", func() bool { return m.counted("trimmed_bytes") >= littered })
		m.restartTrimming()
		wait.Until(t, "the disk shrinks after a restart", litter(t, v.TargetPath("a"), d))

		v.TearDown(t, "a")
		require.Zero(t, m.counted("failures"))
		m.requireSound(d, fsType)
		v.SetUp(t, "a")
		v.RequireData(t, "a", "precious")
	})
}

func TestTrimReachesTheEndOfALargeVolume(t *testing.T) {
	m := newMachine(t)
	m.restartTrimming()
	d := newDisk(t, 4*gib)
	v := m.stored(d, "ext4")
	d.write(3800*mib, make([]byte, littered))
	full := d.allocated()
	v.SetUp(t, "a")
	wait.Until(t, "the disk shrinks", func() bool { return d.allocated() < full-littered/2 })
}

func TestTrimLeavesOtherMountsAlone(t *testing.T) {
	m := newMachine(t)
	m.restartTrimming()
	optedOut, optedOutDisk := m.newVolume("ext4")
	optedOut.MadeBlank("trim", "false").SetUp(t, "a")
	others, othersPath := m.plug(newDisk(t, 32*mib)), filepath.Join(m.Dir, "plugins/kubernetes.io/csi/another.driver/volume/globalmount")
	command(t, "mkfs.ext4", "-q", m.device(others))
	require.NoError(t, os.MkdirAll(othersPath, 0o700))
	require.NoError(t, unix.Mount(m.device(others), othersPath, "ext4", 0, ""))
	witness, witnessDisk := m.inUse("ext4")

	for range 2 {
		reclaimed := []func() bool{litter(t, optedOut.TargetPath("a"), optedOutDisk), litter(t, othersPath, others)}
		// Any mount in the schedule has had a turn once one of them has had three.
		for range 3 {
			wait.Until(t, "another disk shrinks", litter(t, witness.TargetPath("a"), witnessDisk))
		}
		require.False(t, reclaimed[0]() || reclaimed[1]())
		m.restartTrimming()
	}
	optedOut.TearDown(t, "a")
}

func TestUnstageDoesNotWaitForATrimToFinish(t *testing.T) {
	m := newMachine(t)
	// One pass over this is 250,000 ranges.
	d := newDiskInMemory(t, 62*tib)
	command(t, "mkfs.xfs", "-q", "-l", "size=64m", d.File)
	v := m.Volume(m.plug(d).UUID, "xfs")
	m.restartTrimming()
	require.NoError(t, v.Stage())
	wait.Until(t, "a trim begins", func() bool { return m.counted("trimmed_bytes") > 0 })
	v.TearDown(t)
	require.Less(t, m.counted("trimmed_bytes"), float64(61*tib))
	require.Zero(t, m.counted("failures"))
}

func TestDiskThatCannotDiscardIsNoFailure(t *testing.T) {
	m := newMachine(t)
	m.restartTrimming()
	// ramfs punches no holes, so a loop device on it is like a thick disk.
	thick := newDisk(t, 0)
	require.NoError(t, unix.Mount("ramfs", filepath.Dir(thick.File), "ramfs", 0, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(filepath.Dir(thick.File), unix.MNT_DETACH)) })
	require.NoError(t, os.WriteFile(thick.File, make([]byte, 16*mib), 0o600))
	readOnly := newDisk(t, 16*mib)
	m.stored(readOnly, "ext4")
	for _, v := range []*fakekubelet.Volume{m.Volume(m.plug(thick).UUID, "ext4"), m.Volume(readOnly.UUID, "ext4", "ro")} {
		require.NoError(t, v.Stage())
	}
	witness, d := m.inUse("ext4")
	for range 3 {
		wait.Until(t, "another disk shrinks", litter(t, witness.TargetPath("a"), d))
	}
	require.Zero(t, m.counted("failures"))
}
