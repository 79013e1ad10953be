package node

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
	"github.com/vmdk-csi/vmdk-csi/pkg/node/internal/tool"
)

// mkfsArguments refuses what mkfs would. Only a disk that is to be formatted gets here, so bad options keep no other from mounting.
func mkfsArguments(v volume, fsType string, size int64) ([]string, error) {
	format, err := filesystem.FormatOf(v.context)
	if err = cmp.Or(err, format.Check(fsType), format.CheckSize(fsType, size)); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "it cannot be formatted: %v. To change its volumeAttributes or fsType, %s", err, filesystem.RemakeVolume)
	}
	if fsType != xfs {
		return extArguments(fsType, format, size), nil
	}
	if least := filesystem.MinBytes(xfs); size < least {
		return nil, status.Errorf(codes.FailedPrecondition, "XFS needs %d MiB and the disk has %d MiB; grow the volume, or use ext4", least/mib, size/mib)
	}
	version, err := tool.Run("mkfs.xfs", "-V")
	if err != nil {
		return nil, err
	}
	return xfsArguments(version, format)
}

// mkfs marks the disk first.
func mkfs(dev *device, v volume, fsType string, size int64, mark formatMark) error {
	args, err := mkfsArguments(v, fsType, size)
	if err != nil {
		return err
	}
	klog.InfoS("Formatting a blank disk", "volume", v.id, "device", dev.path(), "fsType", fsType)
	if err := dev.write(mark.offset, mark.block); err != nil {
		return fmt.Errorf("marking the blank disk: %w", err)
	}
	dev.superblock = nil
	_, err = tool.Run("mkfs."+fsType, append(args, dev.path())...)
	return err
}

// The features are pinned to those of Linux 4.18, because a volume must mount on every node, whatever the image's mkfs prefers.
// Discarding is off: the disk is blank, and a thick one should stay thick.

func extArguments(fsType string, f filesystem.Format, size int64) []string {
	features := "none,has_journal,ext_attr,resize_inode,dir_index,filetype,sparse_super,large_file"
	if fsType == ext4 {
		features += ",extent,64bit,flex_bg,huge_file,dir_nlink,extra_isize,metadata_csum"
	}
	block, inode := cmp.Or(f.BlockSize, filesystem.DefaultBlockSize), cmp.Or(f.InodeSize, filesystem.DefaultExtInodeSize)
	// mkfs makes no journal on fewer blocks than this.
	const journalNeeds = 2048
	if size/block < journalNeeds && f.BlockSize == 0 && inode <= kib/2 {
		block = kib
	}
	args := []string{
		"-q", "-F", "-b", fmt.Sprint(block), "-I", fmt.Sprint(inode), "-m", fmt.Sprint(f.ReservedPercent),
		"-e", "remount-ro", "-E", "nodiscard", "-O", features,
	}
	if f.BytesPerInode != 0 {
		// mkfs fails where it gets too few inodes for its own use.
		const fewestInodes = 128
		args = append(args, "-i", fmt.Sprint(min(f.BytesPerInode, max(size/fewestInodes, block))))
	}
	return args
}

// xfsArguments turns off each newer feature that this mkfs knows. It refuses the names of those that it does not.
func xfsArguments(versionOutput string, f filesystem.Format) ([]string, error) {
	version := make([]int, 2)
	if _, err := fmt.Sscanf(versionOutput, "mkfs.xfs version %d.%d", &version[0], &version[1]); err != nil {
		return nil, fmt.Errorf("reading the version of mkfs.xfs from %q: %w", versionOutput, err)
	}
	args := []string{"-q", "-f", "-K"}
	if f.BlockSize != 0 {
		args = append(args, "-b", fmt.Sprint("size=", f.BlockSize))
	}
	if f.InodeSize != 0 {
		args = append(args, "-i", fmt.Sprint("size=", f.InodeSize))
	}
	args = append(args, "-m", "crc=1,finobt=1,reflink=1,rmapbt=0")
	for _, feature := range []struct {
		since []int
		args  []string
	}{
		{[]int{5, 10}, []string{"-m", "bigtime=0,inobtcount=0"}},
		{[]int{5, 19}, []string{"-i", "nrext64=0"}},
		{[]int{6, 10}, []string{"-i", "exchange=0", "-n", "parent=0"}},
		{[]int{6, 13}, []string{"-m", "metadir=0"}},
	} {
		if slices.Compare(version, feature.since) >= 0 {
			args = append(args, feature.args...)
		}
	}
	return args, nil
}
