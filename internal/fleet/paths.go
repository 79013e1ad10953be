package fleet

import (
	"context"
	"errors"
	"slices"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// errUnrecorded is the answer of a vCenter that has a file at a path, and no disk with a record of it.
// It is an error so that the others are waited for in full.
var errUnrecorded = errors.New("no disk bears a record of the path")

// FindPath takes a record from any vCenter. The file at the path counts only once all have denied having a record.
func (f *Fleet) FindPath(ctx context.Context, path string) (vsphere.PathTarget, error) {
	if m := f.only(); m != nil {
		return m.FindPath(ctx, path)
	}
	found, err := f.followPath(ctx, path)
	if err != nil {
		return vsphere.PathTarget{}, err
	}
	return found[0].value, nil
}

// followPath returns the answers of the vCenters that have the path's recorded disk, or else a file at the path.
func (f *Fleet) followPath(ctx context.Context, path string) ([]answer[vsphere.PathTarget], error) {
	recorded, files, others := sortOut(question[vsphere.PathTarget]{call: func(ctx context.Context, m *member) (vsphere.PathTarget, error) {
		target, err := m.FindPath(ctx, path)
		if err == nil && !target.Recorded {
			err = errUnrecorded
		}
		return target, err
	}}.ask(ctx, f.all()), errUnrecorded)
	_, denied, silent := sortOut(others, vsphere.ErrVolumeNotFound)
	for _, a := range silent {
		if errors.Is(a.err, vsphere.ErrRefused) || errors.Is(a.err, vsphere.ErrInvalid) {
			return nil, a.err
		}
	}
	switch {
	case slices.ContainsFunc(recorded, func(a answer[vsphere.PathTarget]) bool { return a.value != recorded[0].value }):
		return nil, errorf(vsphere.ErrRefused, "different disks in the vCenters %s bear a record of %s; import the right one by its ID, and replace the PersistentVolume", hosts(senders(recorded)), path)
	case len(recorded) > 0:
		return recorded, nil
	case len(silent) > 0:
		return nil, errorf(vsphere.ErrUnavailable, "the disk from %s may be in a vCenter that cannot say: %v", path, silent[0].err)
	case len(files) > 0:
		return files, nil
	}
	return nil, errorf(vsphere.ErrVolumeNotFound, "%s is in none of the vCenters %s; Storage vMotion or Storage DRS may have moved it", path, hosts(senders(denied)))
}

// AdoptPath works in the vCenter of the disk or, without a volume ID, in the only one that has a file at the path.
func (f *Fleet) AdoptPath(ctx context.Context, path, volumeID string) (string, error) {
	if volumeID != "" || f.only() != nil {
		return direct(ctx, f, volumeID, func(m *member) (string, error) { return m.AdoptPath(ctx, path, volumeID) })
	}
	found, err := f.followPath(ctx, path)
	switch {
	case err != nil:
		return "", err
	case found[0].value.Recorded: // by another replica, meanwhile
		return found[0].value.ID, nil
	case len(found) > 1:
		return "", errorf(vsphere.ErrRefused, "the vCenters %s each have a file at %s; import the right one with --vcenter, and replace the PersistentVolume", hosts(senders(found)), path)
	}
	id, err := found[0].from.AdoptPath(ctx, path, "")
	return id, found[0].from.blame(err)
}

// DetachPath goes to the node's vCenter.
func (f *Fleet) DetachPath(ctx context.Context, path, nodeID string) error {
	return f.onNode(ctx, nodeID, forChange, func(m *member) error { return m.DetachPath(ctx, path, nodeID) })
}
