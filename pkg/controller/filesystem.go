package controller

import (
	"cmp"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
)

// The controller cannot look into a disk. The checks in this file refuse, from what the request and the
// PersistentVolumes say, what the node plugin could only find out once the claim is bound or the disk has grown.

// recorded returns what a volume's PersistentVolume says, which is nothing if it has none.
func (s *service) recorded(volumeID string) corev1.CSIPersistentVolumeSource {
	if s.PersistentVolume != nil {
		if source := s.PersistentVolume(volumeID); source != nil {
			return *source
		}
	}
	return corev1.CSIPersistentVolumeSource{}
}

// checkNewFileSystem returns nil if the volume that a create asks for could be mounted in each of these ways.
func (s *service) checkNewFileSystem(p parameters, uses []*csi.VolumeCapability) error {
	source := cmp.Or(p.FromVolume, handle.VolumeOfSnapshot(p.FromSnapshot))
	for _, use := range uses {
		if use.GetMount() == nil {
			continue
		}
		fsType, format := use.GetMount().GetFsType(), p.format
		if err := format.Check(fsType); err != nil {
			return invalid(err)
		}
		if source != "" {
			original := s.recorded(source)
			if holds := strings.ToLower(original.FSType); filesystem.Supported(holds) && !filesystem.Serves(holds, fsType) {
				return status.Errorf(codes.InvalidArgument,
					"the source holds %s, and so would its copy, but the StorageClass asks for %s; make the claim anew in a class with csi.storage.k8s.io/fstype: %[1]s", holds, fsType)
			}
			fsType, format = cmp.Or(original.FSType, fsType), madeWith(original)
		} else if format != (filesystem.Format{}) && p.Bytes < filesystem.MinTunedBytes {
			return status.Errorf(codes.OutOfRange, "a class with format options makes no volume under %d MiB; ask for more", filesystem.MinTunedBytes/mib)
		}
		if err := format.CheckSize(fsType, p.Bytes); err != nil {
			return status.Errorf(codes.OutOfRange, "%v; ask for less, or use xfs or an ext4 with the default options", err)
		}
	}
	return nil
}

// checkGrowth refuses a size that the volume's file system cannot reach, since a disk never shrinks again.
func (s *service) checkGrowth(volumeID string, use *csi.VolumeCapability, bytes int64) error {
	if use.GetBlock() != nil {
		return nil
	}
	pv := s.recorded(volumeID)
	if err := madeWith(pv).CheckSize(cmp.Or(use.GetMount().GetFsType(), pv.FSType), bytes); err != nil {
		return status.Errorf(codes.OutOfRange, "%v; ask for less, or copy the files to a new volume", err)
	}
	return nil
}

// madeWith gives the options that a volume was formatted with, where they are known. Those of a copy are its source's, whatever its class says.
func madeWith(pv corev1.CSIPersistentVolumeSource) (format filesystem.Format) {
	if filesystem.MadeBlank(pv.VolumeHandle, pv.VolumeAttributes) {
		format, _ = filesystem.FormatOf(pv.VolumeAttributes)
	}
	return format
}
