package vsphere

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/klog/v2"
)

// DiskFormat is how a disk's space is allocated.
type DiskFormat string

// The formats, in vSphere's spelling.
const (
	Thin             DiskFormat = "thin"
	ZeroedThick      DiskFormat = "lazyZeroedThick"
	EagerZeroedThick DiskFormat = "eagerZeroedThick"
)

// VolumeSpec describes a volume to make.
type VolumeSpec struct {
	Name string
	// Bytes is the size to make, in whole MiB. An existing volume fits if its size is from MinBytes
	// to MaxBytes, where 0 is no limit.
	Bytes, MinBytes, MaxBytes int64
	Placement
	Format DiskFormat
	// The names of the Kubernetes objects are recorded on the disk, for administrators.
	PV, PVC, PVCNamespace string
}

// digest tells a repeated request from another one with the same name.
func (s VolumeSpec) digest() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", s.Datastore, s.DatastoreURL, s.Format)))
}

func (s VolumeSpec) metadata(cluster string) map[string]string {
	return map[string]string{keyCluster: cluster, keyRequest: s.digest(), keyPV: s.PV, keyPVC: s.PVC, keyPVCNamespace: s.PVCNamespace}
}

// Volume describes a First Class Disk.
type Volume struct {
	ID    string
	Bytes int64
	// Nodes are the IDs of the nodes whose VMs list it.
	Nodes []string
}

// CreateVolume makes a volume, or returns the one that this cluster has made under the same name.
func (c *Client) CreateVolume(ctx context.Context, spec VolumeSpec) (Volume, error) {
	subject := "name " + spec.Name
	what := fmt.Sprintf("the creation of %d bytes (%d to %d, parameters %s)", spec.Bytes, spec.MinBytes, spec.MaxBytes, spec.digest())
	return exclusively(ctx, c, subject, what, func(ctx context.Context) (Volume, error) {
		ctx = inBackground(ctx)
		w, err := c.connected(ctx)
		if err != nil {
			return Volume{}, err
		}
		d, err := c.findMade(ctx, w, subject, spec.Name)
		if err == nil && d == nil {
			d, err = c.create(ctx, w, subject, spec)
		}
		if err != nil {
			return Volume{}, err
		}
		if d.bytes < spec.MinBytes || spec.MaxBytes > 0 && d.bytes > spec.MaxBytes {
			return Volume{}, errorf(ErrConflict, "volume %q exists as %s with %d bytes, outside the requested range", spec.Name, d.id, d.bytes)
		}
		if made := d.metadata[keyRequest]; made != "" && made != spec.digest() {
			return Volume{}, errorf(ErrConflict, "volume %q exists as %s, made with other parameters", spec.Name, d.id)
		}
		return Volume{ID: d.id, Bytes: d.bytes}, nil
	})
}

// findMade returns this cluster's disk of that name, with its metadata, or nil if there is none and
// none is being made.
func (c *Client) findMade(ctx context.Context, w *watch, subject, name string) (*disk, error) {
	if err := c.awaitOthers(ctx, w, subject); err != nil {
		return nil, err
	}
	if err := c.scan(ctx, w, c.journal.staleSince()); err != nil {
		return nil, err
	}
	var found []*disk
	for _, id := range c.index.named(name) {
		d, err := c.findDisk(ctx, w, id)
		if errors.Is(err, ErrVolumeNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if d.metadata, err = w.readMetadata(ctx, d); err != nil {
			return nil, err
		}
		if owner := ownerOf(d.metadata); d.name == name && (owner == "" || owner == c.Config().ClusterID) {
			found = append(found, d)
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	// Every process picks the same one.
	slices.SortFunc(found, func(a, b *disk) int { return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.id, b.id)) })
	for _, spare := range found[1:] {
		klog.ErrorS(nil, "Two controllers raced on one create and left a spare disk, which is not handed out", "name", name, "volume", found[0].id, "spare", spare.id)
	}
	return found[0], nil
}

func (c *Client) create(ctx context.Context, w *watch, subject string, spec VolumeSpec) (*disk, error) {
	store, release, err := c.place(ctx, w, spec)
	if err != nil {
		return nil, err
	}
	defer release()

	metadata := spec.metadata(c.Config().ClusterID)
	result, task, err := c.runDiskTask(ctx, "CreateDisk", subject, func(ctx context.Context) (ref, error) {
		res, err := methods.CreateDisk_Task(ctx, w.vim, &types.CreateDisk_Task{This: w.diskManager(), Spec: types.VslmCreateSpec{
			Name: spec.Name, CapacityInMB: spec.Bytes >> 20, KeepAfterDeleteVm: new(true), Metadata: toKeyValues(metadata),
			BackingSpec: &types.VslmCreateSpecDiskFileBackingSpec{
				VslmCreateSpecBackingSpec: types.VslmCreateSpecBackingSpec{Datastore: store.ref},
				ProvisioningType:          string(spec.Format),
			},
		}})
		if err != nil {
			return ref{}, err
		}
		return res.Returnval, nil
	})
	if err != nil {
		return nil, fmt.Errorf("creating volume %q on datastore %s: %w", spec.Name, store.name, err)
	}
	object, ok := result.(types.VStorageObject)
	if !ok {
		c.journal.disclaim(task)
		return nil, errorf(ErrUnavailable, "volume %q was created, but vCenter did not describe it", spec.Name)
	}
	d := readDisk(object)
	d.metadata = metadata
	c.index.putDisk(d)
	c.hints.update(d.id, func(h *hint) { h.datastore, h.madeBlank = d.datastore, true })
	return c.winner(ctx, w, subject, task, d)
}

// winner returns the disk to hand out after a create: another one, if a second controller began
// the same create just before us.
func (c *Client) winner(ctx context.Context, w *watch, subject string, task ref, made *disk) (*disk, error) {
	tasks, _, err := c.readJournal(ctx, w)
	if err != nil {
		return nil, err
	}
	if len(rivals(tasks, subject, task)) == 0 {
		return made, nil
	}
	d, err := c.findMade(ctx, w, subject, made.name)
	if err == nil && d == nil {
		return nil, errorf(ErrUnavailable, "volume %q vanished as it was created", made.name)
	}
	return d, err
}
