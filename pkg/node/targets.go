package node

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// targets remembers where each disk may be published, so that no publish reads the mount table.
// An entry is only a hint: its users ask the kernel what is at the path now.
type targets struct {
	mu     sync.Mutex
	byPath map[string]target
}

type target struct {
	number   uint64
	volumeID string // unknown for a mount older than this process
}

func loadTargets() (*targets, error) {
	entries, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	t := &targets{byPath: map[string]target{}}
	for _, entry := range entries {
		var stat unix.Stat_t
		if supported(entry.FSType) {
			t.byPath[entry.Mountpoint] = target{number: unix.Mkdev(uint32(entry.Major), uint32(entry.Minor))}
		} else if (entry.FSType == "devtmpfs" || entry.FSType == "tmpfs") && entry.Root != "/" &&
			unix.Stat(entry.Mountpoint, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
			t.byPath[entry.Mountpoint] = target{number: stat.Rdev}
		}
	}
	return t, nil
}

func (t *targets) add(path string, entry target) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byPath[path] = entry
}

func (t *targets) remove(path string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byPath, path)
}

func (t *targets) paths(match func(target) bool) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var paths []string
	for path, entry := range t.byPath {
		if match(entry) {
			paths = append(paths, path)
		}
	}
	return paths
}

// publishedMounts lists the mounts of a disk, apart from its staging mount.
func (s *Service) publishedMounts(d disk, staging string) ([]*mounted, error) {
	var mounts []*mounted
	for _, path := range s.targets.paths(func(t target) bool { return t.number == d.number }) {
		if samePlace(path, staging) {
			continue
		}
		m, err := s.examine(path)
		if err != nil {
			return nil, err
		}
		if m != nil && m.disk.uuid == d.uuid {
			mounts = append(mounts, m)
		}
	}
	return mounts, nil
}

// samePlace sees through a kubelet directory that is reached by a link, or mounted twice.
func samePlace(a, b string) bool {
	if filepath.Base(a) != filepath.Base(b) {
		return false
	}
	parentA, errA := os.Stat(filepath.Dir(a))
	parentB, errB := os.Stat(filepath.Dir(b))
	return errA == nil && errB == nil && os.SameFile(parentA, parentB)
}
