//go:build e2e

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
)

// allocatedMB is the room that a claim's thin disk takes on its datastore.
func (c *Cluster) allocatedMB(claim string) int64 {
	c.T.Helper()
	var stat unix.Stat_t
	require.NoError(c.T, unix.Stat(c.diskOf(claim).File, &stat))
	return stat.Blocks * 512 >> 20
}

func TestTrim(t *testing.T) {
	c := Shared(t)
	claims := c.Pod(Workload{Name: "litter", Volumes: []Volume{
		{Name: "kept", Class: c.StorageClass("kept", map[string]string{"trim": "false"}, nil)},
		{Name: "ext4"},
		{Name: "xfs", Class: c.StorageClass("xfs", map[string]string{fsTypeKey: "xfs"}, nil), Size: "300Mi"},
	}})
	c.WaitAllWriting(claims...)
	kept, trimmed := claims[0], claims[1:]

	// The second round outlasts a turn of any volume that was wrongly given one.
	for range 2 {
		c.Exec("litter", "sh", "-ec", "for dir in /kept /ext4 /xfs; do dd if=/dev/urandom of=$dir/litter bs=1M count=24 conv=fsync; done")
		full := map[string]int64{}
		for _, claim := range claims {
			full[claim] = c.allocatedMB(claim)
		}
		c.Exec("litter", "sh", "-ec", "rm /kept/litter /ext4/litter /xfs/litter; sync -f /kept /ext4 /xfs")
		for _, claim := range trimmed {
			c.Eventually("the file of "+claim+" shrinks", func() error {
				now := c.allocatedMB(claim)
				return Expect(now <= full[claim]-20, "it went from %d to %d MiB", full[claim], now)
			})
		}
		assert.GreaterOrEqual(t, c.allocatedMB(kept), full[kept])
	}
	c.Verify(claims...)
}

func TestFormatOptions(t *testing.T) {
	c := Shared(t)
	claims := c.Pod(Workload{Name: "tuned", Volumes: []Volume{
		{Name: "ext4", Class: c.StorageClass("ext4", map[string]string{"blockSize": "2048", "inodeSize": "512", "bytesPerInode": "65536", "reservedPercent": "25"}, nil)},
		{Name: "xfs", Class: c.StorageClass("xfs", map[string]string{fsTypeKey: "xfs", "blocksize": "2048", "inodesize": "1024"}, nil), Size: "300Mi"},
		{Name: "tiny", Size: "5Mi"},
	}})
	refused := c.Pod(Workload{Name: "refused", Volumes: []Volume{{Class: c.StorageClass("refused", map[string]string{"blocksize": "4096; reboot"}, nil)}}})[0]
	c.WaitAllWriting(claims...)

	superblock := func(claim string, command ...string) string {
		output, err := child.Output(exec.Command(command[0], append(command[1:], c.diskOf(claim).File)...))
		require.NoError(t, err)
		return strings.Join(strings.Fields(output), " ") + " "
	}
	ext4 := superblock(claims[0], "debugfs", "-n", "-R", "stats -h")
	for _, field := range []string{"Block size: 2048 ", "Inode size: 512 ", "Inode count: 1024 ", "Reserved block count: 8192 "} {
		assert.Contains(t, ext4, field)
	}
	assert.Contains(t, superblock(claims[1], "xfs_db", "-r", "-c", "sb 0", "-c", "print blocksize inodesize"), "blocksize = 2048 inodesize = 1024 ")
	assert.Contains(t, superblock(claims[2], "debugfs", "-n", "-R", "features"), "has_journal")
	c.WaitEvent(refused, "use a power of two from 1024 to 4096")

	c.Step("cloning the xfs volume into a class of ext4")
	wrong := c.Pod(Workload{Name: "wrong", Volumes: []Volume{{Size: "300Mi", Edit: fromClaim(claims[1])}}})[0]
	c.WaitEvent(wrong, "the source holds xfs")
	c.Verify(claims...)
}
