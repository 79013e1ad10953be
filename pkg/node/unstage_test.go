package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/asroot"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// linger keeps a volume's disk as an unmount that still flushes does: by a mount that is in no mount table.
func linger(t *testing.T, v *fakekubelet.Volume) *os.File {
	tree, err := unix.OpenTree(unix.AT_FDCWD, v.StagingPath(), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	require.NoError(t, err)
	holder := os.NewFile(uintptr(tree), "mount")
	t.Cleanup(func() { _ = holder.Close() })
	return holder
}

func TestUnstageSucceedsOnlyOnceTheKernelHasLetGo(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		v, _ := m.inUse(fsType)
		require.NoError(t, v.Unpublish("a"))
		holder := linger(t, v)

		for range 2 {
			m.restart(impatient)
			requireRefusal(t, v.Unstage(), codes.FailedPrecondition, "still in use")
			require.Empty(t, m.mounts())
		}
		require.NoError(t, holder.Close())
		m.restart(time.Minute)
		v.TearDown(t)
	})
}

func TestBusyMountIsNotDetachedLazily(t *testing.T) {
	m := newMachine(t)
	v, _ := m.inUse("ext4")
	file, err := os.Open(v.TargetPath("a") + "/data")
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	m.restart(impatient)
	requireRefusal(t, v.Unpublish("a"), codes.FailedPrecondition, "is busy")
	require.Len(t, m.mounts(), 2)
}

func TestTeardownAfterARebootRemovesTheDirectories(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, m *machine, fsType string) {
		v, _ := m.inUse(fsType)
		m.powerCut()
		m.restart(time.Minute)
		require.DirExists(t, v.StagingPath())
		v.TearDown(t, "a")
	})
}

func TestTeardownDeletesNoDataFromTheNodesOwnDisk(t *testing.T) {
	v := newMachine(t).Volume(newUUID(), "ext4")
	require.NoError(t, os.MkdirAll(v.TargetPath("a"), 0o750))
	require.NoError(t, v.Write("a", "stray"))
	requireRefusal(t, v.Unpublish("a"), codes.FailedPrecondition, "node's own disk")
	v.RequireData(t, "a", "stray")
}

func TestUnstageThatFormatVersion1BeganIsFinished(t *testing.T) {
	m := newMachine(t)
	v, d := m.inUse("ext4")
	require.NoError(t, v.Unpublish("a"))
	holder := linger(t, v)
	require.NoError(t, os.WriteFile(v.StagingPath()+".unmounting", []byte(d.UUID), 0o600))
	require.NoError(t, unix.Unmount(v.StagingPath(), 0))
	m.restart(impatient)
	requireRefusal(t, v.Unstage(), codes.FailedPrecondition, "still in use")
	require.NoError(t, holder.Close())
	m.restart(time.Minute)
	v.TearDown(t)
}

func TestPodEndsWhileFrozen(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		v, _ := m.inUse(fsType)
		for _, restart := range []bool{false, true} {
			m.freeze(v.TargetPath("a"))
			if restart {
				m.restart(10 * time.Second)
			}
			// Kubelet does not unstage for a replacement on the same node.
			require.NoError(t, v.Unpublish("a"))
			require.NoError(t, v.Publish("a"))
			require.NoError(t, v.Write("a", "precious"))
		}
		require.NoError(t, v.Unpublish("a"))
		m.freeze(v.StagingPath())
		v.TearDown(t)
		v.SetUp(t, "b")
		v.RequireData(t, "b", "precious")
	})
}

func TestFreezeOutlastsAPodWhileAnotherRemains(t *testing.T) {
	m := newMachine(t)
	v, _ := m.inUse("ext4")
	require.NoError(t, v.Publish("b"))
	thaw := m.freeze(v.TargetPath("a"))
	m.restart(impatient)
	v.RequireHealth(t, "b", "NotResponding")
	require.NoError(t, v.Unpublish("b"))
	thaw() // which fails for a file system that is not frozen
}

func TestCallsThatWaitOnAFrozenVolumeDoNotKeepItsPod(t *testing.T) {
	m := newMachine(t)
	v, _ := m.inUse("ext4")
	require.NoError(t, v.Publish("b"))
	m.freeze(v.TargetPath("a"))
	m.restart(impatient)
	// Each leaves a system call behind that holds a mount.
	v.RequireHealth(t, "a", "NotResponding")
	requireRefusal(t, v.Publish("a"), codes.DeadlineExceeded, "frozen")
	m.restart(10 * time.Second)
	v.TearDown(t, "a", "b")
}

func TestNodesOwnDiskIsFull(t *testing.T) {
	asroot.Require(t)
	for name, exhaust := range map[string]func(t *testing.T, dir string){
		"of blocks": func(t *testing.T, dir string) {
			require.ErrorIs(t, os.WriteFile(filepath.Join(dir, "log"), make([]byte, 2*mib), 0o600), unix.ENOSPC)
		},
		"of inodes": func(t *testing.T, dir string) {
			for n := 0; os.Mkdir(filepath.Join(dir, fmt.Sprint(n)), 0o700) == nil; n++ {
				require.Less(t, n, 100)
			}
		},
		"and read-only": func(t *testing.T, dir string) {
			require.NoError(t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			own := filepath.Join(m.Dir, "plugins")
			require.NoError(t, os.Mkdir(own, 0o700))
			require.NoError(t, unix.Mount("tmpfs", own, "tmpfs", 0, "size=1m,nr_inodes=100"))
			m.restart(impatient)
			v, _ := m.inUse("ext4")
			require.NoError(t, v.Unpublish("a"))
			holder := linger(t, v)
			exhaust(t, own)

			for range 2 {
				requireRefusal(t, v.Unstage(), codes.FailedPrecondition, "still in use")
			}
			require.Equal(t, name != "of blocks", m.counted("note") > 0)
			require.NoError(t, holder.Close())
			wait.For(t, "the unstage succeeds", v.Unstage)
			require.Len(t, m.mounts(), 1)
		})
	}
}
