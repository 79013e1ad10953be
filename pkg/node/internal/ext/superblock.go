// Package ext reads the superblock of an ext3 or ext4 file system, and checks, grows and journals one that is not mounted.
package ext

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
)

const (
	superblockOffset = 1024
	superblockBytes  = 1024
	// HeadBytes is how much of a disk's start this package looks at.
	HeadBytes = superblockOffset + superblockBytes
)

// Superblock has the bytes of the kernel's ext4_super_block, whose field names the comments give.
type Superblock [superblockBytes]byte

// Parse takes a disk's first HeadBytes or more. It gives nil for a disk that holds something else.
func Parse(head []byte) *Superblock {
	sb := Superblock(head[superblockOffset:HeadBytes])
	const magic, largestBlockShift = 0xef53, 6
	if sb.u16(0x38) != magic || sb.u32(0x18) > largestBlockShift || sb.blocksPerGroup() == 0 || sb.descriptorBytes() == 0 {
		return nil
	}
	return &sb
}

func (sb *Superblock) u16(offset int) int64 { return int64(binary.LittleEndian.Uint16(sb[offset:])) }
func (sb *Superblock) u32(offset int) int64 { return int64(binary.LittleEndian.Uint32(sb[offset:])) }

func (sb *Superblock) blockBytes() int64     { return 1024 << sb.u32(0x18) } // s_log_block_size
func (sb *Superblock) firstBlock() int64     { return sb.u32(0x14) }         // s_first_data_block
func (sb *Superblock) blocksPerGroup() int64 { return sb.u32(0x20) }         // s_blocks_per_group
func (sb *Superblock) inodesPerGroup() int64 { return sb.u32(0x28) }         // s_inodes_per_group
func (sb *Superblock) inodeBytes() int64     { return sb.u16(0x58) }         // s_inode_size
func (sb *Superblock) spareTable() int64     { return sb.u16(0xce) }         // s_reserved_gdt_blocks
func (sb *Superblock) blocks() int64         { return sb.count(0x4, 0x150) } // s_blocks_count
func (sb *Superblock) freeBlocks() int64     { return sb.count(0xc, 0x158) } // s_free_blocks_count

func (sb *Superblock) is64bit() bool     { return sb.u32(0x60)&0x80 != 0 }  // s_feature_incompat
func (sb *Superblock) hasMetaBG() bool   { return sb.u32(0x60)&0x10 != 0 }  // s_feature_incompat
func (sb *Superblock) hasChecksum() bool { return sb.u32(0x64)&0x400 != 0 } // s_feature_ro_compat

// HasJournal is false of what mkfs makes on a disk of fewer than 2048 blocks.
func (sb *Superblock) HasJournal() bool { return sb.u32(0x5c)&0x4 != 0 } // s_feature_compat

func (sb *Superblock) count(low, high int) int64 {
	if sb.is64bit() {
		return sb.u32(high)<<32 | sb.u32(low)
	}
	return sb.u32(low)
}

func (sb *Superblock) descriptorBytes() int64 {
	if sb.is64bit() {
		return sb.u16(0xfe) // s_desc_size
	}
	return 32
}

// lastMount names the file system and its latest mount: s_uuid, s_mtime and s_mnt_count.
func (sb *Superblock) lastMount() string {
	return fmt.Sprintf("%x %d %d", sb[0x68:0x78], sb.u32(0x2c), sb.u16(0x34))
}

// torn reports a superblock that was half written. The tools write it field by field, and its checksum last.
func (sb *Superblock) torn() bool {
	const checksum = 0x3fc
	return sb.hasChecksum() && int64(^crc32.Checksum(sb[:checksum], crc32.MakeTable(crc32.Castagnoli))) != sb.u32(checksum)
}

// NeedsCheck is true when the kernel has found damage, or a crash has hit a file system that has no journal.
// A journal that is merely dirty is left to the kernel.
func (sb *Superblock) NeedsCheck() bool {
	const clean, hasErrors = 0x1, 0x2
	state := sb.u16(0x3a) // s_state
	return state&hasErrors != 0 || state&clean == 0 && !sb.HasJournal()
}

// WantsJournal is true of a file system that has none, and can spare the room for one.
func (sb *Superblock) WantsJournal() bool {
	// tune2fs takes up to an eighth of the blocks, between these bounds. Half as much again is left for the files.
	const smallestFileSystem, smallestJournal, largestJournal = 2048, 1024, 262144
	journal := min(max(sb.blocks()/8, smallestJournal), largestJournal)
	return !sb.HasJournal() && sb.blocks() >= smallestFileSystem && sb.freeBlocks() >= journal*3/2
}

func divideUp(a, b int64) int64 { return (a + b - 1) / b }

func (sb *Superblock) groups(blocks int64) int64 {
	return divideUp(blocks-sb.firstBlock(), sb.blocksPerGroup())
}

// tableBlocks is the size of the table of group descriptors for a file system of so many blocks.
func (sb *Superblock) tableBlocks(blocks int64) int64 {
	return divideUp(sb.groups(blocks)*sb.descriptorBytes(), sb.blockBytes())
}

// Room is how many bytes the file system would gain by growing on a disk of that size. mkfs and resize2fs leave out
// a last group of blocks that is little larger than its own bookkeeping, so some disks are never filled.
func (sb *Superblock) Room(diskBytes int64) int64 {
	blocks := diskBytes / sb.blockBytes()
	const bitmapsAndSuperblock, margin = 3, 50
	bookkeeping := bitmapsAndSuperblock + divideUp(sb.inodesPerGroup()*sb.inodeBytes(), sb.blockBytes()) + sb.tableBlocks(blocks) + sb.spareTable()
	if last := (blocks - sb.firstBlock()) % sb.blocksPerGroup(); last < bookkeeping+margin && sb.groups(blocks) > 1 {
		blocks -= last
	}
	return max(blocks-sb.blocks(), 0) * sb.blockBytes()
}

// CheckFits refuses a disk that has more blocks, or would get more inodes, than the file system can number.
func (sb *Superblock) CheckFits(diskBytes int64) error {
	blocks := diskBytes / sb.blockBytes()
	if !sb.is64bit() && blocks > math.MaxUint32+1 || sb.groups(blocks)*sb.inodesPerGroup() > math.MaxUint32 {
		return fmt.Errorf("%d GiB is more than its format can reach; copy the files to a new volume", diskBytes>>30)
	}
	return nil
}
