package volume

import (
	"context"
	"errors"
	"slices"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

type deleteRequest struct{}

func (deleteRequest) String() string {
	return "its deletion"
}

// DeleteVolume deletes a volume, or returns nil if it is proven gone. It is the only code that
// deletes one, and it refuses a volume that is attached, has snapshots or belongs to another cluster.
func (svc *Service) DeleteVolume(ctx context.Context, volumeID string) error {
	_, err := serial.OnDisk(ctx, svc.Ops, volumeID, deleteRequest{}, svc.begin, func(ctx context.Context, c *call) (struct{}, error) {
		err := c.deleteVolume(session.InBackground(ctx), volumeID)
		if errors.Is(err, model.ErrVolumeNotFound) {
			err = nil
		}
		return struct{}{}, err
	})
	return err
}

func (c *call) deleteVolume(ctx context.Context, volumeID string) error {
	d, err := c.disks.Find(ctx, volumeID)
	if err != nil {
		return err
	}
	if err := c.checkOwner(ctx, d, "it"); err != nil {
		return err
	}
	if err := c.query.CheckDeletable(ctx, d); err != nil {
		return err
	}
	if err := c.checkNoSnapshots(ctx, d, "is deleted"); err != nil {
		return err
	}
	if err := c.CheckOthers(ctx, c.w, d); err != nil {
		return err
	}
	if err := c.checkOwnerAgain(ctx, d, "it"); err != nil {
		return err
	}
	return c.disks.Destroy(ctx, d)
}

// checkOwnerAgain is checkOwner on a fresh read, as the last step before a delete. Another cluster may have
// adopted the disk while the other checks waited.
func (c *call) checkOwnerAgain(ctx context.Context, d *fcd.Disk, victim string) error {
	now, err := c.disks.Retrieve(ctx, d.ID, d.Datastore)
	if err != nil {
		return session.Unavailable("reading volume "+d.ID, err)
	}
	if now == nil || now.Path != d.Path || !slices.Equal(now.Consumers, d.Consumers) {
		return model.Errorf(model.ErrBusy, "volume %s changed while it was checked, so %s is not deleted yet", d.ID, victim)
	}
	return c.checkOwner(ctx, now, victim)
}

// checkOwner refuses to delete a disk that another cluster has recorded, or a snapshot of it. The victim
// is what would be deleted, for the message.
func (c *call) checkOwner(ctx context.Context, d *fcd.Disk, victim string) error {
	metadata, err := c.disks.ReadMetadata(ctx, d)
	if err != nil {
		return err
	}
	if owner, cluster := model.OwnerOf(metadata), c.Conn.Config().ClusterID; owner != "" && owner != cluster {
		return model.Errorf(model.ErrRefused, "volume %s belongs to cluster-id %q, not to %q, so %s is not deleted; if this cluster has taken it over, run `vmdk-csi import --adopt %s`", d.ID, owner, cluster, victim, d.ID)
	}
	return nil
}
