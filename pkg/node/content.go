package node

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

const (
	ext3 = "ext3"
	ext4 = "ext4"
	xfs  = "xfs"

	kib       = 1 << 10
	mib       = 1 << 20
	blockSize = 4 * kib
)

func supported(fsType string) bool { return fsType == ext4 || fsType == ext3 || fsType == xfs }

// signature is what blkid recognises on a disk. The zero value is "nothing", which does not mean blank.
type signature struct{ kind, partitionTable string }

func (s signature) String() string {
	if s.partitionTable != "" {
		return "a " + s.partitionTable + " partition table"
	}
	return s.kind
}

func readSignature(dev *device) (signature, error) {
	output, err := run("blkid", "-p", "-o", "export", dev.path())
	switch exitCode(err) {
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
	case s.partitionTable != "":
		return ""
	case supported(s.kind) && (asked == "" || asked == s.kind):
		return s.kind
	case s.kind == ext3 && asked == ext4:
		return ext4
	}
	return ""
}

// superblock has the few facts that blkid does not give.
type superblock struct {
	bytes      int64 // the size of the file system; 0 if it is neither ext nor XFS
	unfinished bool  // mkfs.xfs did not get to its end
	hasErrors  bool  // the kernel found the ext file system damaged
}

func readSuperblock(dev *device) (sb superblock, err error) {
	err = dev.read(0, blockSize, func(head []byte) { sb = parseSuperblock([blockSize]byte(head)) })
	return sb, err
}

// parseSuperblock takes its offsets from the kernel's xfs_dsb and ext4_super_block.
func parseSuperblock(head [blockSize]byte) superblock {
	if string(head[:4]) == "XFSB" {
		be := binary.BigEndian
		return superblock{bytes: int64(be.Uint32(head[4:])) * int64(be.Uint64(head[8:])), unfinished: head[126] != 0}
	}
	ext, le := head[kib:], binary.LittleEndian
	const magic, errorState, feature64bit = 0xef53, 0x2, 0x80
	if le.Uint16(ext[0x38:]) != magic {
		return superblock{}
	}
	blocks := int64(le.Uint32(ext[0x4:]))
	if le.Uint32(ext[0x60:])&feature64bit != 0 {
		blocks |= int64(le.Uint32(ext[0x150:])) << 32
	}
	return superblock{bytes: blocks * kib << le.Uint32(ext[0x18:]), hasErrors: le.Uint16(ext[0x3a:])&errorState != 0}
}

type extent struct{ offset, length int64 }

// telltaleExtents are the places where a disk that was ever used has something other than zeros.
func telltaleExtents(size int64) []extent {
	// The head has partition tables, superblocks and both LUKS2 headers. The tail has RAID and GPT's backup.
	wanted := []extent{{0, mib}, {mib, mib}, {2 * mib, mib}, {3 * mib, mib}, {4 * mib, 64 * kib}, {size - mib, mib}}
	// ext's backup superblocks, for each block size, and Btrfs's.
	for _, groupSize := range []int64{8 * mib, 32 * mib, 128 * mib} {
		for _, group := range []int64{1, 3, 5, 7, 9, 25, 27, 49} {
			wanted = append(wanted, extent{group * groupSize, blockSize})
		}
	}
	wanted = append(wanted, extent{64 * mib, blockSize})
	// XFS starts an allocation group at each quarter of the size that it was made with, or at each TiB.
	// That size is the disk's, or likely whole GiB if the disk has grown since.
	for quarter := int64(1); quarter < 4; quarter++ {
		wanted = append(wanted, extent{size/4*quarter - 32*kib, 64 * kib})
	}
	for offset := int64(256 * mib); offset <= 16<<30; offset += 256 * mib {
		wanted = append(wanted, extent{offset, blockSize})
	}
	wanted = append(wanted, extent{1<<40 - 32*kib, 64 * kib})

	for i, e := range wanted {
		start := max(e.offset, 0) &^ (blockSize - 1)
		wanted[i] = extent{start, min(e.length, size&^(blockSize-1)-start)}
	}
	return slices.DeleteFunc(wanted, func(e extent) bool { return e.length <= 0 })
}

// findData describes the first sign of use on a disk, or gives "" for one that is proven blank.
// blkid cannot prove that: it answers alike for a blank disk, an unreadable one and a zeroed superblock.
func findData(dev *device, size int64) (string, error) {
	for _, e := range telltaleExtents(size) {
		var rest int
		if err := dev.read(e.offset, int(e.length), func(b []byte) { rest = len(bytes.TrimLeft(b, "\x00")) }); err != nil {
			return "", err
		}
		if rest > 0 {
			return fmt.Sprintf("data at byte %d", e.offset+e.length-int64(rest)), nil
		}
	}
	return "", nil
}
