package fleet

import (
	"context"
	"errors"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// CreateSnapshot takes a snapshot in the vCenter of its volume.
func (f *Fleet) CreateSnapshot(ctx context.Context, volumeID, name string) (vsphere.Snapshot, error) {
	return direct(ctx, f, volumeID, func(m *member) (vsphere.Snapshot, error) { return m.CreateSnapshot(ctx, volumeID, name) })
}

// GetSnapshot describes a snapshot.
func (f *Fleet) GetSnapshot(ctx context.Context, id string) (vsphere.Snapshot, error) {
	return onSnapshots(ctx, f, handle.VolumeOfSnapshot(id), func(m *member) (vsphere.Snapshot, error) { return m.GetSnapshot(ctx, id) })
}

// DeleteSnapshot deletes a snapshot, or returns nil if it is proven gone.
func (f *Fleet) DeleteSnapshot(ctx context.Context, id string) error {
	_, err := onSnapshots(ctx, f, handle.VolumeOfSnapshot(id), func(m *member) (struct{}, error) { return struct{}{}, m.DeleteSnapshot(ctx, id) })
	if errors.Is(err, vsphere.ErrSnapshotNotFound) {
		return nil
	}
	return err
}

// onSnapshots is onVolume for work to which a volume that is not there simply has no snapshots. So its answer
// counts only if that vCenter does have the volume. One that is gone from all gives ErrSnapshotNotFound.
func onSnapshots[T any](ctx context.Context, f *Fleet, volumeID string, work func(*member) (T, error)) (T, error) {
	if m := f.onlyFor(volumeID); m != nil {
		return work(m)
	}
	if _, isDisk := handle.Disk(volumeID); !isDisk {
		return work(f.all()[0]) // any can say what is wrong with the ID
	}
	result, err := onVolume(ctx, f, volumeID, func(m *member) (T, error) {
		result, err := work(m)
		if err == nil || errors.Is(err, vsphere.ErrSnapshotNotFound) {
			if _, absent := m.Locate(ctx, volumeID); absent != nil {
				return result, absent
			}
		}
		return result, err
	})
	if errors.Is(err, vsphere.ErrVolumeNotFound) {
		err = errorf(vsphere.ErrSnapshotNotFound, "the snapshot is gone: %v", err)
	}
	return result, err
}
