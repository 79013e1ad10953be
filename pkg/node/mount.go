package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (s *Service) mountFileSystem(ctx context.Context, dev *device, path, fsType string, o mountOptions) error {
	return s.await(ctx, func() error {
		err := unix.Mount(dev.path(), path, fsType, o.flags, o.kernelData(fsType, kernelHasSELinux()))
		switch {
		case err == nil:
			return nil
		case errors.Is(err, unix.EBUSY):
			return notYet{status.Errorf(codes.FailedPrecondition, "cannot mount %s: another process has claimed it", dev.path())}
		case errors.Is(err, unix.EINVAL) && len(o.data) > 0:
			return status.Errorf(codes.InvalidArgument,
				"the kernel refused to mount %s as %s; check the volume's mountOptions against the node's kernel log", dev.path(), fsType)
		}
		return status.Errorf(codes.Internal,
			"cannot mount %s as %s: %v; the node's kernel log has the cause. If it is damaged, snapshot the volume, then run fsck or xfs_repair",
			dev.path(), fsType, err)
	})
}

// bind mounts source at target with more flags. The mount appears with its flags already set,
// because a later remount does not propagate to kubelet's namespace, and a crash could come before it.
func bind(source, target string, flags uintptr) error {
	attr := unix.MountAttr{}
	for _, flag := range perMountFlags {
		if flags&flag.mount != 0 {
			attr.Attr_set |= flag.attr
		}
	}
	if flags&unix.MS_NOATIME != 0 {
		attr.Attr_clr = unix.MOUNT_ATTR__ATIME
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer func() { _ = unix.Close(tree) }()
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr)
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	} else if errors.Is(err, unix.ENOSYS) {
		err = bindAndRemount(source, target, flags)
	}
	if err != nil {
		return fmt.Errorf("binding %s to %s: %w", source, target, err)
	}
	return nil
}

// bindAndRemount is bind for kernels before 5.12.
func bindAndRemount(source, target string, flags uintptr) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil || flags == 0 {
		return err
	}
	if err := unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|flags, ""); err != nil {
		return errors.Join(err, unix.Unmount(target, unix.UMOUNT_NOFOLLOW))
	}
	return nil
}

// unmount takes off the top mount at a path. It is never lazy, since success must mean done.
func (s *Service) unmount(ctx context.Context, path string) error {
	return s.await(ctx, func() error {
		err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
		if errors.Is(err, unix.EBUSY) {
			return notYet{status.Errorf(codes.FailedPrecondition, "%s is busy; stop the process that uses it (fuser -vm on the node)", path)}
		} else if err != nil {
			return fmt.Errorf("unmounting %s: %w", path, err)
		}
		return nil
	})
}

// makeMountPoint makes a directory, or an empty file for a block device. It follows no link at the path.
func makeMountPoint(path string, block bool) error {
	err := os.MkdirAll(filepath.Dir(path), 0o750)
	if err == nil && block {
		err = unix.Mknod(path, unix.S_IFREG|0o640, 0)
	} else if err == nil {
		err = os.Mkdir(path, 0o750)
	}
	if errors.Is(err, fs.ErrExist) {
		if info, err := os.Lstat(path); err == nil && (block && info.Mode().IsRegular() || !block && info.IsDir()) {
			return nil
		}
		return status.Errorf(codes.FailedPrecondition, "%s exists and is the wrong kind of file to mount it on; remove that", path)
	} else if err != nil {
		return fmt.Errorf("making %s: %w", path, err)
	}
	return nil
}

// removeMountPoint also detaches the copies of the mount that other namespaces took without propagation.
// It deletes no data: whatever is there was written while nothing was mounted.
func removeMountPoint(path string) error {
	info, err := os.Lstat(path)
	if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		err = unix.ENOTEMPTY
	} else if err == nil {
		err = os.Remove(path)
	}
	switch {
	case err == nil || missing(err):
		return nil
	case errors.Is(err, unix.ENOTEMPTY):
		return status.Errorf(codes.FailedPrecondition, "%s holds data on the node's own disk, which is not the volume's; move it away", path)
	}
	return err
}

func missing(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// mountAt gives the ID of the mount whose root is path, or 0. It reads no mount table, whose cost grows with the node's pods,
// and calls into no file system, which may be dead or hung.
func mountAt(path string) (int, error) {
	id, err := mountID(path, unix.O_NOFOLLOW)
	if missing(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	parent, err := mountID(filepath.Dir(path), 0)
	if err != nil || id == parent {
		return 0, err
	}
	return id, nil
}

func mountID(path string, flags int) (id int, err error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", fd))
	if err != nil {
		return 0, fmt.Errorf("finding the mount of %s: %v", path, err) //nolint:errorlint // A missing /proc must not pass for a missing path.
	}
	_, field, _ := strings.Cut(string(info), "mnt_id:")
	if _, err := fmt.Sscan(field, &id); err != nil {
		return 0, fmt.Errorf("finding the mount of %s: %w", path, err)
	}
	return id, nil
}
