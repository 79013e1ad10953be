package node

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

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
// Samples are enough for a disk that began blank, and has been offered only as a file system. Any other is read in full.
func (s *Service) findData(dev *device, v volume, size int64) (string, error) {
	for _, e := range telltaleExtents(size) {
		if data, err := dataIn(dev, e); data != "" || err != nil {
			return data, err
		}
	}
	if filesystem.MadeBlank(v.id, v.context) {
		return "", nil
	}
	klog.InfoS("Reading a disk of unknown origin in full before it is formatted", "volume", v.id, "bytes", size)
	read := &fullRead{size: size}
	s.fullReads.set(v.id, read)
	defer s.fullReads.set(v.id, nil)
	const step = 4 * mib
	for offset := int64(0); offset < size; offset = read.done.Add(step) {
		if read.stopped.Load() {
			return "", status.Error(codes.Aborted, "it was unstaged while its disk was being read")
		}
		if data, err := dataIn(dev, extent{offset, min(step, size-offset)}); data != "" || err != nil {
			return data, err
		}
	}
	// That may have taken hours, in which another disk can have taken the slot.
	return "", dev.rescan()
}

func dataIn(dev *device, e extent) (data string, err error) {
	err = dev.read(e.offset, int(e.length), func(b []byte) {
		// Counting is many times faster than trimming.
		if bytes.Count(b, []byte{0}) < len(b) {
			data = fmt.Sprintf("data at byte %d", e.offset+e.length-int64(len(bytes.TrimLeft(b, "\x00"))))
		}
	})
	return data, err
}

// fullReads are the reads of whole disks that are under way. One can outlast many calls, and holds its volume's lock.
type fullReads struct {
	mu       sync.Mutex
	byVolume map[string]*fullRead
}

type fullRead struct {
	size    int64
	done    atomic.Int64
	stopped atomic.Bool
}

func (f *fullReads) set(volumeID string, read *fullRead) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if read == nil {
		delete(f.byVolume, volumeID)
	} else {
		f.byVolume[volumeID] = read
	}
}

func (f *fullReads) stop(volumeID string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if read := f.byVolume[volumeID]; read != nil {
		read.stopped.Store(true)
	}
}

// progress is "" for a volume that is not being read.
func (f *fullReads) progress(volumeID string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	read := f.byVolume[volumeID]
	if read == nil {
		return ""
	}
	return fmt.Sprintf("its disk is being read in full before it is formatted, and %d of %d MiB are blank so far; "+
		"a PersistentVolume whose volumeAttributes have %s: %s is spared that", read.done.Load()/mib, read.size/mib, filesystem.BlankKey, volumeID)
}
