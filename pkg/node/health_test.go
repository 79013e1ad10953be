package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
)

func TestStatisticsFollowUse(t *testing.T) {
	v, _ := newMachine(t).newVolume("ext4")
	v.SetUp(t, "a")
	before, err := v.Stats("a")
	require.NoError(t, err)
	require.NoError(t, v.Write("a", strings.Repeat("x", mib)))
	after, err := v.Stats("a")
	require.NoError(t, err)
	require.EqualValues(t, mib, after[0].GetUsed()-before[0].GetUsed())
	require.EqualValues(t, mib, before[0].GetAvailable()-after[0].GetAvailable())
	require.EqualValues(t, 1, after[1].GetUsed()-before[1].GetUsed())

	require.NoError(t, os.MkdirAll(v.TargetPath("b"), 0o750))
	_, err = v.Stats("b")
	requireRefusal(t, err, codes.NotFound, "not mounted")
}

func TestHungVolumeDelaysNoOtherCall(t *testing.T) {
	m := newMachine(t)
	healthy, _ := m.newVolume("ext4")
	hung := m.Volume(newUUID(), "ext4")
	// A FUSE mount that nobody serves hangs every stat until its connection is closed.
	fuse, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	require.NoError(t, err)
	defer func() { _ = fuse.Close() }()
	require.NoError(t, os.MkdirAll(hung.TargetPath("a"), 0o750))
	require.NoError(t, unix.Mount("hung", hung.TargetPath("a"), "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fuse.Fd())))
	m.restart(impatient)

	for range 3 {
		_, err = hung.Stats("a")
		requireRefusal(t, err, codes.DeadlineExceeded, "has not answered")
	}
	hung.RequireHealth(t, "a", "NotResponding")
	healthy.SetUp(t, "b")
	healthy.TearDown(t, "b")
}

func TestFrozenVolumeStillGivesStatistics(t *testing.T) {
	m := newMachine(t)
	v, _ := m.inUse("ext4")
	defer m.freeze(v.TargetPath("a"))()
	require.Positive(t, v.Capacity(t, "a"))
}

func TestHealthNeedsNoPathForAPublishedVolume(t *testing.T) {
	m := newMachine(t)
	v, d := m.inUse("ext4")
	m.unplug(d)
	answer, err := m.Node.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: v.ID})
	require.NoError(t, err)
	require.Equal(t, csi.VolumeHealthErrorType_INACCESSIBLE, answer.GetVolumeHealth().GetHealthStatuses()[0].GetStatus())
	_, err = m.Node.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: "unknown"})
	requireRefusal(t, err, codes.NotFound, "unknown")
}

func TestVanishedDiskIsReportedAndTornDown(t *testing.T) {
	forEach(t, allKinds, func(t *testing.T, m *machine, fsType string) {
		v, d := m.inUse(fsType)
		v.RequireHealth(t, "a")
		m.unplug(d)
		require.Error(t, v.Write("a", "lost"))

		v.RequireHealth(t, "a", "DiskMissing")
		m.restart(impatient)
		requireRefusal(t, v.Stage(), codes.NotFound, "has appeared")
		requireRefusal(t, v.Publish("b"), codes.NotFound, "has appeared")
		m.restart(time.Minute)
		v.TearDown(t, "a", "b")
		require.Empty(t, m.mounts())
	})
}

func TestReattachedDiskIsMountedAfresh(t *testing.T) {
	forEach(t, allKinds, func(t *testing.T, m *machine, fsType string) {
		v, d := m.inUse(fsType)
		// Kubelet may or may not stage again, and the old pods keep their dead mounts meanwhile.
		for pod, stageAgain := range map[string]bool{"b": false, "c": true} {
			m.unplug(d)
			m.plug(d)
			if stageAgain {
				require.NoError(t, v.Stage())
			}
			require.NoError(t, v.Publish(pod))
			v.RequireData(t, pod, "precious")
			require.NoError(t, v.Write(pod, "precious"))
			v.RequireHealth(t, pod)
		}
		v.TearDown(t, "a", "b", "c")
	})
}

// fail has the kernel give up on a mounted file system, as it does after an I/O error.
func (m *machine) fail(t *testing.T, v *fakekubelet.Volume, d *disk, fsType string) (reason string) {
	if fsType == "xfs" {
		const goingDown, noLogFlush = 0x8004587d, 2
		ioctl(t, v.StagingPath(), goingDown, noLogFlush)
		return "FileSystemShutDown"
	}
	require.NoError(t, os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(m.device(d)), "trigger_fs_error"), []byte("test"), 0))
	return "FileSystemReadOnly"
}

func TestFailedFileSystemIsNeverHandedOut(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		v, d := m.inUse(fsType)
		v.RequireHealth(t, "a", m.fail(t, v, d, fsType))

		m.restart(impatient)
		requireRefusal(t, v.Publish("b"), codes.FailedPrecondition, "still in use")
		requireRefusal(t, v.Stage(), codes.FailedPrecondition, "still in use")

		m.restart(time.Minute)
		require.NoError(t, v.Unpublish("a"))
		require.NoError(t, v.Publish("b"))
		v.RequireData(t, "b", "precious")
		require.NoError(t, v.Write("b", "working"))
		v.RequireHealth(t, "b")
	})
}

// Older kernels make a failed ext4 read-only underneath its writable mounts. A remount by way of another mount does the same.
func TestFileSystemThatTurnedReadOnlyUnderItsMountsIsReplaced(t *testing.T) {
	v, _ := newMachine(t).inUse("ext4")
	require.NoError(t, v.Publish("b"))
	require.NoError(t, unix.Mount("", v.TargetPath("b"), "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	require.NoError(t, v.Unpublish("b"))
	v.RequireHealth(t, "a", "FileSystemReadOnly")
	require.NoError(t, v.Publish("a"))
	require.NoError(t, v.Write("a", "working"))
}

func TestFailedFileSystemIsTornDown(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		v, d := m.inUse(fsType)
		m.fail(t, v, d, fsType)
		v.TearDown(t, "a")
		require.Empty(t, m.mounts())
	})
}
