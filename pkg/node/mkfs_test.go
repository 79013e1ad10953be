package node_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

func TestExt4HasOnlyFeaturesOfTheOldestKernel(t *testing.T) {
	config := filepath.Join(t.TempDir(), "mke2fs.conf")
	newer := "[defaults]\nbase_features = inline_data\n[fs_types]\next4 = {\nfeatures = extent,metadata_csum,metadata_csum_seed,large_dir\n}\n"
	require.NoError(t, os.WriteFile(config, []byte(newer), 0o600))
	t.Setenv("MKE2FS_CONFIG", config)
	v, d := newMachine(t).newVolume("")
	require.NoError(t, v.Stage())
	v.TearDown(t)

	_, features, _ := strings.Cut(command(t, "dumpe2fs", "-h", d.File), "Filesystem features:")
	features, _, _ = strings.Cut(features, "\n")
	require.ElementsMatch(t, strings.Fields(features), strings.Fields(
		"has_journal ext_attr resize_inode dir_index filetype extent 64bit flex_bg sparse_super large_file huge_file dir_nlink extra_isize metadata_csum"))
}

func TestXFSHasOnlyFeaturesOfTheOldestKernel(t *testing.T) {
	v, d := newMachine(t).newVolume("xfs")
	require.NoError(t, v.Stage())
	v.TearDown(t)
	const finobtAndReflink, ftypeAndSparseInodes = "0x5", "0x3"
	features := command(t, "xfs_db", "-r", "-c", "sb 0", "-c", "print features_ro_compat features_incompat", d.File)
	require.Equal(t, "features_ro_compat = "+finobtAndReflink+"\nfeatures_incompat = "+ftypeAndSparseInodes+"\n", features)
}

func TestDiskTooSmallForXFSStaysBlank(t *testing.T) {
	m := newMachine(t)
	d := m.plug(newDisk(t, 16*mib))
	requireRefusal(t, m.Volume(d.UUID, "xfs").Stage(), codes.FailedPrecondition, "XFS needs 300 MiB")
	content, err := os.ReadFile(d.File)
	require.NoError(t, err)
	require.True(t, bytes.Equal(content, make([]byte, 16*mib)))
}

func TestSmallestDisksAreFormattedWithAJournal(t *testing.T) {
	forEach(t, []string{"ext3", "ext4"}, func(t *testing.T, m *machine, fsType string) {
		for _, size := range []int64{mib, 2 * mib, 5 * mib, 8 * mib} {
			d := m.plug(newDisk(t, size))
			v := m.Volume(d.UUID, fsType)
			v.SetUp(t, "a")
			require.NoError(t, v.Write("a", "fits"))
			v.TearDown(t, "a")
			v.SetUp(t, "a")
			v.RequireData(t, "a", "fits")
			require.Equal(t, size > mib, strings.Contains(m.extField(d, "Filesystem features"), "has_journal"), "%d bytes", size)
		}
	})
}

func TestFormatOptionsReachMkfs(t *testing.T) {
	m := newMachine(t)
	v, d := m.newVolume("ext4")
	require.NoError(t, v.MadeBlank("blockSize", "2048", "inodesize", "512", "bytesperinode", "65536", "reservedpercent", "25").Stage())
	for name, want := range map[string]string{"Block size": "2048", "Inode size": "512", "Inode count": "512", "Reserved block count": "4096"} {
		require.Equal(t, want, m.extField(d, name), name)
	}

	v, d = m.newVolume("xfs")
	require.NoError(t, v.MadeBlank("blocksize", "2048", "inodesize", "1024").Stage())
	v.TearDown(t)
	require.Equal(t, "blocksize = 2048\ninodesize = 1024\n", command(t, "xfs_db", "-r", "-c", "sb 0", "-c", "print blocksize inodesize", d.File))
}

// The controller binds a claim on the word of Check, so whatever that accepts must format and mount.
func TestExtremeFormatsThatAreAcceptedMount(t *testing.T) {
	forEach(t, []string{"ext3", "ext4", "xfs"}, func(t *testing.T, m *machine, fsType string) {
		for _, block := range []int64{1024, 4096} {
			for _, inode := range []int64{128, 512, 1024, 2048} {
				for _, perInode := range []int64{0, max(block, 4*inode), 4 * mib, 64 * mib} {
					format := filesystem.Format{BlockSize: block, InodeSize: inode, BytesPerInode: perInode}
					if format.Check(fsType) != nil {
						continue
					}
					d := m.plug(newDisk(t, max(filesystem.MinBytes(fsType), filesystem.MinTunedBytes)))
					v := m.Volume(d.UUID, fsType).MadeBlank()
					format.AddTo(v.Attributes)
					require.NoError(t, v.Stage(), "%+v", format)
					require.NoError(t, os.WriteFile(v.StagingPath()+"/file", []byte(fmt.Sprint(format)), 0o600), "%+v", format)
					v.TearDown(t)
					m.unplug(d)
				}
			}
		}
	})
}

func TestBadFormatOptionLeavesTheDiskBlankAndHindersNoOther(t *testing.T) {
	m := newMachine(t)
	v, d := m.newVolume("ext4")
	before := d.checksum()
	requireRefusal(t, v.MadeBlank("blocksize", "4096 -O encrypt").Stage(), codes.InvalidArgument, "blocksize")
	require.Equal(t, before, d.checksum())

	require.NoError(t, v.MadeBlank().Stage())
	v.TearDown(t)
	require.NoError(t, v.MadeBlank("blocksize", "7").Stage())
}
