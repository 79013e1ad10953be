package node

import (
	"context"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

// NodeStageVolume mounts the volume's file system, making one on a blank disk, and grows it to fill the disk.
// For a raw block volume it only checks that the disk is there.
func (s *Service) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	path, err := checkPath(req.GetVolumeId(), "staging_target_path", req.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	v, err := parseVolume(req.GetVolumeId(), req.GetVolumeCapability(), req.GetPublishContext())
	if err != nil {
		return nil, volumeError(v.id, err)
	}
	if err := s.exclusively(ctx, v.id, path, func() error { return s.stage(ctx, v, path) }); err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

func (s *Service) stage(ctx context.Context, v volume, path string) error {
	// The disk comes first, because its rescan can change what is known of an existing mount.
	dev, err := s.findDevice(ctx, v.diskUUID)
	if err != nil {
		return err
	}
	defer dev.close()
	m, err := s.examineAndProbe(path, v.readOnly())
	switch {
	case err != nil:
		return err
	case m == nil:
	case !m.belongsTo(v):
		return errOtherMount(path)
	case m.condition.dead():
		if err := s.dropDeadMount(ctx, v, m); err != nil {
			return err
		}
		m = nil
	case !m.hasFileSystemOf(v) || m.flags != v.options.perMount():
		return errOtherOptions(path)
	}

	if v.block {
		if err := dev.checkHolders(true); err != nil {
			return err
		}
		return makeMountPoint(path, false)
	}
	if m == nil {
		if err := s.mountDisk(ctx, v, dev, path, formatIfBlank); err != nil {
			return err
		}
	}
	if v.readOnly() {
		return nil
	}
	// A restored or cloned disk can be larger than its file system, and kubelet asks for no growth then.
	return growMounted(dev, path)
}

func errOtherMount(path string) error {
	return status.Errorf(codes.AlreadyExists, "something else is mounted at %s; unmount it", path)
}

func errOtherOptions(path string) error {
	return status.Errorf(codes.AlreadyExists,
		"it is already mounted at %s with other options; stop every pod that uses it on this node for the new ones to apply", path)
}

// mountDisk mounts a disk that nothing else has. prepare gives the type of the file system on it.
func (s *Service) mountDisk(ctx context.Context, v volume, dev *device, path string, prepare func(*device, volume) (string, error)) error {
	if err := dev.checkHolders(false); err != nil {
		return err
	}
	// Mounting a disk that is mounted elsewhere would share that file system, even a failed one.
	if err := s.await(ctx, dev.checkFree); err != nil {
		return err
	}
	// ext4 writes to a disk under a read-only mount too, to clean up orphans, unless the device forbids it.
	if err := dev.setReadOnly(v.readOnly()); err != nil {
		return err
	}
	if err := makeMountPoint(path, false); err != nil {
		return err
	}
	fsType, err := prepare(dev, v)
	if err != nil {
		return err
	}
	if fsType != xfs && !v.readOnly() {
		if err := tendUnmountedExt(dev); err != nil {
			return err
		}
	}
	if err := s.mountFileSystem(ctx, dev, path, fsType, v.options); err != nil {
		return err
	}
	return removeNote(path)
}

func (s *Service) dropDeadMount(ctx context.Context, v volume, m *mounted) error {
	klog.InfoS("Replacing a dead mount", "volume", v.id, "path", m.path, "condition", m.condition)
	if err := writeNote(m.path, v.diskUUID); err != nil {
		return err
	}
	return s.clearPath(ctx, m.path)
}

// NodeUnstageVolume succeeds once the kernel has let go of the disk, and leaves no directory behind.
func (s *Service) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	path, err := checkPath(req.GetVolumeId(), "staging_target_path", req.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	if err := s.exclusively(ctx, req.GetVolumeId(), path, func() error { return s.unstage(ctx, path) }); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, nil
}

func (s *Service) unstage(ctx context.Context, path string) error {
	m, err := s.examine(path)
	if err != nil {
		return err
	}
	if m != nil && m.disk.uuid != "" {
		if err := writeNote(path, m.disk.uuid); err != nil {
			return err
		}
	}
	if err := s.clearPath(ctx, path); err != nil {
		return err
	}
	uuid, err := readNote(path)
	if err != nil {
		return err
	}
	if uuid != "" {
		if err := s.await(ctx, func() error { return s.checkReleased(uuid) }); err != nil {
			return err
		}
	}
	return removeNote(path)
}

func (s *Service) checkReleased(uuid string) error {
	disks, err := s.sysfs.disksWithUUID(uuid)
	for _, d := range disks {
		// A holder can claim a disk only after the file system has let go, as multipathd is quick to do.
		if err == nil && len(d.holders()) == 0 {
			err = d.checkFree()
		}
	}
	return err
}

// clearPath unmounts everything at a path, and removes it.
func (s *Service) clearPath(ctx context.Context, path string) error {
	for {
		id, err := mountAt(path)
		if err != nil {
			return err
		}
		if id == 0 {
			s.targets.remove(path)
			return removeMountPoint(path)
		}
		if err := s.unmount(ctx, path); err != nil {
			return err
		}
	}
}

// A mount leaves the mount table before it has flushed, and an unstage request does not name the disk.
// So a note beside the staging directory names it, from before the unmount until the kernel lets go or it is mounted again.
func notePath(staging string) string { return staging + ".unmounting" }

func writeNote(staging, uuid string) error {
	return os.WriteFile(notePath(staging), []byte(uuid), 0o600)
}

func readNote(staging string) (string, error) {
	uuid, err := os.ReadFile(notePath(staging))
	if missing(err) {
		return "", nil
	}
	return string(uuid), err
}

func removeNote(staging string) error {
	if err := os.Remove(notePath(staging)); !missing(err) {
		return err
	}
	return nil
}
