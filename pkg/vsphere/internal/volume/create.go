package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/placement"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/task"
)

type createRequest struct {
	bytes, minBytes, maxBytes int64
	digest                    string
}

func (r createRequest) String() string {
	return fmt.Sprintf("the creation of %d bytes (%d to %d, parameters %s)", r.bytes, r.minBytes, r.maxBytes, r.digest)
}

// CreateVolume makes a volume, or returns the one that this cluster has made under the same name.
func (svc *Service) CreateVolume(ctx context.Context, spec model.VolumeSpec) (model.Volume, error) {
	if model.IsDraft(spec.Name) {
		return model.Volume{}, model.Errorf(model.ErrInvalid, "the name %q has the form that is reserved for unfinished copies", spec.Name)
	}
	// The request leaves out the zones: a retry may list them in another order, and gets the same disk anyway.
	req := createRequest{spec.Bytes, spec.MinBytes, spec.MaxBytes, model.Digest(spec)}
	return serial.Do(ctx, svc.Ops, serial.NameKey(spec.Name), req, func(ctx context.Context) (model.Volume, error) {
		ctx = session.InBackground(ctx)
		d, err := svc.ensureDisk(ctx, spec)
		if err != nil {
			return model.Volume{}, err
		}
		if d.Bytes < spec.MinBytes || (spec.MaxBytes > 0 && d.Bytes > spec.MaxBytes) {
			return model.Volume{}, model.Errorf(model.ErrConflict, "volume %q exists as %s with %d bytes, outside the requested range", spec.Name, d.ID, d.Bytes)
		}
		if made := d.Metadata[model.KeyRequest]; made != "" && made != model.Digest(spec) {
			return model.Volume{}, model.Errorf(model.ErrConflict, "volume %q exists as %s, made with other parameters or from another source", spec.Name, d.ID)
		}
		c, err := svc.begin(ctx)
		if err != nil {
			return model.Volume{}, err
		}
		preferredBy := c.Placer.PreferredBy(ctx, c.w, spec.Placement, d.Datastore)
		reach, err := placement.ReachOf(ctx, c.w, d.Datastore)
		return model.Volume{ID: d.ID, Bytes: d.Bytes, Reach: reach, PreferredBy: preferredBy, Home: d.Datastore.Value, Path: d.Path}, err
	})
}

func (svc *Service) ensureDisk(ctx context.Context, spec model.VolumeSpec) (*fcd.Disk, error) {
	c, err := svc.begin(ctx)
	if err != nil {
		return nil, err
	}
	d, err := c.findMade(ctx, spec)
	switch {
	case err != nil || (d != nil && !model.IsDraft(d.Name)):
		return d, err
	case spec.FromSnapshot != "" || spec.FromVolume != "":
		return c.copyDisk(ctx, spec, d)
	}
	return c.create(ctx, spec)
}

// findMade returns this cluster's disk of that name, with its metadata, or else the draft of it. It
// returns nil if there is neither, and none is being made.
func (c *call) findMade(ctx context.Context, spec model.VolumeSpec) (*fcd.Disk, error) {
	if err := c.Tasks.AwaitOthers(ctx, c.w, serial.NameKey(spec.Name)); err != nil {
		return nil, err
	}
	d, err := c.findNamed(ctx, spec, c.Tasks.StaleSince())
	if d != nil || err != nil || !c.Tasks.ShowsSuccess(serial.NameKey(spec.Name)) {
		return d, err
	}
	// A recent task made this disk and the scan missed it. It may have been deleted, but Storage vMotion may
	// also have moved it during the scan.
	return c.findNamed(ctx, spec, time.Now())
}

// findNamed returns this cluster's disk or draft for a spec, from a scan that began after the given
// time, or nil.
func (c *call) findNamed(ctx context.Context, spec model.VolumeSpec, since time.Time) (*fcd.Disk, error) {
	cluster := c.Conn.Config().ClusterID
	draftName := model.DraftName(spec, cluster)
	// If another controller has finished a copy, it may still be known under its draft's name.
	ids, err := c.disks.Named(ctx, serial.NameKey(spec.Name), since, spec.Name, draftName)
	if err != nil {
		return nil, err
	}
	var found []*fcd.Disk
	for _, id := range ids {
		d, err := c.disks.Find(ctx, id)
		if errors.Is(err, model.ErrVolumeNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		// A draft is known by its name alone, and so need not wait for the catalog.
		if d.Name == spec.Name {
			if d.Metadata, err = c.disks.ReadMetadata(ctx, d); err != nil {
				return nil, err
			}
		}
		owner := model.OwnerOf(d.Metadata)
		mayBeOurs := owner == "" || owner == cluster
		if d.Name == draftName || (d.Name == spec.Name && mayBeOurs) {
			found = append(found, d)
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	// Every controller must pick the same disk: a finished one, whose name sorts before its draft's, and
	// then the oldest.
	slices.SortFunc(found, func(a, b *fcd.Disk) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	})
	for _, spare := range found[1:] {
		klog.ErrorS(nil, "Two controllers raced on one create and left a spare disk, which is not handed out", "name", spec.Name, "volume", found[0].ID, "spare", spare.ID)
	}
	return found[0], nil
}

func (c *call) create(ctx context.Context, spec model.VolumeSpec) (*fcd.Disk, error) {
	at, err := c.Placer.Place(ctx, c.w, spec, placement.Need{Bytes: spec.Bytes})
	if err != nil {
		return nil, err
	}
	defer at.Release()

	metadata := model.MetadataOf(spec, c.Conn.Config().ClusterID)
	made := c.disks.Create(ctx, spec, at.Target(spec.Format), metadata)
	d, err := c.confirmMade(ctx, spec, made)
	if err != nil {
		return nil, fmt.Errorf("creating volume %q on datastore %s: %w", spec.Name, at.Name, err)
	}
	return d, nil
}

// confirmMade returns the disk to go on with after a task that was to make one. If a second controller
// began the same create just before us, that is its disk and not ours.
func (c *call) confirmMade(ctx context.Context, spec model.VolumeSpec, made fcd.Creation) (*fcd.Disk, error) {
	neverStarted := made.Err != nil && made.Task.Value == ""
	if neverStarted || errors.Is(made.Err, session.ErrUnknownOutcome) {
		return nil, made.Err
	}
	if made.Disk != nil {
		tasks, _, err := c.Tasks.ReadRecent(ctx, c.w)
		if err != nil || len(task.EarlierThan(tasks, serial.NameKey(spec.Name), made.Task)) == 0 {
			return made.Disk, err
		}
	}
	// A task can fail after it has made its disk, and a final error would then leak that disk.
	d, err := c.findMade(ctx, spec)
	if err == nil && d == nil {
		return nil, cmp.Or(made.Err, model.Errorf(model.ErrUnavailable, "vCenter reported success, but does not show the disk"))
	}
	return d, err
}

type searchRequest struct{ digest string }

func (searchRequest) String() string {
	return "the search for it"
}

// MadeFor returns the ID of the disk that CreateVolume has made for a spec, finished or not, or "".
// It waits for a create that is still running.
func (svc *Service) MadeFor(ctx context.Context, spec model.VolumeSpec) (string, error) {
	return serial.Do(ctx, svc.Ops, serial.NameKey(spec.Name), searchRequest{model.Digest(spec)}, func(ctx context.Context) (string, error) {
		c, err := svc.begin(ctx)
		if err != nil {
			return "", err
		}
		d, err := c.findMade(ctx, spec)
		if d == nil {
			return "", err
		}
		return d.ID, nil
	})
}
