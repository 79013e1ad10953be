package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

// condition is the state of a mount. The values of the dead ones are the reasons in a health report.
type condition string

const (
	working        condition = "Working"
	foreign        condition = "Foreign" // not of any virtual disk
	diskGone       condition = "DiskMissing"
	shutDown       condition = "FileSystemShutDown"
	forcedReadOnly condition = "FileSystemReadOnly"
)

func (c condition) dead() bool { return c != working && c != foreign }

// mounted is what the kernel has at a mount point.
type mounted struct {
	path      string
	id        int
	condition condition
	disk      disk   // zero when foreign or diskGone
	number    uint64 // of the device, also once it is gone
	block     bool
	xfs       bool
	flags     uintptr // of perMountFlags
	usage     unix.Statfs_t
}

// examine returns nil when nothing is mounted at path. Only for a mount in trouble does it read the mount table.
func (s *Service) examine(path string) (*mounted, error) {
	id, err := mountAt(path)
	if id == 0 {
		return nil, err
	}
	m := &mounted{path: path, id: id, condition: working}
	var stat unix.Stat_t
	if errors.Join(unix.Stat(path, &stat), unix.Statfs(path, &m.usage)) != nil {
		// XFS fails even stat once it has shut down.
		entry, err := m.tableEntry()
		if err != nil {
			return nil, err
		}
		m.condition, stat.Dev = shutDown, unix.Mkdev(uint32(entry.Major), uint32(entry.Minor))
	}
	m.block = stat.Mode&unix.S_IFMT == unix.S_IFBLK
	m.xfs = m.usage.Type == unix.XFS_SUPER_MAGIC
	for _, flag := range perMountFlags {
		if m.usage.Flags&flag.statfs != 0 {
			m.flags |= flag.mount
		}
	}

	m.number = stat.Dev
	if m.block {
		m.number = stat.Rdev
		if stat.Nlink == 0 {
			// The node was deleted with its disk, and the number may be another disk's by now.
			m.condition = diskGone
			return m, nil
		}
	}
	var ok bool
	if m.disk, ok = s.sysfs.diskByNumber(m.number); !ok {
		m.condition, err = m.foreignOrGone(s.sysfs, m.number)
	}
	return m, err
}

// foreignOrGone needs both sysfs and the device itself to say gone, because a mount that is called dead gets replaced.
func (m *mounted) foreignOrGone(sys sysfs, number uint64) (condition, error) {
	if sys.hasLiveDevice(number) {
		return foreign, nil
	}
	source := m.path
	if !m.block {
		entry, err := m.tableEntry()
		if err != nil || !filesystem.Supported(entry.FSType) {
			return foreign, err
		}
		source = entry.Source
	}
	file, err := openNumbered(source, number)
	if errors.Is(err, fs.ErrPermission) {
		return foreign, nil
	} else if err != nil {
		return diskGone, nil
	}
	defer func() { _ = file.Close() }()
	if size, err := file.Seek(0, io.SeekEnd); err != nil || size == 0 {
		return diskGone, nil
	}
	return foreign, nil
}

// probe finds a file system that has failed on a disk that is still there. It gives up on one that stays frozen,
// so that its caller does not keep the volume's lock from the unpublish that would thaw it.
// Telling a read-only mount from a failed one takes the mount table, so a caller that expects read-only says so.
func (s *Service) probe(ctx context.Context, m *mounted, expectReadOnly bool) error {
	if m.condition != working || m.block {
		return nil
	}
	seen := *m
	_, answer := inTime(ctx, s, fmt.Sprintf("probe %s, mount %d", m.path, m.id), func() (int, error) { return 0, s.poke(seen) })
	if _, fromKernel := errors.AsType[unix.Errno](answer); answer != nil && !fromKernel {
		return answer
	}
	switch {
	case errors.Is(answer, unix.ENODEV):
		m.condition, m.disk = diskGone, disk{}
	case errors.Is(answer, unix.EIO):
		m.condition = shutDown
	case errors.Is(answer, unix.EROFS):
		m.condition = forcedReadOnly
	case m.readOnly() && !expectReadOnly:
		entry, err := m.tableEntry()
		if err != nil {
			return err
		}
		if slices.Contains(strings.Split(entry.Options, ","), "rw") {
			m.condition = forcedReadOnly
		}
	}
	return nil
}

// poke gives the error with which a file system would answer a pod, or ENODEV if another disk has taken the slot of its own.
func (s *Service) poke(m mounted) error {
	if replaced, _ := s.sysfs.deleteIfReplaced(m.disk); replaced {
		return unix.ENODEV
	}
	// On newer kernels a failed ext4 still shows as writable. Removing an attribute that does not exist
	// starts a transaction, and so gets the error, but changes nothing.
	const absent = "trusted.vmdk-csi.probe"
	if m.readOnly() {
		_, err := unix.Getxattr(m.path, absent, nil)
		return err
	}
	// While it waits on a freeze, the call keeps its mount busy. That had better not be a pod's.
	if t, known := s.targets.get(m.path); known && !t.staged {
		for staging := range s.targets.matching(func(t target) bool { return t.staged && t.number == m.number }) {
			if fd, err := openMountOf(staging, m.number); err == nil {
				defer func() { _ = unix.Close(fd) }()
				return unix.Fremovexattr(fd, absent)
			}
		}
	}
	return unix.Removexattr(m.path, absent)
}

// examineAndProbe is examine for the callers that would hand the mount out.
func (s *Service) examineAndProbe(ctx context.Context, path string, expectReadOnly bool) (*mounted, error) {
	m, err := s.examine(path)
	if m == nil || err != nil {
		return nil, err
	}
	return m, s.probe(ctx, m, expectReadOnly)
}

// hasFlags overlooks access times. Format version 1 ranked their options otherwise, and its mounts may still stand.
func (m *mounted) hasFlags(flags uintptr) bool { return (m.flags^flags)&^unix.MS_NOATIME == 0 }

func (m *mounted) readOnly() bool { return m.flags&unix.MS_RDONLY != 0 }

// belongsTo is also true of a mount whose disk is gone: it sits at the volume's path, and serves nobody.
func (m *mounted) belongsTo(v volume) bool {
	return m.condition == diskGone || m.disk.uuid == v.diskUUID && m.block == v.block
}

func (m *mounted) hasFileSystemOf(v volume) bool { return v.fsType == "" || m.xfs == (v.fsType == xfs) }

func (m *mounted) tableEntry() (*mountinfo.Info, error) {
	entries, err := mountinfo.GetMounts(func(entry *mountinfo.Info) (skip, stop bool) {
		return entry.ID != m.id, entry.ID == m.id
	})
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s was unmounted during the call", m.path)
	}
	return entries[0], nil
}
