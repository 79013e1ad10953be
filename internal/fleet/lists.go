package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// Every list is in order of ID, and a page's token is its last ID. So each vCenter takes the same token, and their pages merge.

// page is a part of a list.
type page[T any] struct {
	items []T
	more  bool
}

// merge returns the first of the items, which are keyed by ID. A limit of 0 is none.
func merge[T any](byID map[string]T, after string, limit int) (items []T, more bool) {
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if limit > 0 && len(items) == limit {
			return items, true
		}
		if id > after {
			items = append(items, byID[id])
		}
	}
	return items, false
}

// ListVolumes gives the last list of a vCenter that cannot be asked, and fails if there is none. csi-attacher would take
// a volume that is left out for detached.
func (f *Fleet) ListVolumes(ctx context.Context, after string, limit int) (volumes []vsphere.Volume, more bool, _ error) {
	if m := f.only(); m != nil {
		return m.ListVolumes(ctx, after, limit)
	}
	answers := askAll(ctx, f.all(), func(ctx context.Context, m *member) ([]vsphere.Volume, error) {
		ctx, cancel := m.forList(ctx)
		defer cancel()
		volumes, _, err := m.ListVolumes(ctx, after, 0)
		if err == nil && after == "" {
			m.volumes.Store(&volumes)
		}
		return volumes, err
	})
	if err := checkListed(ctx, answers); err != nil {
		return nil, false, err
	}
	byID := map[string]vsphere.Volume{}
	for _, a := range answers {
		if a.err != nil {
			last := a.from.volumes.Load()
			if last == nil {
				return nil, false, a.err
			}
			a.value = *last
		}
		for _, v := range a.value {
			other := byID[v.ID]
			v.Bytes, v.Nodes = max(v.Bytes, other.Bytes), slices.Compact(slices.Sorted(slices.Values(slices.Concat(v.Nodes, other.Nodes))))
			byID[v.ID] = v
		}
	}
	volumes, more = merge(byID, after, limit)
	return volumes, more, nil
}

// forList is briefly once the vCenter has a last list to stand in for it.
func (m *member) forList(ctx context.Context) (context.Context, context.CancelFunc) {
	if m.volumes.Load() == nil {
		return ctx, func() {}
	}
	return m.briefly(ctx)
}

// checkListed fails if the token is invalid, or no vCenter has answered.
func checkListed[T any](ctx context.Context, answers []answer[T]) error {
	switch found, invalid, silent := sortOut(answers, vsphere.ErrInvalid); {
	case len(invalid) > 0:
		return invalid[0].err
	case len(found) == 0:
		return silent[0].err
	}
	return ctx.Err()
}

// ListSnapshots needs an answer from every vCenter, unless it is for one volume.
func (f *Fleet) ListSnapshots(ctx context.Context, volumeID, after string, limit int) (snapshots []vsphere.Snapshot, more bool, _ error) {
	read := func(ctx context.Context, m *member) (p page[vsphere.Snapshot], err error) {
		p.items, p.more, err = m.ListSnapshots(ctx, volumeID, after, limit)
		return p, err
	}
	if volumeID != "" || f.only() != nil {
		p, err := onSnapshots(ctx, f, volumeID, func(m *member) (page[vsphere.Snapshot], error) { return read(ctx, m) })
		if errors.Is(err, vsphere.ErrSnapshotNotFound) {
			return nil, false, nil
		}
		return p.items, p.more, err
	}
	byID := map[string]vsphere.Snapshot{}
	for _, a := range askAll(ctx, f.all(), read) {
		if a.err != nil {
			return nil, false, a.err
		}
		more = more || a.value.more
		for _, s := range a.value.items {
			byID[s.ID] = s
		}
	}
	snapshots, cut := merge(byID, after, limit)
	return snapshots, more || cut, nil
}

// ListAiling leaves out the volumes of a vCenter that cannot be asked, like any whose state is in doubt.
func (f *Fleet) ListAiling(ctx context.Context, expected []string, after string, limit int) (ailing []vsphere.Health, more bool, _ error) {
	if m := f.only(); m != nil {
		return m.ListAiling(ctx, expected, after, limit)
	}
	survey(ctx, f.all())
	claimed, unclaimed := map[*member][]string{}, map[string]bool{}
	for _, text := range expected {
		if id, isDisk := handle.Disk(text); isDisk && id > after {
			claimants := f.claimantsOf(id)
			for _, m := range claimants {
				claimed[m] = append(claimed[m], id)
			}
			if len(claimants) == 0 {
				unclaimed[id] = true
			}
		}
	}
	answers := askAll(ctx, f.all(), func(ctx context.Context, m *member) ([]vsphere.Health, error) {
		ctx, cancel := m.briefly(ctx)
		defer cancel()
		ailing, _, err := m.ListAiling(ctx, claimed[m], after, 0)
		return ailing, err
	})
	if err := checkListed(ctx, answers); err != nil {
		return nil, false, err
	}
	byID := map[string]vsphere.Health{}
	for _, a := range answers {
		for _, h := range a.value {
			if h.Ailment == vsphere.DiskMissing {
				unclaimed[h.VolumeID] = true // it may be in another
			} else {
				byID[h.VolumeID] = cmp.Or(byID[h.VolumeID], h)
			}
		}
	}
	// While a vCenter is silent nothing can be proven missing, and a search for each of its volumes would load the others.
	if slices.ContainsFunc(answers, func(a answer[[]vsphere.Health]) bool { return a.err != nil }) {
		clear(unclaimed)
	}
	for id := range unclaimed {
		switch h, err := f.VolumeHealth(ctx, id); {
		case errors.Is(err, vsphere.ErrVolumeNotFound):
			byID[id] = vsphere.Health{VolumeID: id, Ailment: vsphere.DiskMissing, Message: err.Error()}
		case err == nil && h.Ailment != "":
			byID[id] = h
		}
	}
	ailing, more = merge(byID, after, limit)
	return ailing, more, ctx.Err()
}
