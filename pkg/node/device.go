package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// device is an open disk whose identity was read after the open.
// While it is open, the kernel gives its name to no other disk, so tools can be pointed at its path.
type device struct {
	disk
	sysfs sysfs
	file  *os.File
	// superblock is the last that was read, and nil once a tool may have changed it.
	superblock *superblock
}

const refreshInterval = 2 * time.Second

// findDevice waits for the one disk with a UUID, and opens it.
func (s *Service) findDevice(ctx context.Context, uuid string) (dev *device, err error) {
	var refreshed time.Time
	err = s.await(ctx, func() error {
		disks, err := s.sysfs.disksWithUUID(uuid)
		switch {
		case err != nil:
			return err
		case len(disks) > 1:
			err = status.Errorf(codes.FailedPrecondition, "%s and %s both have UUID %s, so neither is used; detach the copy from this VM",
				disks[0].path(), disks[1].path(), uuid)
			if !s.deleteStaleTwins(disks) {
				return err
			}
		case len(disks) == 1:
			if dev, err = s.sysfs.openDevice(disks[0]); err == nil {
				return nil
			}
		default:
			err = status.Errorf(codes.NotFound,
				"no disk with UUID %s has appeared on this node; check that it is attached to VM %s, and that the VM has disk.EnableUUID=TRUE", uuid, s.nodeID)
		}
		if time.Since(refreshed) > refreshInterval {
			refreshed = time.Now()
			s.refreshDevices(uuid)
		}
		return notYet{err}
	})
	return dev, err
}

func (s sysfs) openDevice(d disk) (*device, error) {
	file, err := openNumbered(d.path(), d.number)
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "cannot open its disk: %v; the node plugin must be privileged, with the host's /dev", err)
	}
	dev := &device{disk: d, sysfs: s, file: file}
	// Only now can the name not pass to another disk.
	if now, _ := s.readDisk(d.dir, d.name); now != d {
		err = dev.errChanged()
	} else {
		err = dev.rescan()
	}
	if err != nil {
		dev.close()
		return nil, err
	}
	return dev, nil
}

// openNumbered opens a path for direct reads, provided that it is the block device with that number.
func openNumbered(path string, number uint64) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK || stat.Rdev != number {
		return nil, fmt.Errorf("%s is not block device %d:%d", path, unix.Major(number), unix.Minor(number))
	}
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
}

func (d *device) close() { _ = d.file.Close() }

// rescan has the kernel ask the disk for its size and identity again. After a hot-plug that the kernel missed,
// sysfs still describes the slot's previous disk.
func (d *device) rescan() error {
	readOnly, err := unix.IoctlGetUint32(int(d.file.Fd()), unix.BLKROGET)
	if err == nil {
		err = trigger(d.dir, "device/rescan", "1")
	}
	if err == nil && readOnly != 0 {
		// Before Linux 5.12, a rescan makes the device writable.
		err = d.setReadOnly(true)
	}
	if err != nil {
		return status.Errorf(codes.Unavailable, "cannot rescan %s: %v; the node plugin needs a writable /sys", d.path(), err)
	}
	now, _ := d.sysfs.readDisk(d.dir, d.name)
	if now.uuid != "" && shownIdentity(d.dir) == "" {
		// A rescan does not renew what the plugin remembers.
		now.uuid, _ = askIdentity(d.file)
	}
	// An empty slot leaves the identity as it was, and the size at zero.
	if size, _ := d.size(); now != d.disk || size == 0 {
		d.deleteIfReplacedBy(now.uuid)
		return d.errChanged()
	}
	return nil
}

func (d *device) errChanged() error {
	return status.Errorf(codes.Unavailable, "%s no longer answers as the disk with UUID %s; kubelet will retry", d.path(), d.uuid)
}

func (d *device) size() (int64, error) { return d.file.Seek(0, io.SeekEnd) }

// setReadOnly makes the kernel refuse every write to the device, whoever has it open.
func (d *device) setReadOnly(readOnly bool) error {
	flag := 0
	if readOnly {
		flag = 1
	}
	if err := unix.IoctlSetPointerInt(int(d.file.Fd()), unix.BLKROSET, flag); err != nil {
		return fmt.Errorf("setting the read-only flag of %s: %w", d.path(), err)
	}
	return nil
}

// read bypasses the page cache, which can hold what the disk no longer does. Offset and length are whole sectors.
func (d *device) read(offset int64, length int, use func([]byte)) error {
	// Direct reads need aligned memory.
	buffer, err := unix.Mmap(-1, 0, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(buffer) }()
	if _, err := d.file.ReadAt(buffer, offset); err != nil {
		return status.Errorf(codes.Unavailable, "cannot read %s at byte %d: %v; check the disk's datastore and the node's kernel log", d.path(), offset, err)
	}
	use(buffer)
	return nil
}

func (d *device) write(offset int64, content []byte) error {
	file, err := os.OpenFile(d.path(), os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, offset)
	return errors.Join(err, file.Close())
}

// checkHolders refuses a disk that device-mapper or md has claimed.
// A pod may stack devices on its own raw block volume, so there only multipath counts.
func (d disk) checkHolders(block bool) error {
	for _, h := range d.holders() {
		if h.multipath || !block {
			return status.Errorf(codes.FailedPrecondition,
				"%s is held by %s; if that is multipathd, blacklist vendor \"VMware\" in the node's /etc/multipath.conf and run multipath -F",
				d.path(), h.name)
		}
	}
	return nil
}

// checkFree asks the kernel whether a file system still has the disk, in any mount namespace or half unmounted.
func (d disk) checkFree() error {
	fd, err := unix.Open(d.path(), unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EBUSY) {
		return notYet{status.Errorf(codes.FailedPrecondition,
			"%s is still in use, by a mount or by an unmount that is flushing; if this lasts, stop the pods that have it (grep -l %s /proc/*/mountinfo)",
			d.path(), d.path())}
	} else if err != nil {
		return notYet{status.Errorf(codes.Unavailable, "cannot tell whether %s is in use: %v", d.path(), err)}
	}
	err = unix.Close(fd)
	// A child forked meanwhile for another volume shares our claim until it execs.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return err
}
