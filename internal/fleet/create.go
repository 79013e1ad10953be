package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// CreateVolume makes a copy in the vCenter of its source, and any other volume in that of its first zone. It goes on to
// another vCenter only once that one has answered that it has no room.
func (f *Fleet) CreateVolume(ctx context.Context, spec vsphere.VolumeSpec) (vsphere.Volume, error) {
	if m := f.only(); m != nil {
		return m.CreateVolume(ctx, spec)
	}
	stored, _ := f.unfinished.Load(spec.Name)
	if m, _ := stored.(*member); slices.Contains(f.all(), m) {
		if volume, err := f.createIn(ctx, m, spec); !isRefusal(err) {
			return volume, err
		}
	}
	if spec.FromSnapshot != "" || spec.FromVolume != "" {
		return f.copy(ctx, spec)
	}
	return f.createBlank(ctx, spec)
}

func (f *Fleet) createBlank(ctx context.Context, spec vsphere.VolumeSpec) (vsphere.Volume, error) {
	zones := zonesOf(spec.Placement)
	var reaches []reach
	var possible []*member
	for _, zone := range zones {
		r := f.reachOf(ctx, zone)
		reaches, possible = append(reaches, r), append(possible, without(r.all(), possible...)...)
	}
	var full []error
	for i, zone := range zones {
		m, err := f.choose(ctx, spec.Placement, zone, reaches[i])
		switch {
		case errors.Is(err, errNoFit), errors.Is(err, vsphere.ErrInvalid) && len(full) > 0:
			continue
		case err != nil:
			return vsphere.Volume{}, err
		}
		// An earlier try may have had its zones in another order, or have found this vCenter full.
		if len(full) == 0 && len(zones) > 1 && len(possible) > 1 {
			maker, err := findMaker(ctx, append([]*member{m}, without(possible, m)...), spec, m)
			if err != nil {
				return vsphere.Volume{}, err
			}
			if maker != nil {
				return f.createIn(ctx, maker, spec)
			}
		}
		inZone := spec
		if len(spec.Zones) > 0 {
			inZone.Zones = []vsphere.Zone{zone}
		}
		volume, err := f.createIn(ctx, m, inZone)
		if !errors.Is(err, vsphere.ErrExhausted) || !isRefusal(err) {
			return volume, err
		}
		full = append(full, err)
	}
	if len(full) > 0 {
		return vsphere.Volume{}, errors.Join(full...)
	}
	return vsphere.Volume{}, cmp.Or(f.checkOffered(ctx, spec.Placement), noNodeError(spec))
}

func noNodeError(spec vsphere.VolumeSpec) error {
	var names []string
	for _, zone := range zonesOf(spec.Placement) {
		names = append(names, cmp.Or(zone.Name, "the cluster"))
	}
	return errorf(vsphere.ErrExhausted, "placing volume %q: no vCenter has both a node of %s and a datastore that the StorageClass allows", spec.Name, strings.Join(names, " or "))
}

// copy makes a restore or a clone. vSphere copies no disk from one vCenter to another.
func (f *Fleet) copy(ctx context.Context, spec vsphere.VolumeSpec) (volume vsphere.Volume, err error) {
	source, missing := spec.FromVolume, vsphere.ErrVolumeNotFound
	if spec.FromSnapshot != "" {
		source, missing = handle.VolumeOfSnapshot(spec.FromSnapshot), vsphere.ErrSnapshotNotFound
	}
	through, err := f.findVolume(ctx, source, true)
	if errors.Is(err, vsphere.ErrVolumeNotFound) {
		// The source may have been deleted since an earlier try copied it.
		maker, searchErr := findMaker(ctx, f.all(), spec, f.all()...)
		if maker == nil {
			return volume, cmp.Or(searchErr, errorf(missing, "the source of volume %q is gone: %v", spec.Name, err))
		}
		through, err = []*member{maker}, nil
	}
	if err != nil {
		return volume, err
	}
	for _, m := range through {
		if volume, err = f.createIn(ctx, m, spec); !errors.Is(err, vsphere.ErrExhausted) || !isRefusal(err) {
			break
		}
	}
	if errors.Is(err, missing) && len(f.claimantsOf(source)) == 0 {
		err = errorf(vsphere.ErrBusy, "the source has left its vCenter, and a retry looks for it: %v", err)
	}
	return volume, err
}

// findMaker returns the first vCenter that has made a disk for the spec, or nil. It passes over one that is not connected, or is
// not needed and slow or sick, since its trouble must not stop the others' creates. That risks a spare disk, and no data.
func findMaker(ctx context.Context, members []*member, spec vsphere.VolumeSpec, needed ...*member) (*member, error) {
	var failure error
	for _, a := range (question[string]{needed: needed, call: func(ctx context.Context, m *member) (string, error) {
		ctx, cancel := m.briefly(ctx)
		defer cancel()
		return m.MadeFor(ctx, spec)
	}}).ask(ctx, members) {
		if a.value != "" {
			return a.from, nil
		}
		if a.err != nil && slices.Contains(needed, a.from) && a.from.Ready() == nil {
			failure = errorf(vsphere.ErrUnavailable, "an earlier try may have made volume %q: %v", spec.Name, a.err)
		}
	}
	return nil, failure
}

// createIn holds the retries of a create to one vCenter, until that has made the volume or refused to.
func (f *Fleet) createIn(ctx context.Context, m *member, spec vsphere.VolumeSpec) (vsphere.Volume, error) {
	f.unfinished.Store(spec.Name, m)
	volume, err := m.CreateVolume(ctx, spec)
	if err == nil || isRefusal(err) {
		f.unfinished.Delete(spec.Name)
	}
	if err != nil {
		return volume, m.blame(err)
	}
	volume.Home, volume.Reach = home{volume.Home, m.host()}.String(), f.withOthersNodes(volume.Reach, m)
	return volume, nil
}

// withOthersNodes adds the nodes of the other vCenters as out of reach, so that a new volume names none of their zones.
func (f *Fleet) withOthersNodes(own map[string]bool, m *member) map[string]bool {
	if f.options.Nodes == nil {
		return own
	}
	reach := map[string]bool{}
	for _, id := range f.options.Nodes() {
		if id = strings.ToLower(id); len(without(f.claimantsOfNode(id), m)) > 0 {
			reach[id] = false
		}
	}
	maps.Copy(reach, own)
	return reach
}

// isRefusal reports whether a create has ended without a disk, and nothing of it still runs.
func isRefusal(err error) bool {
	is := func(kind error) bool { return errors.Is(err, kind) }
	return !slices.ContainsFunc([]error{vsphere.ErrBusy, vsphere.ErrUnavailable, context.DeadlineExceeded}, is) && slices.ContainsFunc([]error{
		vsphere.ErrExhausted, vsphere.ErrInvalid, vsphere.ErrOutOfRange, vsphere.ErrDenied, vsphere.ErrFailed, vsphere.ErrRefused,
		vsphere.ErrVolumeNotFound, vsphere.ErrSnapshotNotFound,
	}, is)
}
