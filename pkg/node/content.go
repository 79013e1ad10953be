package node

import (
	"cmp"
	"encoding/binary"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
	"github.com/vmdk-csi/vmdk-csi/pkg/node/internal/ext"
	"github.com/vmdk-csi/vmdk-csi/pkg/node/internal/tool"
)

const (
	ext4 = filesystem.Ext4
	xfs  = filesystem.XFS

	kib       = 1 << 10
	mib       = 1 << 20
	blockSize = 4 * kib
)

// signature is what blkid recognises on a disk. The zero value is "nothing", which does not mean blank.
type signature struct{ kind, partitionTable string }

func (s signature) String() string {
	if s.partitionTable != "" {
		return "a " + s.partitionTable + " partition table"
	}
	return s.kind
}

func readSignature(dev *device) (signature, error) {
	output, err := tool.Run("blkid", "-p", "-o", "export", dev.path())
	switch tool.ExitCode(err) {
	case 0:
	case 2:
		return signature{}, nil
	case 8:
		return signature{kind: "several conflicting signatures"}, nil
	default:
		return signature{}, err
	}
	var found signature
	for line := range strings.Lines(output) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "TYPE":
			found.kind = value
		case "PTTYPE":
			found.partitionTable = value
		}
	}
	return found, nil
}

// mountType gives the driver that mounts what is on the disk as the type that was asked for, or "".
func (s signature) mountType(asked string) string {
	switch {
	case s.partitionTable != "" || !filesystem.Serves(s.kind, asked):
		return ""
	case !filesystem.Supported(s.kind):
		return ext4 // the one driver that does without a journal
	}
	return cmp.Or(asked, s.kind)
}

// superblock has the few facts that blkid does not give.
type superblock struct {
	ext         *ext.Superblock // nil for anything else
	interrupted bool            // a change to the unmounted ext file system was cut short
	xfsBytes    int64
	unfinished  bool // mkfs.xfs did not get to its end
}

// knownSuperblock is readSuperblock without a second trip to the disk.
func knownSuperblock(dev *device) (superblock, error) {
	if dev.superblock != nil {
		return *dev.superblock, nil
	}
	return readSuperblock(dev)
}

func readSuperblock(dev *device) (sb superblock, err error) {
	err = dev.read(0, blockSize, func(head []byte) {
		if string(head[:4]) != "XFSB" {
			sb = superblock{ext: ext.Parse(head), interrupted: ext.Interrupted(head)}
			return
		}
		// The offsets are those of the kernel's xfs_dsb.
		be := binary.BigEndian
		sb = superblock{xfsBytes: int64(be.Uint32(head[4:])) * int64(be.Uint64(head[8:])), unfinished: head[126] != 0}
	})
	if dev.superblock = nil; err == nil {
		dev.superblock = &sb
	}
	return sb, err
}

// hasRoom reports whether the file system would gain anything worth a tool's run by growing on a disk of that size.
func (sb superblock) hasRoom(diskBytes int64) bool {
	if sb.ext != nil {
		return sb.ext.Room(diskBytes) >= mib
	}
	return diskBytes-sb.xfsBytes >= mib
}
