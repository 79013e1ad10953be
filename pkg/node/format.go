package node

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

// formatIfBlank gives the type of the file system to mount. It makes one only on a disk that is proven blank,
// or that still has the mark of our own unfinished mkfs.
func formatIfBlank(dev *device, v volume) (string, error) {
	if v.readOnly() {
		return requireFileSystem(dev, v)
	}
	size, err := dev.size()
	if err != nil {
		return "", err
	}
	if size < mib {
		return "", status.Errorf(codes.Unavailable, "%s has only %d bytes; check that the disk is still attached", dev.path(), size)
	}
	mark := newFormatMark(dev, v, size)
	marked, err := mark.present()
	if err != nil {
		return "", err
	}
	found, err := readSignature(dev)
	if err != nil {
		return "", err
	}
	sb, err := readSuperblock(dev)
	if err != nil {
		return "", err
	}

	fsType := cmp.Or(v.fsType, ext4)
	switch {
	case sb.unfinished && !marked:
		return "", status.Errorf(codes.FailedPrecondition,
			"%s holds an XFS whose mkfs was cut short, and it was not formatted again. If the volume is new, delete it and make another", dev.path())
	case found != signature{} && !sb.unfinished:
		// Both mkfs programs complete the superblock last, so a marked disk lacks only the erasing of its mark.
		fsType, err = checkSignature(dev, v, found)
	case marked:
		err = mkfs(dev, v, fsType)
	default:
		err = formatBlank(dev, v, fsType, size, mark)
	}
	if err != nil {
		return "", err
	}
	return fsType, mark.erase()
}

func formatBlank(dev *device, v volume, fsType string, size int64, mark formatMark) error {
	data, err := findData(dev, size)
	if err != nil {
		return err
	}
	if data != "" {
		return status.Errorf(codes.FailedPrecondition,
			"%s has no file system that can be recognised, but it has %s, so it was not formatted. Snapshot the volume, then recover it "+
				"with e2fsck -b or xfs_repair. If the volume is new, delete it and make another", dev.path(), data)
	}
	if fsType == xfs && size < 300*mib {
		return status.Errorf(codes.FailedPrecondition, "XFS needs 300 MiB and the disk has %d MiB; grow the volume, or use ext4", size/mib)
	}
	if err := dev.write(mark.offset, mark.block); err != nil {
		return fmt.Errorf("marking the blank disk: %w", err)
	}
	return mkfs(dev, v, fsType)
}

// requireFileSystem is formatIfBlank where formatting is out of the question.
func requireFileSystem(dev *device, v volume) (string, error) {
	found, err := readSignature(dev)
	if err != nil {
		return "", err
	}
	if found == (signature{}) {
		return "", status.Errorf(codes.FailedPrecondition,
			"%s has no file system, and none is made for a volume that is read-only or was mounted before; if it is new, mount it writable once", dev.path())
	}
	return checkSignature(dev, v, found)
}

func checkSignature(dev *device, v volume, found signature) (string, error) {
	if fsType := found.mountType(v.fsType); fsType != "" {
		return fsType, nil
	}
	return "", status.Errorf(codes.FailedPrecondition,
		"%s holds %s, not %s, and was left untouched; set the PersistentVolume's fsType to match, or use volumeMode: Block",
		dev.path(), found, cmp.Or(v.fsType, "ext4, ext3 or xfs"))
}

// formatMark is a block that says "this volume was blank, and has not been mounted since". It is written before mkfs
// and erased before the first mount. It is on the disk because the retry may come on another node, and a record
// on this one could outlive its truth.
type formatMark struct {
	dev    *device
	offset int64
	block  []byte
}

func newFormatMark(dev *device, v volume, size int64) formatMark {
	block := make([]byte, blockSize)
	copy(block, fmt.Sprintf("vmdk-csi is formatting disk %s of volume %s\n", v.diskUUID, v.id))
	// Both mkfs programs wipe the last 128 KiB, and write little else near the end.
	return formatMark{dev: dev, offset: (size - 512*kib) &^ (blockSize - 1), block: block}
}

func (m formatMark) present() (present bool, err error) {
	err = m.dev.read(m.offset, blockSize, func(b []byte) { present = bytes.Equal(b, m.block) })
	return present, err
}

// erase looks first, because a block that mkfs has overwritten is the file system's.
func (m formatMark) erase() error {
	if present, err := m.present(); !present {
		return err
	}
	return m.dev.write(m.offset, make([]byte, blockSize))
}

func mkfs(dev *device, v volume, fsType string) error {
	klog.InfoS("Formatting a blank disk", "volume", v.id, "device", dev.path(), "fsType", fsType)
	program, args := "mkfs."+fsType, extArguments(fsType)
	if fsType == xfs {
		version, err := run(program, "-V")
		if err != nil {
			return err
		}
		if args, err = xfsArguments(version); err != nil {
			return err
		}
	}
	_, err := run(program, append(args, dev.path())...)
	return err
}

// The features are pinned to those of Linux 4.18, because a volume must mount on every node, whatever the image's mkfs prefers.
// Discarding is off: the disk is blank, and a thick one should stay thick.

func extArguments(fsType string) []string {
	features := "none,has_journal,ext_attr,resize_inode,dir_index,filetype,sparse_super,large_file"
	if fsType == ext4 {
		features += ",extent,64bit,flex_bg,huge_file,dir_nlink,extra_isize,metadata_csum"
	}
	return []string{"-q", "-F", "-b", "4096", "-I", "256", "-m", "0", "-e", "remount-ro", "-E", "nodiscard", "-O", features}
}

// xfsArguments turns off each newer feature that this mkfs knows. It refuses the names of those that it does not.
func xfsArguments(versionOutput string) ([]string, error) {
	version := make([]int, 2)
	if _, err := fmt.Sscanf(versionOutput, "mkfs.xfs version %d.%d", &version[0], &version[1]); err != nil {
		return nil, fmt.Errorf("reading the version of mkfs.xfs from %q: %w", versionOutput, err)
	}
	args := []string{"-q", "-f", "-K", "-m", "crc=1,finobt=1,reflink=1,rmapbt=0"}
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
