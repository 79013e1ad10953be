package node

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/pkg/node/internal/mountopt"
)

func (s *Service) mountFileSystem(ctx context.Context, dev *device, path, fsType string, o mountopt.Options) error {
	return s.await(ctx, func() error {
		err := unix.Mount(dev.path(), path, fsType, o.Flags, o.Data(fsType))
		if o.ReadOnly() && (errors.Is(err, unix.EROFS) || errors.Is(err, unix.EPERM)) {
			// The kernel wanted to write to the disk first, which its read-only flag forbids.
			err = unix.Mount(dev.path(), path, fsType, o.Flags, o.WithoutRecovery().Data(fsType))
		}
		switch {
		case err == nil:
			return nil
		case errors.Is(err, unix.EBUSY):
			return notYet{status.Errorf(codes.FailedPrecondition, "cannot mount %s: another process has claimed it", dev.path())}
		case errors.Is(err, unix.EINVAL):
			if keys, certain := o.Suspects(fsType); certain {
				return status.Errorf(codes.InvalidArgument,
					"%s does not know the mount option %q, or not with that value; correct the PersistentVolume's mountOptions", fsType, keys[0])
			} else if len(keys) > 0 {
				return status.Errorf(codes.InvalidArgument,
					"the kernel refused to mount %s as %s with the options %q; check the PersistentVolume's mountOptions against the node's kernel log", dev.path(), fsType, keys)
			}
		}
		return status.Errorf(codes.Internal,
			"cannot mount %s as %s: %v; the node's kernel log has the cause. If it is damaged, snapshot the volume, then run fsck or xfs_repair",
			dev.path(), fsType, err)
	})
}

// perMountFlags are those that each bind mount has for itself, in the kernel's three spellings.
var perMountFlags = []struct {
	mount  uintptr
	statfs int64
	attr   uint64
}{
	{unix.MS_RDONLY, unix.ST_RDONLY, unix.MOUNT_ATTR_RDONLY},
	{unix.MS_NOSUID, unix.ST_NOSUID, unix.MOUNT_ATTR_NOSUID},
	{unix.MS_NODEV, unix.ST_NODEV, unix.MOUNT_ATTR_NODEV},
	{unix.MS_NOEXEC, unix.ST_NOEXEC, unix.MOUNT_ATTR_NOEXEC},
	{unix.MS_NOATIME, unix.ST_NOATIME, unix.MOUNT_ATTR_NOATIME},
	{unix.MS_NODIRATIME, unix.ST_NODIRATIME, unix.MOUNT_ATTR_NODIRATIME},
}

func perMount(all uintptr) (flags uintptr) {
	for _, flag := range perMountFlags {
		flags |= all & flag.mount
	}
	return flags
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
			// A process that waits on a frozen file system holds the mount, and cannot even be killed.
			if t, known := s.targets.get(path); known {
				thaw(path, t.number)
			}
			return notYet{status.Errorf(codes.FailedPrecondition, "%s is busy; stop the process that uses it (fuser -vm on the node)", path)}
		} else if err != nil {
			return fmt.Errorf("unmounting %s: %w", path, err)
		}
		return nil
	})
}
