package node_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

func TestEveryCallCanBeRepeatedAfterARestart(t *testing.T) {
	forEach(t, append([]string{"ext3"}, allKinds...), func(t *testing.T, m *machine, fsType string) {
		v, _ := m.inUse(fsType)
		mounts := m.mounts()
		m.restart(time.Minute)
		v.SetUp(t, "a")
		require.Equal(t, mounts, m.mounts())
		v.RequireData(t, "a", "precious")

		for range 2 {
			m.restart(time.Minute)
			v.TearDown(t, "a")
			require.Empty(t, m.mounts())
		}
		v.SetUp(t, "b")
		v.RequireData(t, "b", "precious")
	})
}

func TestOverlappingCallsFormatAndMountOnce(t *testing.T) {
	m := newMachine(t)
	v, _ := m.newVolume("ext4")
	runs := filepath.Join(t.TempDir(), "runs")
	replaceTool(t, "mkfs.ext4", "echo run >>"+runs+`; exec $real "$@"`)
	var calls errgroup.Group
	for range 8 {
		calls.Go(func() error { return errors.Join(v.Stage(), v.Publish("a")) })
	}
	require.NoError(t, calls.Wait())
	require.Len(t, m.mounts(), 2)
	require.Equal(t, "run\n", command(t, "cat", runs))
}

func TestStageWaitsForALateDiskAndScansForIt(t *testing.T) {
	m, d := newMachine(t), newDisk(t, 32*mib)
	staged := make(chan error, 1)
	go func() { staged <- m.Volume(d.UUID, "ext4").Stage() }()
	wait.Until(t, "the plugin scans for the disk", func() bool {
		scan, _ := os.ReadFile(filepath.Join(m.sysfs, "class/scsi_host/host0/scan"))
		return string(scan) == "- - -"
	})
	m.plug(d)
	require.NoError(t, <-staged)
}

func TestEitherIdentityFindsTheDisk(t *testing.T) {
	m := newMachine(t)
	for _, without := range []string{"device/wwid", "device/vpd_pg80"} {
		v, d := m.newVolume(block)
		require.NoError(t, os.Remove(m.inSysfs(d, without)))
		require.NoError(t, v.Stage())
	}
}

func TestTwoDisksWithOneUUIDAreBothLeftAlone(t *testing.T) {
	m := newMachine(t)
	v, d := m.newVolume("ext4")
	twin := d.clone()
	twin.UUID = d.UUID
	m.plug(twin)
	err := v.Stage()
	requireRefusal(t, err, codes.FailedPrecondition, m.device(d))
	require.ErrorContains(t, err, m.device(twin))
}

func TestDeviceNodeWithAnotherNumberIsNotUsed(t *testing.T) {
	m := newMachine(t)
	m.restart(impatient)
	v, d := m.newVolume("ext4")
	require.NoError(t, os.WriteFile(m.inSysfs(d, "dev"), []byte("8:16\n"), 0))
	requireRefusal(t, v.Stage(), codes.Unavailable, "is not block device 8:16")
}

func TestDiskClaimedByMultipathIsRefusedNamingTheHolder(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, m *machine, fsType string) {
		v, d := m.newVolume(fsType)
		dm := m.inSysfs(d, "holders/dm-3/dm")
		require.NoError(t, errors.Join(os.MkdirAll(dm, 0o755),
			os.WriteFile(dm+"/name", []byte("mpatha\n"), 0o644), os.WriteFile(dm+"/uuid", []byte("mpath-3"+d.UUID+"\n"), 0o644)))
		requireRefusal(t, v.Stage(), codes.FailedPrecondition, "dm-3 (mpatha)")
	})
}

func TestDirtyJournalIsReplayedByTheMount(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, lost *machine, fsType string) {
		_, d := lost.inUse(fsType)
		lost.powerCut()
		requireDirty(t, d, fsType)
		replaceTool(t, "xfs_repair", "exit 8")
		replaceTool(t, "e2fsck", "exit 8")

		m := newMachine(t)
		v := m.Volume(m.plug(d).UUID, fsType)
		v.SetUp(t, "b")
		v.RequireData(t, "b", "precious")
	})
}

