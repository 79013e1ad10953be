package fcd

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
	vslmmethods "github.com/vmware/govmomi/vslm/methods"
	vslmtypes "github.com/vmware/govmomi/vslm/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/task"
)

func keyValues(pairs []types.KeyValue) map[string]string {
	if len(pairs) == 0 {
		return nil
	}
	values := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		values[pair.Key] = pair.Value
	}
	return values
}

func toKeyValues(values map[string]string) []types.KeyValue {
	var pairs []types.KeyValue
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if values[key] != "" {
			pairs = append(pairs, types.KeyValue{Key: key, Value: values[key]})
		}
	}
	return pairs
}

// written is metadata that this process has put on a new disk.
type written struct {
	values map[string]string
	at     time.Time
}

// writtenLifetime is several times what the catalog is reported to take to learn of a disk.
const writtenLifetime = 5 * time.Minute

func (w *written) current() bool { return w != nil && time.Since(w.at) < writtenLifetime }

func (c *Cache) noteWritten(id string, values map[string]string) {
	c.edit(id, func(e *entry) { e.written = &written{values, time.Now()} })
}

// ReadMetadata returns what is recorded on a disk. Where the datastore does not send that along, only the
// catalog has it, and not for a disk's first minute. Until then nobody else can read it either, and so
// nobody has adopted the disk: what this process wrote still stands.
func (f *Disks) ReadMetadata(ctx context.Context, d *Disk) (map[string]string, error) {
	if d.Metadata != nil {
		return d.Metadata, nil
	}
	endpoint, manager, err := f.w.Catalog(ctx)
	if err != nil {
		return nil, session.Unavailable("reading the metadata of volume "+d.ID, err)
	}
	res, err := vslmmethods.VslmRetrieveVStorageObjectMetadata(session.OnDatastore(ctx, d.Datastore), endpoint, &vslmtypes.VslmRetrieveVStorageObjectMetadata{This: manager, Id: types.ID{Id: d.ID}})
	if session.HasFault(err, &types.NotFound{}) {
		if own := f.Cache.get(d.ID).written; own.current() {
			return own.values, nil
		}
		return nil, model.Errorf(model.ErrUnavailable, "cannot read the metadata of volume %s until vCenter's catalog knows it, which takes about a minute; if this lasts, run `govc disk.ls -R -ds %q`", d.ID, f.w.DatastoreName(d.Datastore))
	}
	if err != nil {
		return nil, session.Unavailable("reading the metadata of volume "+d.ID, err)
	}
	return keyValues(res.Returnval), nil
}

// WriteMetadata records values on a disk, and removes the given keys from it.
func (f *Disks) WriteMetadata(ctx context.Context, key serial.Key, d *Disk, values map[string]string, remove []string) error {
	_, _, err := f.tasks.RunOnDisk(ctx, "UpdateVStorageObjectMetadata", key, task.Changing(d.Datastore), func(ctx context.Context) (session.Ref, error) {
		res, err := methods.VCenterUpdateVStorageObjectMetadataEx_Task(ctx, f.w.Vim, &types.VCenterUpdateVStorageObjectMetadataEx_Task{
			This: f.w.DiskManager(), Id: types.ID{Id: d.ID}, Datastore: d.Datastore, Metadata: toKeyValues(values), DeleteKeys: remove,
		})
		if err != nil {
			return session.Ref{}, err
		}
		return res.Returnval, nil
	})
	if err != nil {
		return fmt.Errorf("recording metadata on volume %s: %w", d.ID, err)
	}
	f.Cache.edit(d.ID, func(e *entry) { e.written = nil })
	return nil
}

// AddMetadata is WriteMetadata for keys that nobody else writes. What this process has written before still stands.
func (f *Disks) AddMetadata(ctx context.Context, key serial.Key, d *Disk, values map[string]string) error {
	before := f.Cache.get(d.ID).written
	err := f.WriteMetadata(ctx, key, d, values, nil)
	if err == nil && before.current() {
		all := maps.Clone(before.values)
		maps.Copy(all, values)
		f.Cache.edit(d.ID, func(e *entry) { e.written = &written{all, before.at} })
	}
	return err
}

// ReplaceMetadata leaves a copy with the values, and with nothing else that this driver or CNS has recorded
// on its source.
func (f *Disks) ReplaceMetadata(ctx context.Context, key serial.Key, d *Disk, values map[string]string) error {
	// If the catalog cannot say yet what the copy has inherited, the keys that anything here reads are removed.
	stale := model.RecordKeys()
	if inherited, err := f.ReadMetadata(ctx, d); err == nil {
		stale = slices.DeleteFunc(slices.Collect(maps.Keys(inherited)), func(key string) bool {
			return !strings.HasPrefix(key, "csi.vmdk.dev/") && !strings.HasPrefix(key, "cns.")
		})
	}
	if err := f.WriteMetadata(ctx, key, d, values, slices.DeleteFunc(stale, func(key string) bool { return values[key] != "" })); err != nil {
		return err
	}
	d.Metadata = values
	f.Cache.noteWritten(d.ID, values)
	return nil
}

// ReadCatalog describes many disks with one call to the vslm catalog. That lags behind the datastores,
// so it may leave some out.
func (f *Disks) ReadCatalog(ctx context.Context, ids []string) ([]vslmtypes.VslmVsoVStorageObjectResult, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	endpoint, manager, err := f.w.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	req := vslmtypes.VslmRetrieveVStorageObjects{This: manager}
	for _, id := range ids {
		req.Ids = append(req.Ids, types.ID{Id: id})
	}
	res, err := vslmmethods.VslmRetrieveVStorageObjects(ctx, endpoint, &req)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(res.Returnval, func(r vslmtypes.VslmVsoVStorageObjectResult) bool { return r.Error != nil || r.Name == "" }), nil
}

// WithKeyPrefix returns the IDs of the disks that the catalog shows with a metadata key which begins so.
func (f *Disks) WithKeyPrefix(ctx context.Context, prefix string) (ids []string, _ error) {
	res, err := f.searchCatalog(ctx, vslmtypes.VslmVsoVStorageObjectQuerySpec{
		QueryField:    string(vslmtypes.VslmVsoVStorageObjectQuerySpecQueryFieldEnumMetadataKey),
		QueryOperator: string(vslmtypes.VslmVsoVStorageObjectQuerySpecQueryOperatorEnumStartsWith),
		QueryValue:    []string{prefix},
	})
	for _, id := range res.Id {
		ids = append(ids, strings.ToLower(id.Id))
	}
	return ids, err
}

// searchCatalog returns the first page of the catalog's matches.
func (f *Disks) searchCatalog(ctx context.Context, query vslmtypes.VslmVsoVStorageObjectQuerySpec) (none vslmtypes.VslmVsoVStorageObjectQueryResult, _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	endpoint, manager, err := f.w.Catalog(ctx)
	if err != nil {
		return none, err
	}
	res, err := vslmmethods.VslmListVStorageObjectForSpec(ctx, endpoint, &vslmtypes.VslmListVStorageObjectForSpec{
		This: manager, MaxResult: PageSize, Query: []vslmtypes.VslmVsoVStorageObjectQuerySpec{query},
	})
	if err != nil || res.Returnval == nil {
		return none, err
	}
	return *res.Returnval, nil
}
