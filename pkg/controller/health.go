package controller

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

var healthTypes = map[vsphere.Ailment]csi.VolumeHealthErrorType{
	vsphere.DiskMissing:           csi.VolumeHealthErrorType_DATA_LOSS,
	vsphere.DatastoreInaccessible: csi.VolumeHealthErrorType_INACCESSIBLE,
	vsphere.DatastoreFull:         csi.VolumeHealthErrorType_DEGRADED,
}

func (s *service) ControllerGetVolumeHealth(ctx context.Context, req *csi.ControllerGetVolumeHealthRequest) (*csi.ControllerGetVolumeHealthResponse, error) {
	id, err := volumeID(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	disk, err := s.diskOf(ctx, id)
	if err != nil {
		return nil, err
	}
	health, err := s.describer.VolumeHealth(ctx, disk)
	if err != nil {
		return nil, toStatus(err)
	}
	health.VolumeID = id
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: toHealth(health)}, nil
}

func (s *service) ControllerListVolumeHealth(ctx context.Context, req *csi.ControllerListVolumeHealthRequest) (*csi.ControllerListVolumeHealthResponse, error) {
	if req.GetMaxEntries() < 0 {
		return nil, errNegativePage
	}
	var expected []string
	if s.Volumes != nil {
		expected = s.Volumes()
	}
	page, more, err := s.describer.ListAiling(ctx, expected, req.GetStartingToken(), int(req.GetMaxEntries()))
	if err != nil {
		return nil, listStatus(err)
	}
	res := &csi.ControllerListVolumeHealthResponse{}
	for _, health := range page {
		res.Entries = append(res.Entries, toHealth(health))
	}
	if more {
		res.NextToken = page[len(page)-1].VolumeID
	}
	return res, nil
}

func toHealth(h vsphere.Health) *csi.VolumeHealth {
	health := &csi.VolumeHealth{VolumeId: h.VolumeID}
	if h.Ailment != "" {
		health.HealthStatuses = []*csi.VolumeHealth_VolumeHealthEntry{{Status: healthTypes[h.Ailment], Reason: string(h.Ailment), Message: h.Message}}
	}
	return health
}
