package node

import (
	"bytes"
	"cmp"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

// formatIfBlank gives the type of the file system to mount. It makes one only on a disk that is proven blank,
// or that still has the mark of our own unfinished mkfs.
func (s *Service) formatIfBlank(dev *device, v volume) (string, error) {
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
	sb, err := knownSuperblock(dev)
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
		if fsType, err = checkSignature(dev, v, found); err != nil || !marked {
			return fsType, err
		}
	case marked:
		err = mkfs(dev, v, fsType, size, mark)
	default:
		err = s.formatBlank(dev, v, fsType, size, mark)
	}
	if err == nil {
		err = mark.erase()
	}
	if err != nil {
		return "", err
	}
	// What mkfs.ext3 makes without a journal is not mounted as ext3.
	return requireFileSystem(dev, v)
}

func (s *Service) formatBlank(dev *device, v volume, fsType string, size int64, mark formatMark) error {
	data, err := s.findData(dev, v, size)
	if err != nil {
		return err
	}
	if data != "" {
		return status.Errorf(codes.FailedPrecondition,
			"%s has no file system that can be recognised, but it has %s, so it was not formatted. Snapshot the volume, then recover it "+
				"with e2fsck -b or xfs_repair. If the volume is new, delete it and make another", dev.path(), data)
	}
	return mkfs(dev, v, fsType, size, mark)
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
	remedy := filesystem.RemakeVolume + " with volumeMode: Block"
	if fsType := found.mountType(""); fsType != "" {
		remedy = fmt.Sprintf("if it is a copy, make its claim anew in a class with csi.storage.k8s.io/fstype: %s. Otherwise %s with fsType %[1]s", fsType, filesystem.RemakeVolume)
	}
	return "", status.Errorf(codes.FailedPrecondition,
		"%s holds %s, not %s, and was left untouched; %s", dev.path(), found, cmp.Or(v.fsType, "ext4, ext3 or xfs"), remedy)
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
