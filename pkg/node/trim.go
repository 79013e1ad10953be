package node

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// trimRange is how much of a file system one call trims. An unstage waits for no more than that.
	trimRange = 256 * mib
	// trimPatience is how long one call may keep the other volumes from their turns.
	trimPatience = 5 * time.Minute
)

// trimSchedule says when each staged file system is next trimmed.
type trimSchedule struct {
	period time.Duration // zero keeps the schedule empty

	mu     sync.Mutex
	byPath map[string]*trimTurn
}

type trimTurn struct {
	path   string
	number uint64
	due    time.Time
}

// add gives a mount a random moment of the first period, so that nodes which start together do not trim together,
// and a volume that never stays for a whole period still has its turns.
func (t *trimSchedule) add(path string, number uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.byPath[path]; t.period > 0 && (old == nil || old.number != number) {
		t.byPath[path] = &trimTurn{path: path, number: number, due: time.Now().Add(rand.N(t.period))}
	}
}

func (t *trimSchedule) remove(path string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byPath, path)
}

func (t *trimSchedule) has(turn *trimTurn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byPath[turn.path] == turn
}

// takeDue returns the turns that have come, and gives each its next: a period later, give or take a tenth.
func (t *trimSchedule) takeDue(now time.Time) (due []*trimTurn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, turn := range t.byPath {
		if !turn.due.After(now) {
			turn.due = now.Add(t.period - t.period/10 + rand.N(t.period/5+1))
			due = append(due, turn)
		}
	}
	return due
}

// Run trims the staged file systems, one at a time, until the context ends. Without a TrimPeriod it returns at once.
func (s *Service) Run(ctx context.Context) {
	if s.trims.period == 0 {
		return
	}
	ticker := time.NewTicker(min(max(s.trims.period/20, time.Millisecond), time.Minute))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, turn := range s.trims.takeDue(time.Now()) {
			if err := s.trim(ctx, turn); ctx.Err() == nil {
				s.upkeep.report(trimming, turn.path, err)
			}
		}
	}
}

// planTrim follows a stage. Nothing else tells a restarted plugin of a class that has opted out, so it leaves a note.
func (s *Service) planTrim(v volume, path string, number uint64) {
	if v.trim {
		s.trims.add(path, number)
	} else {
		s.upkeep.report(noting, path, s.untrimmed.write(path, "trim=false"))
	}
}

// resumeTrims finds the mounts that an earlier process staged. Kubelet stages under a directory with the driver's name.
func (s *Service) resumeTrims(driverName string) {
	for path, t := range s.targets.matching(func(t target) bool { return t.staged }) {
		if filepath.Base(filepath.Dir(filepath.Dir(path))) != driverName {
			continue
		}
		if note, err := s.untrimmed.read(path); note == "" && err == nil {
			s.trims.add(path, t.number)
		}
	}
}

// trim takes no lock, and holds the mount only during each range. It ends early once the mount leaves the schedule.
func (s *Service) trim(ctx context.Context, turn *trimTurn) error {
	for start, length := uint64(0), uint64(trimRange); s.trims.has(turn) && ctx.Err() == nil; {
		r := fstrimRange{start: start, length: length}
		trimmed, err := within(ctx, s, trimPatience, "trim "+turn.path, func() (uint64, error) {
			d, ok := s.sysfs.diskByNumber(turn.number)
			if !ok {
				return 0, errNothingToTrim
			}
			if replaced, _ := s.sysfs.deleteIfReplaced(d); replaced {
				return 0, errNothingToTrim
			}
			return r.trim(turn.path, turn.number)
		})
		if errors.Is(err, errNothingToTrim) {
			return nil
		} else if err != nil {
			return err
		}
		s.upkeep.trimmed.Add(float64(trimmed))
		// On older kernels XFS discards all of each free extent that a range touches. Short ranges would repeat a long one many times.
		start, length = start+length, max(length, trimmed)
	}
	return nil
}

var errNothingToTrim = errors.New("nothing to trim")

// fstrimRange is the kernel's fstrim_range.
type fstrimRange struct{ start, length, shortestExtent uint64 }

func (r fstrimRange) trim(path string, number uint64) (trimmed uint64, _ error) {
	fd, err := openMountOf(path, number)
	if err != nil {
		return 0, errNothingToTrim // it is unmounted or dead, and the health check tells of that
	}
	defer func() { _ = unix.Close(fd) }()
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil || fs.Flags&unix.ST_RDONLY != 0 {
		return 0, errNothingToTrim
	}
	const fiTrim = 0xc0185879
	//nolint:gosec // x/sys has no wrapper for this request.
	switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), fiTrim, uintptr(unsafe.Pointer(&r))); errno {
	case 0:
		return r.length, nil
	case unix.EOPNOTSUPP, unix.EINVAL: // a thick disk, or a range past the end
		return 0, errNothingToTrim
	default:
		return 0, fmt.Errorf("trimming from byte %d: %w", r.start, errno)
	}
}
