package controller

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (s *service) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	switch {
	case req.GetName() == "":
		return nil, required("name")
	case len(req.GetVolumeCapabilities()) == 0:
		return nil, required("volume_capabilities")
	case req.GetVolumeContentSource() != nil || len(req.GetMutableParameters()) > 0:
		return nil, status.Error(codes.InvalidArgument, "content sources and mutable parameters are not supported")
	}
	if err := checkAccess(req.GetVolumeCapabilities()...); err != nil {
		return nil, invalid(err)
	}
	p, err := parseParameters(req.GetParameters())
	if err != nil {
		return nil, invalid(err)
	}
	spec, size := p.VolumeSpec, req.GetCapacityRange()
	spec.Name, spec.MinBytes, spec.MaxBytes = req.GetName(), size.GetRequiredBytes(), size.GetLimitBytes()
	if spec.Bytes, err = sizeFor(size, req.GetVolumeCapabilities()...); err != nil {
		return nil, err
	}

	volume, err := s.vc.CreateVolume(ctx, spec)
	if err != nil {
		return nil, toStatus(err)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId: volume.ID, CapacityBytes: volume.Bytes, VolumeContext: map[string]string{diskModeKey: string(p.mode)},
	}}, nil
}

func (s *service) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id, err := volumeID(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if err := s.vc.DeleteVolume(ctx, id); err != nil {
		return nil, toStatus(err)
	}
	return &csi.DeleteVolumeResponse{}, nil
}
