package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// InspectDisk describes a First Class Disk as it is now. ErrVolumeNotFound is proof that it is gone.
func (svc *Service) InspectDisk(ctx context.Context, volumeID string) (model.DiskReport, error) {
	c, err := svc.begin(ctx)
	if err != nil {
		return model.DiskReport{}, err
	}
	d, err := c.disks.Find(ctx, volumeID)
	if err != nil {
		return model.DiskReport{}, err
	}
	metadata, err := c.disks.ReadMetadata(ctx, d)
	if err != nil {
		return model.DiskReport{}, err
	}
	return c.report(ctx, d, metadata)
}

func (c *call) report(ctx context.Context, d *fcd.Disk, metadata map[string]string) (model.DiskReport, error) {
	snapshots, err := c.disks.ReadSnapshots(ctx, d)
	if err != nil {
		return model.DiskReport{}, err
	}
	r := model.DiskReport{
		ID: d.ID, Name: d.Name, Path: d.Path, Datastore: c.w.DatastoreName(d.Datastore), Bytes: d.Bytes, Created: d.Created,
		Record: model.RecordOf(metadata), OutlivesVM: d.OutlivesVM, ChangeTracking: d.ChangeTracking, Snapshots: len(snapshots),
		Unfinished: model.IsDraft(d.Name), InTreePaths: model.RecordedPaths(metadata, d.ID, c.Conn.Config().ClusterID),
	}
	if store := c.w.Datastore(d.Datastore); store != nil {
		r.DatastoreURL = store.URL
	}
	r.Holders, err = c.query.DescribeHolders(ctx, d)
	return r, err
}

// OwnedDisks returns the IDs of the disks that are recorded under this cluster-id, and of unfinished
// copies that are recorded under none. It also names the datastores that could not be searched in full.
func (svc *Service) OwnedDisks(ctx context.Context) (ids, unsearched []string, _ error) {
	ctx = session.InBackground(ctx)
	c, err := svc.begin(ctx)
	if err != nil {
		return nil, nil, err
	}
	began := time.Now()
	if err := c.disks.Scan(ctx, began); err != nil {
		return nil, nil, err
	}
	if unsearched, err = c.disks.ReadUnknownOwners(ctx); err != nil {
		return nil, nil, err
	}
	for _, storage := range c.disks.Unsearched(began) {
		if !slices.Contains(unsearched, storage.Name()) {
			unsearched = append(unsearched, storage.Name())
		}
	}
	return svc.Store.Cache.OwnedOrUnfinished(svc.Conn.Config().ClusterID), unsearched, nil
}
