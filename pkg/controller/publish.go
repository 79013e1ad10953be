package controller

import (
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

func (s *service) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	id, err := volumeID(req.GetVolumeId())
	switch {
	case err != nil:
		return nil, err
	case req.GetNodeId() == "":
		return nil, required("node_id")
	case req.GetVolumeCapability() == nil:
		return nil, required("volume_capability")
	}
	if fsType := req.GetVolumeCapability().GetMount().GetFsType(); filesystem.Check(fsType) != nil {
		return nil, status.Errorf(codes.InvalidArgument,
			"file system %q is not supported; %s with fsType ext4, ext3 or xfs if the disk holds one of those, or else with volumeMode: Block", fsType, filesystem.RemakeVolume)
	}
	if err := checkAccess(req.GetVolumeCapability()); err != nil {
		return nil, invalid(err)
	}
	mode, err := diskModeOf(req.GetVolumeContext())
	if err != nil {
		return nil, invalid(err)
	}

	uuid, err := s.attacher.Attach(ctx, id, strings.ToLower(req.GetNodeId()), mode)
	if err != nil {
		return nil, toStatus(err)
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"diskUUID": uuid}}, nil
}

func (s *service) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	id, err := volumeID(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if err := s.attacher.Detach(ctx, id, strings.ToLower(req.GetNodeId())); err != nil {
		return nil, toStatus(err)
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}
