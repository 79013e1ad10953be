package fcd

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/types"
	vslmtypes "github.com/vmware/govmomi/vslm/types"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/task"
)

// Named returns the IDs of the disks that had one of the names at the given time, and perhaps of others.
// The key is that of the tasks which would have made them.
//
// A datastore that could not be searched must not stop every create. Whether it has such a disk is told
// by vCenter's recent tasks, which cover the last minutes, and by the catalog, which covers the time before.
func (f *Disks) Named(ctx context.Context, key serial.Key, since time.Time, names ...string) ([]string, error) {
	if err := f.Scan(ctx, since); err != nil {
		return nil, err
	}
	// These come before the cache is read, since another scan may take in a late list at any moment.
	unsettled, unsearched := f.checkDoubt(key), f.Unsearched(since)
	var ids []string
	for _, name := range names {
		ids = append(ids, f.Cache.Named(name)...)
	}
	if unsettled != nil && len(ids) == 0 {
		return nil, unsettled
	}
	if len(unsearched) == 0 {
		return ids, nil
	}
	made, err := f.madeByRecentTasks(ctx, key, names)
	ids = slices.Concat(ids, made, f.namedInCatalog(ctx, unsearched, names))
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// doubt is a task of ours that did not return its disk, and may still have made it.
type doubt struct {
	datastore    session.Ref
	began, ended time.Time
}

func (c *Cache) doubtOf(key serial.Key) (doubt, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d, doubted := c.doubts[key]
	return d, doubted
}

// setDoubt takes the zero doubt for none.
func (c *Cache) setDoubt(key serial.Key, d doubt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.doubts[key] = d; d == (doubt{}) {
		delete(c.doubts, key)
	}
}

// checkDoubt fails while the datastore to which we last sent a create has not shown what came of it.
func (f *Disks) checkDoubt(key serial.Key) error {
	d, doubted := f.Cache.doubtOf(key)
	if storage := f.w.StorageOf(d.datastore); doubted && storage != nil && !f.searched(storage, d.ended, d.began) {
		f.tasks.Invalidate()
		return model.Errorf(model.ErrUnavailable, "an earlier try may have made the disk on datastore %s, which does not answer", storage.Name())
	}
	f.Cache.setDoubt(key, doubt{})
	return nil
}

func (f *Disks) madeByRecentTasks(ctx context.Context, key serial.Key, names []string) (ids []string, _ error) {
	recent, _, err := f.tasks.ReadRecent(ctx, f.w)
	if err != nil {
		return nil, err
	}
	var tasks []session.Ref
	for _, t := range recent {
		if t.State == types.TaskInfoStateSuccess && task.MayConcern(t, key) && (t.Entity == nil || t.Entity.Type != "VirtualMachine") {
			tasks = append(tasks, t.Task)
		}
	}
	if len(tasks) == 0 {
		return nil, nil
	}
	ended, err := f.w.ReadTasks(ctx, session.PropertiesOf(tasks, "info"))
	if err != nil {
		return nil, session.Unavailable("reading what vCenter's recent tasks have made", err)
	}
	for _, t := range ended {
		if object, ok := t.Result.(types.VStorageObject); ok && slices.Contains(names, object.Config.Name) {
			ids = append(ids, readDisk(object).ID)
		}
	}
	return ids, nil
}

// namedInCatalog returns nothing if the catalog does not answer either. That risks a spare disk, and no data.
func (f *Disks) namedInCatalog(ctx context.Context, on []inventory.Storage, names []string) (ids []string) {
	res, err := f.searchCatalog(ctx, vslmtypes.VslmVsoVStorageObjectQuerySpec{
		QueryField:    string(vslmtypes.VslmVsoVStorageObjectQuerySpecQueryFieldEnumName),
		QueryOperator: string(vslmtypes.VslmVsoVStorageObjectQuerySpecQueryOperatorEnumEquals),
		QueryValue:    names,
	})
	if err != nil {
		klog.InfoS("Neither a datastore nor the disk catalog can say whether a disk exists, so a spare may be made", "name", names[0], "datastore", on[0].Name(), "cause", session.Describe(err))
	}
	for _, entry := range res.QueryResults {
		// Where the datastore shows no URL, any entry may be on it.
		if slices.ContainsFunc(on, func(s inventory.Storage) bool { return s[0].URL == "" || s.IsCalled(entry.DatastoreUrl) }) {
			ids = append(ids, strings.ToLower(entry.Id.Id))
		}
	}
	return ids
}
