package controller

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// nodeZones has each node's segments, by node ID. It is nil in a cluster without zones.
type nodeZones map[string]map[string]string

func (s *service) zones() nodeZones {
	if s.Zones == nil {
		return nil
	}
	return s.Zones()
}

// allowedZones leaves out the nodes that the claim's StorageClass forbids. The request does not show them:
// csi-provisioner names only the first pod's zone, whether the class allows one zone or all.
func (s *service) allowedZones(ctx context.Context, p parameters, r *csi.TopologyRequirement) (nodeZones, error) {
	zones := s.zones()
	if zones == nil || s.AllowedTopologies == nil || p.PVC == "" {
		return zones, nil
	}
	terms, err := s.AllowedTopologies(ctx, p.PVCNamespace, p.PVC)
	// The create of a deleted claim must go on, so that its disk is found and deleted.
	gone := apierrors.IsNotFound(err)
	if err != nil && !gone {
		return nil, status.Errorf(codes.Unavailable, "cannot read the allowedTopologies of the claim's StorageClass: %v", err)
	}
	if len(terms) == 0 && (!gone || len(r.GetRequisite()) == 0) {
		return zones, nil
	}
	allowed := nodeZones{}
	for _, t := range r.GetRequisite() {
		for _, id := range zones.matching(t.GetSegments()).Nodes {
			allowed[id] = zones[id]
		}
	}
	for id, segments := range zones {
		if slices.ContainsFunc(terms, func(term corev1.TopologySelectorTerm) bool { return admits(term, segments) }) {
			allowed[id] = segments
		}
	}
	return allowed, nil
}

func admits(term corev1.TopologySelectorTerm, segments map[string]string) bool {
	for _, e := range term.MatchLabelExpressions {
		if !slices.Contains(e.Values, segmentOf(segments, e.Key)) {
			return false
		}
	}
	return len(term.MatchLabelExpressions) > 0
}

// wanted returns the zones that a volume may go in, the preferred ones first.
func (z nodeZones) wanted(r *csi.TopologyRequirement) []vsphere.Zone {
	if z == nil {
		return nil
	}
	var zones []vsphere.Zone
	for _, t := range slices.Concat(r.GetPreferred(), r.GetRequisite()) {
		zone := z.matching(t.GetSegments())
		if !slices.ContainsFunc(zones, func(known vsphere.Zone) bool { return known.Name == zone.Name }) {
			zones = append(zones, zone)
		}
	}
	if len(zones) > 0 && len(r.GetRequisite()) == 0 { // mere preferences
		zones = append(zones, z.matching(nil))
	}
	return zones
}

// matching returns the nodes that have these segments, which need not be all of theirs.
func (z nodeZones) matching(segments map[string]string) vsphere.Zone {
	zone, selector := vsphere.Zone{Name: labels.Set(segments).String(), Values: slices.Sorted(maps.Values(segments))}, labels.SelectorFromValidatedSet(segments)
	for _, id := range slices.Sorted(maps.Keys(z)) {
		if selector.Matches(labels.Set(z[id])) {
			zone.Nodes = append(zone.Nodes, id)
		}
	}
	return zone
}

// topologyOf returns every zone all of whose nodes reach a volume, and the zone that it was made
// for even if only some there do. Any other zone would get pods that cannot start.
func (z nodeZones) topologyOf(volume vsphere.Volume, wanted []vsphere.Zone) ([]*csi.Topology, error) {
	if z == nil {
		return nil, nil
	}
	reaches := func(id string) bool { return volume.Reach[id] }
	lacks := func(id string) bool { can, known := volume.Reach[id]; return known && !can }
	if len(wanted) == 0 {
		wanted = []vsphere.Zone{z.matching(nil)}
	}
	home := slices.IndexFunc(wanted, func(zone vsphere.Zone) bool { return slices.ContainsFunc(zone.Nodes, reaches) })
	if home < 0 {
		if slices.ContainsFunc(slices.Collect(maps.Keys(z)), reaches) && slices.ContainsFunc(wanted[0].Nodes, lacks) {
			return nil, status.Errorf(codes.AlreadyExists, "the volume exists as %s, where no node of the requested zones reaches it", volume.ID)
		}
		return nil, status.Errorf(codes.Unavailable, "the volume exists as %s, but no node in its zones is known to reach it now", volume.ID)
	}

	found := map[string]*csi.Topology{}
	var madeFor string
	for _, id := range slices.Sorted(maps.Keys(z)) {
		name := labels.Set(z[id]).String()
		if _, seen := found[name]; seen || !reaches(id) {
			continue
		}
		if madeFor == "" && slices.Contains(wanted[home].Nodes, id) {
			madeFor = name
		}
		if found[name] = nil; name == madeFor || !slices.ContainsFunc(z.matching(z[id]).Nodes, lacks) {
			found[name] = &csi.Topology{Segments: z[id]}
		}
	}
	var topology []*csi.Topology
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if found[name] != nil {
			topology = append(topology, found[name])
		}
	}
	return z.preferring(volume, topology, wanted), nil
}

// preferring keeps a volume to the zones that prefer its datastore, if one of those was asked for. On a cluster that is
// stretched over two sites, its pods then stay at the site that has its data.
func (z nodeZones) preferring(volume vsphere.Volume, reaching []*csi.Topology, wanted []vsphere.Zone) []*csi.Topology {
	prefers := func(segments map[string]string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(segments)), func(value string) bool { return slices.Contains(volume.PreferredBy, value) })
	}
	isWanted := func(t *csi.Topology) bool {
		return slices.ContainsFunc(wanted, func(zone vsphere.Zone) bool {
			return slices.ContainsFunc(zone.Nodes, func(id string) bool { return maps.Equal(z[id], t.GetSegments()) })
		})
	}
	preferred := slices.DeleteFunc(slices.Clone(reaching), func(t *csi.Topology) bool { return !prefers(t.GetSegments()) })
	if slices.ContainsFunc(preferred, isWanted) {
		return preferred
	}
	return reaching
}

func (s *service) GetCapacity(ctx context.Context, req *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	p, err := parseParameters(req.GetParameters())
	if err != nil {
		return nil, invalid(err)
	}
	if zones := s.zones(); zones != nil {
		p.Zones = []vsphere.Zone{zones.matching(req.GetAccessibleTopology().GetSegments())}
	}
	total, largest, err := s.provisioner.Capacity(ctx, p.Placement)
	if err != nil {
		return nil, toStatus(err)
	}
	// Older provisioners send a capability that says nothing.
	if err := checkAccess(req.GetVolumeCapabilities()...); err != nil && !errors.Is(err, errIncomplete) {
		total, largest = 0, 0
	}
	return &csi.GetCapacityResponse{AvailableCapacity: total, MaximumVolumeSize: wrapperspb.Int64(min(largest, maxBytes))}, nil
}
