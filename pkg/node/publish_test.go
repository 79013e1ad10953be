package node_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

func TestPublishWithNothingStagedIsRefused(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, m *machine, fsType string) {
		v, _ := m.newVolume(fsType)
		requireRefusal(t, v.Publish("a"), codes.FailedPrecondition, "not staged")
		require.Error(t, os.Remove(v.TargetPath("a")), "a pod could write to the node's own disk")
	})
}

func TestPublishAfterARebootNeedsANewStage(t *testing.T) {
	m := newMachine(t)
	v, d := m.inUse("ext4")
	m.powerCut()
	m.plug(d)
	requireRefusal(t, v.Publish("a"), codes.FailedPrecondition, "not staged")
	v.SetUp(t, "a")
	v.RequireData(t, "a", "precious")
}

func TestPublishNeverHandsOutAnotherVolume(t *testing.T) {
	m := newMachine(t)
	other, _ := m.inUse("ext4")
	v, _ := m.newVolume("ext4")
	v.ID = other.ID // and so its paths
	requireRefusal(t, v.Publish("a"), codes.AlreadyExists, "something else is mounted")
	requireRefusal(t, v.Publish("b"), codes.FailedPrecondition, "not staged")
}

func TestPublishWithOtherOptionsIsRefused(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, m *machine, fsType string) {
		v, _ := m.inUse(fsType)
		requireRefusal(t, v.PublishReadOnly("a"), codes.AlreadyExists, "other options")
	})
}

func TestPublishFollowsNoLinkAtTheTarget(t *testing.T) {
	m := newMachine(t)
	v, _ := m.inUse("ext4")
	require.NoError(t, os.MkdirAll(filepath.Dir(v.TargetPath("b")), 0o750))
	require.NoError(t, os.Symlink(t.TempDir(), v.TargetPath("b")))
	requireRefusal(t, v.Publish("b"), codes.FailedPrecondition, "wrong kind of file")
}

func TestOnePodReadsWhileAnotherWrites(t *testing.T) {
	v, _ := newMachine(t).inUse("ext4")
	for range 2 {
		require.NoError(t, v.PublishReadOnly("b"))
	}
	require.ErrorIs(t, v.Write("b", "no"), unix.EROFS)
	require.NoError(t, v.Write("a", "newer"))
	v.RequireData(t, "b", "newer")
	v.RequireHealth(t, "b")
}

func TestReadWriteOncePodServesOnePodAtATime(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, m *machine, fsType string) {
		v, _ := m.newVolume(fsType)
		v.Capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
		v.SetUp(t, "a")
		for range 2 {
			requireRefusal(t, v.Publish("b"), codes.FailedPrecondition, v.TargetPath("a"))
			m.restart(time.Minute)
		}
		require.NoError(t, v.Publish("a"))
		require.NoError(t, v.Unpublish("a"))
		require.NoError(t, v.Publish("b"))
	})
}

func TestRawBlockVolumeIsNeverFormatted(t *testing.T) {
	v, d := newMachine(t).newVolume(block)
	before := d.checksum()
	v.SetUp(t, "a")
	require.EqualValues(t, smallest(block), v.Capacity(t, "a"))
	v.TearDown(t, "a")
	require.Equal(t, before, d.checksum())
}

func TestReadOnlyRawBlockVolumeRefusesWrites(t *testing.T) {
	m := newMachine(t)
	v, _ := m.inUse(block)
	requireRefusal(t, v.PublishReadOnly("b"), codes.FailedPrecondition, "read-only for one pod and writable for another")
	require.NoError(t, v.Unpublish("a"))
	require.NoError(t, v.PublishReadOnly("b"))

	m.restart(time.Minute)
	requireRefusal(t, v.Publish("c"), codes.FailedPrecondition, "read-only for one pod and writable for another")
	require.ErrorIs(t, v.Write("b", "no"), unix.EPERM)
	v.RequireData(t, "b", "precious")

	require.NoError(t, v.Unpublish("b"))
	require.NoError(t, v.Publish("c"))
	require.NoError(t, v.Write("c", "writable again"))
}
