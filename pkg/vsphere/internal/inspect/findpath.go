package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// FindPath says what an in-tree volume's path leads to, and changes nothing. A disk that bears a record of the
// path comes before the file that is there now. ErrVolumeNotFound means that there is neither, which is no
// proof that the disk is gone: it may have moved before anything was recorded. If only the catalog is silent, the error
// comes with the ID of the file at the path.
func (svc *Service) FindPath(ctx context.Context, path string) (model.PathTarget, error) {
	p, err := parseVMDKPath(path)
	if err != nil {
		return model.PathTarget{}, err
	}
	ctx = session.InBackground(ctx)
	c, err := svc.begin(ctx)
	if err != nil {
		return model.PathTarget{}, err
	}
	listed, catalogErr := c.disks.WithKeyPrefix(ctx, model.PathKeyPrefix(p.String()))
	if found, err := c.bearerAmong(ctx, p, listed, ""); found.Recorded || err != nil {
		return found, err
	}

	// The catalog learns of a record a minute late. A disk that was registered in that minute has its file's name.
	if err := c.disks.Scan(ctx, time.Now()); err != nil {
		return model.PathTarget{}, err
	}
	present, fileErr := c.idAt(ctx, path)
	if found, err := c.bearerAmong(ctx, p, append(c.Store.Cache.Named(p.name()), present), present); found.Recorded || err != nil {
		return found, err
	}
	if catalogErr != nil {
		return model.PathTarget{ID: present}, session.Unavailable("asking vCenter's catalog whether the disk from "+p.String()+" has moved", catalogErr)
	}
	return model.PathTarget{ID: present}, fileErr
}

// idAt returns the ID of the file that is at a path now, or "" if none is known.
func (c *call) idAt(ctx context.Context, path string) (string, error) {
	file, err := c.findVMDK(ctx, path)
	if errors.Is(err, errNoDatastore) { // it may have been renamed or retired, or be another vCenter's
		return "", model.Errorf(model.ErrVolumeNotFound, "%s is not found: %s", path, err.Error())
	}
	if err != nil {
		return "", err
	}
	d, err := c.diskOf(ctx, file)
	if d == nil {
		return "", err
	}
	return d.ID, nil
}

// bearerAmong returns the one of these disks that bears this cluster's record of a path, if any does. present is
// the disk at the path. That is the answer with a record or without, so it need not be readable.
func (c *call) bearerAmong(ctx context.Context, p vmdkPath, ids []string, present string) (model.PathTarget, error) {
	var bearers []string
	var doubt error
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		switch bears, err := c.bearsRecord(ctx, id, p); {
		case bears:
			bearers = append(bearers, id)
		case err != nil && id != present && !errors.Is(err, model.ErrVolumeNotFound):
			doubt = cmp.Or(doubt, session.Unavailable("disk "+id+" may have moved from "+p.String(), err))
		}
	}
	switch len(bearers) {
	case 0:
		return model.PathTarget{}, doubt
	case 1:
		return model.PathTarget{ID: bearers[0], Recorded: true}, nil
	}
	return model.PathTarget{}, model.Errorf(model.ErrRefused, "the disks %s all bear a record of %s; import the right one by its ID, and replace the PersistentVolume", model.Summarize(bearers), p)
}

func (c *call) bearsRecord(ctx context.Context, id string, p vmdkPath) (bool, error) {
	d, err := c.disks.Find(ctx, id)
	if err != nil {
		return false, err
	}
	metadata, err := c.disks.ReadMetadata(ctx, d)
	return slices.Contains(model.RecordedPaths(metadata, d.ID, c.Conn.Config().ClusterID), p.String()), err
}
