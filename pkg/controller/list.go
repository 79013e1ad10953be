package controller

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// ListVolumes lists a disk under its ID, and again under each path that Kubernetes knows it by, since csi-attacher
// compares handles. A page's token is its last ID, so volumes that come and go shift no later page.
func (s *service) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	limit, from := int(req.GetMaxEntries()), parseListToken(req.GetStartingToken())
	if limit < 0 {
		return nil, errNegativePage
	}
	s.Paths.NoteList()
	volumes, more, err := s.describer.ListVolumes(ctx, from.after, limit)
	if err != nil {
		return nil, listStatus(err)
	}
	res, paths, after := &csi.ListVolumesResponse{}, s.Paths.PathsByDisk(), from.after
	for _, volume := range volumes {
		for i, name := range append([]string{volume.ID}, paths[volume.ID]...) {
			if volume.ID < from.disk || (volume.ID == from.disk && i < from.listed) {
				continue
			}
			if limit > 0 && len(res.GetEntries()) == limit {
				res.NextToken = listToken{after, volume.ID, i}.String()
				return res, nil
			}
			res.Entries = append(res.Entries, &csi.ListVolumesResponse_Entry{
				Volume: &csi.Volume{VolumeId: name, CapacityBytes: volume.Bytes},
				Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: volume.Nodes},
			})
		}
		after = volume.ID
	}
	if more {
		res.NextToken = after
	}
	return res, nil
}

// listToken says where a list goes on: after a disk and, if a page ended among the next disk's names, within that.
type listToken struct {
	after, disk string
	listed      int // of that disk's names
}

var splitTokenPattern = regexp.MustCompile(`^([^/]*)/([0-9a-f-]{36})/(\d{1,6})$`)

// parseListToken leaves the check of an ID to pkg/vsphere.
func parseListToken(text string) listToken {
	parts := splitTokenPattern.FindStringSubmatch(text)
	if parts == nil {
		return listToken{after: text}
	}
	listed, _ := strconv.Atoi(parts[3]) // the pattern has checked it
	return listToken{parts[1], parts[2], listed}
}

func (t listToken) String() string {
	if t.listed == 0 {
		return t.after
	}
	return fmt.Sprintf("%s/%s/%d", t.after, t.disk, t.listed)
}
