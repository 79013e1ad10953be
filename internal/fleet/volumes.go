package fleet

import (
	"context"
	"errors"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// direct is onVolume for work that never takes a missing volume for a success. One vCenter can do that by itself.
func direct[T any](ctx context.Context, f *Fleet, volumeID string, work func(*member) (T, error)) (T, error) {
	if m := f.only(); m != nil {
		return work(m)
	}
	return onVolume(ctx, f, volumeID, work)
}

// GetVolume describes a volume as it is now.
func (f *Fleet) GetVolume(ctx context.Context, volumeID string) (vsphere.Volume, error) {
	return direct(ctx, f, volumeID, func(m *member) (vsphere.Volume, error) { return m.GetVolume(ctx, volumeID) })
}

// VolumeHealth checks one volume.
func (f *Fleet) VolumeHealth(ctx context.Context, volumeID string) (vsphere.Health, error) {
	return direct(ctx, f, volumeID, func(m *member) (vsphere.Health, error) { return m.VolumeHealth(ctx, volumeID) })
}

// ExpandVolume grows a volume, and returns its size.
func (f *Fleet) ExpandVolume(ctx context.Context, volumeID string, bytes int64) (int64, error) {
	return direct(ctx, f, volumeID, func(m *member) (int64, error) { return m.ExpandVolume(ctx, volumeID, bytes) })
}

// SetPolicy gives a volume a storage policy of its own vCenter.
func (f *Fleet) SetPolicy(ctx context.Context, volumeID, name string) error {
	_, err := direct(ctx, f, volumeID, func(m *member) (struct{}, error) { return struct{}{}, m.SetPolicy(ctx, volumeID, name) })
	return err
}

// DeleteVolume deletes a volume, or returns nil if every vCenter proves it gone.
func (f *Fleet) DeleteVolume(ctx context.Context, volumeID string) error {
	if m := f.onlyFor(volumeID); m != nil {
		return m.DeleteVolume(ctx, volumeID)
	}
	_, err := onVolume(ctx, f, volumeID, func(m *member) (struct{}, error) {
		err := m.DeleteVolume(ctx, volumeID)
		if err == nil && !m.HasDeleted(volumeID) {
			err = vsphere.ErrVolumeNotFound // which is all that this vCenter has shown
		}
		return struct{}{}, err
	})
	if errors.Is(err, vsphere.ErrVolumeNotFound) {
		return nil
	}
	return err
}