func requireDirty(t *testing.T, d *disk, fsType string) {
	if fsType == "xfs" {
		require.Contains(t, command(t, "xfs_logprint", "-t", d.File), "<DIRTY>")
	} else {
		require.Contains(t, command(t, "dumpe2fs", "-h", d.File), "needs_recovery")
	}
}

func TestReadOnlyMountOfASnapshotWritesNothing(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		source, d := m.inUse(fsType)
		// A file that is deleted while open is one more thing that a mount would like to clean up.
		orphan, err := os.Create(source.TargetPath("a") + "/orphan")
		require.NoError(t, err)
		defer func() { _ = orphan.Close() }()
		require.NoError(t, os.Remove(orphan.Name()))
		thaw := m.freeze(source.TargetPath("a"))
		quiesced := d.clone()
		thaw()
		require.NoError(t, os.Mkdir(source.TargetPath("a")+"/more", 0o700))
		require.NoError(t, source.Write("a", "precious"))
		dirty := d.clone()
		requireDirty(t, dirty, fsType)

		for _, snapshot := range []*disk{dirty, quiesced} {
			before := snapshot.checksum()
			// The kernel refuses these options on a disk whose journal it cannot write.
			v := m.Volume(m.plug(snapshot).UUID, fsType, "ro", map[string]string{"ext4": "data=journal,commit=9,journal_checksum"}[fsType])
			v.SetUp(t, "b")
			v.RequireData(t, "b", "precious")
			v.RequireHealth(t, "b")
			require.ErrorIs(t, v.Write("b", "no"), unix.EROFS)
			v.TearDown(t, "b")
			require.Equal(t, before, snapshot.checksum())
		}
	})
}

func TestCloneMountsBesideItsSource(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		source, d := m.inUse(fsType)
		clone := m.Volume(m.plug(d.clone()).UUID, fsType)
		clone.SetUp(t, "b")
		clone.RequireData(t, "b", "precious")
		require.NoError(t, clone.Write("b", "diverged"))
		source.RequireData(t, "a", "precious")
	})
}

func TestVolumeWithNoFSTypeKeepsItsFileSystem(t *testing.T) {
	m := newMachine(t)
	v, d := m.inUse("xfs")
	v.TearDown(t, "a")
	v = m.Volume(d.UUID, "")
	v.SetUp(t, "a")
	v.RequireData(t, "a", "precious")
}

func TestStageRefusesAPathThatHasAnotherMount(t *testing.T) {
	m := newMachine(t)
	staged, d := m.inUse("ext4")
	for _, other := range []string{"ro", "noexec"} {
		requireRefusal(t, m.Volume(d.UUID, "ext4", other).Stage(), codes.AlreadyExists, "other options")
	}
	requireRefusal(t, m.Volume(d.UUID, "xfs").Stage(), codes.AlreadyExists, "other options")

	v, _ := m.newVolume("ext4")
	require.NoError(t, os.MkdirAll(v.StagingPath(), 0o750))
	// A disk without an identity is another driver's, or the node's own.
	foreign, anonymous := m.inUse("ext4")
	require.NoError(t, errors.Join(os.Remove(m.inSysfs(anonymous, "device/wwid")), os.Remove(m.inSysfs(anonymous, "device/vpd_pg80"))))
	memory := filepath.Join(m.Dir, "tmpfs")
	require.NoError(t, errors.Join(os.Mkdir(memory, 0o700), unix.Mount("tmpfs", memory, "tmpfs", 0, "")))
	for _, source := range []string{staged.StagingPath(), foreign.StagingPath(), memory} {
		require.NoError(t, unix.Mount(source, v.StagingPath(), "", unix.MS_BIND, ""))
		requireRefusal(t, v.Stage(), codes.AlreadyExists, "something else is mounted")
	}
}
