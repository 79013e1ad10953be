package node

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/mount-utils"
	"k8s.io/utils/exec"
)

// NodeExpandVolume has the kernel see the disk's new size, and grows the file system to fill it.
func (s *Service) NodeExpandVolume(ctx context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	id := req.GetVolumeId()
	path, err := checkVolumePath(id, req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	required, limit := req.GetCapacityRange().GetRequiredBytes(), req.GetCapacityRange().GetLimitBytes()
	if required < 0 || limit < 0 || limit > 0 && limit < required {
		return nil, status.Errorf(codes.InvalidArgument, "capacity_range from %d to %d bytes is not a range", required, limit)
	}
	var size int64
	err = s.exclusively(ctx, id, path, func() (err error) {
		size, err = s.expand(ctx, path, req.GetStagingTargetPath(), required)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, nil
}

func (s *Service) expand(ctx context.Context, path, staging string, required int64) (size int64, err error) {
	m, err := s.examineAndProbe(path, false)
	switch {
	case err != nil:
		return 0, err
	case m == nil || m.condition == foreign:
		return 0, errNotMounted(path)
	case m.condition.dead():
		return 0, status.Error(codes.FailedPrecondition, m.trouble())
	}
	dev, err := openDevice(m.disk)
	if err != nil {
		return 0, err
	}
	defer dev.close()
	err = s.await(ctx, func() error {
		if size, err = dev.size(); err != nil || size >= required {
			return err
		}
		if err := dev.rescan(); err != nil {
			return err
		}
		return notYet{status.Errorf(codes.Unavailable,
			"%s still has %d of the %d bytes asked for; check that the disk has grown in vSphere", dev.path(), size, required)}
	})
	if err != nil || m.block {
		return size, err
	}
	if m.readOnly() && staging != "" {
		// The pod's mount is read-only, but the staging mount may not be.
		if staged, err := s.examine(staging); err == nil && staged != nil && staged.disk == m.disk {
			m = staged
		}
	}
	return size, growMounted(dev, m.path)
}

func hasRoomToGrow(dev *device, sb superblock) (bool, error) {
	size, err := dev.size()
	return size-sb.bytes >= mib, err
}

func growMounted(dev *device, path string) error {
	sb, err := readSuperblock(dev)
	if err != nil {
		return err
	}
	if room, err := hasRoomToGrow(dev, sb); err != nil || !room {
		return err
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return err
	}
	if fs.Flags&unix.ST_RDONLY != 0 {
		return status.Error(codes.FailedPrecondition, "its file system is mounted read-only, and grows when it is next mounted writable")
	}
	_, err = mount.NewResizeFs(exec.New()).Resize(dev.path(), path)
	if err != nil && fs.Type != unix.XFS_SUPER_MAGIC && !canGrowMountedExt() {
		return status.Errorf(codes.FailedPrecondition,
			"growing a mounted ext file system takes CAP_SYS_RESOURCE, which the node plugin lacks; restart the pod, and it grows before it is mounted: %v", err)
	}
	return err
}

func canGrowMountedExt() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

// tendUnmountedExt does what cannot wait for the mount: it checks a file system that the kernel has found damaged,
// and grows one that this process could not grow mounted. Growing it mounted is better, since that is journalled.
// A journal that is merely dirty is left to the kernel.
func tendUnmountedExt(dev *device) error {
	sb, err := readSuperblock(dev)
	if err != nil {
		return err
	}
	room, err := hasRoomToGrow(dev, sb)
	grow := room && !canGrowMountedExt()
	if err != nil || !grow && !sb.hasErrors {
		return err
	}
	// -p makes only the repairs that need no judgement. Exit code 1 says that it made some.
	if _, err := run("e2fsck", "-f", "-p", dev.path()); err != nil && exitCode(err) != 1 {
		return status.Errorf(codes.FailedPrecondition, "its file system is damaged; snapshot the volume, then run e2fsck on %s: %v", dev.path(), err)
	}
	if grow {
		_, err = run("resize2fs", dev.path())
	}
	return err
}
