package filesystem

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// Format has the options for mkfs. Zero is each one's default.
type Format struct {
	BlockSize, InodeSize, BytesPerInode, ReservedPercent int64
}

// The defaults that do not depend on the disk's size.
const (
	DefaultBlockSize    = 4096
	DefaultExtInodeSize = 256
)

// option is one field of a Format. Its key is both a StorageClass parameter and a key of the volume context.
type option struct {
	key         string
	value       *int64
	least, most int64
	powerOfTwo  bool
}

func (f *Format) options() []option {
	return []option{
		// A larger block than the memory page does not mount.
		{"blocksize", &f.BlockSize, 1024, 4096, true},
		{"inodesize", &f.InodeSize, 128, 2048, true},
		{"bytesperinode", &f.BytesPerInode, 1024, 64 * mib, false},
		{"reservedpercent", &f.ReservedPercent, 0, 50, false},
	}
}

// Set takes a parameter whose key is in lower case. It reports false for a key that is no format option.
func (f *Format) Set(key, text string) (known bool, _ error) {
	for _, o := range f.options() {
		if o.key != key {
			continue
		}
		if text == "" {
			return true, nil
		}
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < o.least || n > o.most || o.powerOfTwo && bits.OnesCount64(uint64(n)) != 1 {
			kind := "whole number"
			if o.powerOfTwo {
				kind = "power of two"
			}
			return true, fmt.Errorf("%s is %q; use a %s from %d to %d, with no unit", key, text, kind, o.least, o.most)
		}
		*o.value = n
		return true, nil
	}
	return false, nil
}

// FormatOf reads a volume context, in which other keys stand too.
func FormatOf(volumeContext map[string]string) (f Format, _ error) {
	for key, text := range volumeContext {
		if _, err := f.Set(strings.ToLower(key), strings.TrimSpace(text)); err != nil {
			return Format{}, err
		}
	}
	return f, nil
}

// AddTo writes the options that are set into a volume context.
func (f Format) AddTo(volumeContext map[string]string) {
	for _, o := range f.options() {
		if *o.value != 0 {
			volumeContext[o.key] = strconv.FormatInt(*o.value, 10)
		}
	}
}

// Check refuses what the mkfs of a type would, so that no claim binds to a disk that cannot be formatted.
func (f Format) Check(fsType string) error {
	block, xfs := cmp.Or(f.BlockSize, DefaultBlockSize), orDefault(fsType) == XFS
	leastPerInode := max(block, 4*cmp.Or(f.InodeSize, DefaultExtInodeSize))
	switch {
	case xfs && (f.BytesPerInode != 0 || f.ReservedPercent != 0):
		return fmt.Errorf("%s has neither bytesperinode nor reservedpercent, since it makes inodes as it needs them and reserves nothing for root; leave them out", XFS)
	case xfs && f.InodeSize != 0 && f.InodeSize < 512:
		return fmt.Errorf("inodesize is %d, and xfs needs 512 or more", f.InodeSize)
	case f.InodeSize > block/2:
		return fmt.Errorf("inodesize is %d, and can be at most half of the block size of %d", f.InodeSize, block)
	case f.BytesPerInode != 0 && f.BytesPerInode < leastPerInode:
		return fmt.Errorf("bytesperinode is %d; use %d or more, which is the block size or four times the inode size", f.BytesPerInode, leastPerInode)
	}
	return nil
}

// MinTunedBytes is the smallest disk that every Format fits on, with its journal.
const MinTunedBytes = 16 * mib

// CheckSize refuses a disk that a file system of this format cannot fill. ext has 32 bits for an
// inode's number, and ext3 for a block's too.
func (f Format) CheckSize(fsType string, bytes int64) error {
	most := int64(math.MaxInt64)
	if fsType = orDefault(fsType); fsType == Ext3 {
		most = cmp.Or(f.BlockSize, DefaultBlockSize) << 32
	}
	if fsType != XFS && f.BytesPerInode != 0 {
		most = min(most, f.BytesPerInode<<32)
	}
	if bytes >= most {
		return fmt.Errorf("%d GiB is too much for this %s file system, which must stay under %d GiB", bytes>>30, fsType, most>>30)
	}
	return nil
}
