package chaos

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// describe makes the calls that change nothing, and compares their answers with what the claim knows.
func (c *claim) describe(v *volume) {
	for _, query := range []struct {
		method string
		check  func(context.Context, csi.ControllerClient, *volume) error
	}{
		{"ControllerGetVolume", c.getVolume}, {"ValidateVolumeCapabilities", c.validate}, {"ListVolumes", c.listVolumes},
		{"ListSnapshots", c.listSnapshots}, {"GetSnapshot", c.getSnapshots}, {"GetCapacity", getCapacity},
		{"ControllerGetVolumeHealth", c.getHealth}, {"ControllerListVolumeHealth", c.listHealth},
	} {
		if query.method == "GetSnapshot" && len(v.snapshots) == 0 {
			continue
		}
		// Without Kubernetes to name the nodes, a list of all volumes asks each one's datastore who holds it.
		needsAll := func() bool {
			return (query.method == "ListVolumes" || query.method == "ControllerListVolumeHealth") && c.hang.silencesDatastore()
		}
		now := *v
		c.askUnless(needsAll, pick(c.dice, c.control.sidecars()...), query.method, v.String(), func(ctx context.Context, api csi.ControllerClient) error {
			return query.check(ctx, api, &now)
		})
	}
}

func (c *claim) getVolume(ctx context.Context, api csi.ControllerClient, v *volume) error {
	res, err := api.ControllerGetVolume(ctx, &csi.ControllerGetVolumeRequest{VolumeId: v.id})
	if err != nil {
		return err
	}
	elsewhere := func(id string) bool { return v.pod == nil || v.pod.vm.UUID != id }
	if res.GetVolume().GetCapacityBytes() != v.bytes || slices.ContainsFunc(res.GetStatus().GetPublishedNodeIds(), elsewhere) {
		c.fail("%s of %d bytes is described as %v", v, v.bytes, res)
	}
	return nil
}

func (c *claim) validate(ctx context.Context, api csi.ControllerClient, v *volume) error {
	res, err := api.ValidateVolumeCapabilities(ctx, &csi.ValidateVolumeCapabilitiesRequest{VolumeId: v.id, VolumeCapabilities: []*csi.VolumeCapability{v.capability()}})
	if err == nil && res.GetConfirmed() == nil {
		c.fail("the capability of %s is not confirmed: %s", v, res.GetMessage())
	}
	return err
}

func (c *claim) listVolumes(ctx context.Context, api csi.ControllerClient, _ *volume) error {
	last := ""
	for req := (&csi.ListVolumesRequest{MaxEntries: 3}); ; {
		res, err := api.ListVolumes(ctx, req)
		for _, e := range res.GetEntries() {
			id := e.GetVolume().GetVolumeId()
			if id <= last || slices.ContainsFunc(c.sites, func(s *site) bool { return id == s.othersVolume }) {
				c.fail("ListVolumes has %s twice, out of order or from another cluster", id)
			}
			last = id
		}
		if req.StartingToken = res.GetNextToken(); req.GetStartingToken() == "" {
			return err
		}
	}
}

func (c *claim) listSnapshots(ctx context.Context, api csi.ControllerClient, v *volume) error {
	res, err := api.ListSnapshots(ctx, &csi.ListSnapshotsRequest{SourceVolumeId: v.id})
	for _, s := range v.snapshots {
		if err == nil && !slices.ContainsFunc(res.GetEntries(), func(e *csi.ListSnapshotsResponse_Entry) bool { return e.GetSnapshot().GetSnapshotId() == s.id }) {
			c.fail("unknown is not gone: ListSnapshots omits %s", s.id)
		}
	}
	return err
}

func (c *claim) getSnapshots(ctx context.Context, api csi.ControllerClient, v *volume) error {
	res, err := api.GetSnapshot(ctx, &csi.GetSnapshotRequest{SnapshotId: v.snapshots[0].id})
	if err == nil && res.GetSnapshot().GetSizeBytes() != v.bytes {
		c.fail("a snapshot of %s of %d bytes is described as %v", v, v.bytes, res)
	}
	return err
}

func getCapacity(ctx context.Context, api csi.ControllerClient, _ *volume) error {
	_, err := api.GetCapacity(ctx, &csi.GetCapacityRequest{})
	return err
}

func (c *claim) getHealth(ctx context.Context, api csi.ControllerClient, v *volume) error {
	res, err := api.ControllerGetVolumeHealth(ctx, &csi.ControllerGetVolumeHealthRequest{VolumeId: v.id})
	c.checkNotReportedLost(v, res.GetVolumeHealth())
	return err
}

func (c *claim) listHealth(ctx context.Context, api csi.ControllerClient, v *volume) error {
	res, err := api.ControllerListVolumeHealth(ctx, &csi.ControllerListVolumeHealthRequest{})
	for _, health := range res.GetEntries() {
		c.checkNotReportedLost(v, health)
	}
	return err
}

func (c *claim) checkNotReportedLost(v *volume, health *csi.VolumeHealth) {
	deleting := false // as it may be by now, if a victim has taken the call over
	c.note(v.id, func(e *entry) { deleting = e.deleting })
	for _, entry := range health.GetHealthStatuses() {
		if !deleting && health.GetVolumeId() == v.id && entry.GetStatus() == csi.VolumeHealthErrorType_DATA_LOSS {
			c.fail("unknown is not gone: %s is reported lost: %v", v, entry)
		}
	}
}
