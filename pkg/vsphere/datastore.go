package vsphere

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/vmware/govmomi/vim25/types"
)

// datastore is what we keep of a datastore. It is never changed once it is shared.
type datastore struct {
	ref         ref
	datacenter  ref
	parent      ref // a folder or a datastore cluster
	name, url   string
	kind        string // VMFS, NFS, vsan, VVOL
	free        int64
	promised    int64 // to thin disks, which have not used it yet
	accessible  bool
	maintenance bool
	hosts       []ref // that can write to it now
	mounts      []ref // the hosts that have it, in whatever state
}

func (w *watch) applyDatastore(update types.ObjectUpdate, datacenter ref) {
	if update.Kind == types.ObjectUpdateKindLeave {
		delete(w.datastores, update.Obj)
		return
	}
	d := &datastore{ref: update.Obj, datacenter: datacenter}
	if old := w.datastores[update.Obj]; old != nil {
		*d = *old
	}
	for _, change := range update.ChangeSet {
		switch change.Name {
		case "summary":
			s, _ := change.Val.(types.DatastoreSummary)
			d.name, d.url, d.kind, d.free, d.accessible = s.Name, s.Url, s.Type, s.FreeSpace, s.Accessible
			d.promised = s.Uncommitted
			d.maintenance = s.MaintenanceMode != "" && s.MaintenanceMode != string(types.DatastoreSummaryMaintenanceModeStateNormal)
		case "parent":
			d.parent, _ = change.Val.(ref)
		case "host":
			mounts, _ := change.Val.(types.ArrayOfDatastoreHostMount)
			d.hosts, d.mounts = writingHosts(mounts.DatastoreHostMount), nil
			for _, mount := range mounts.DatastoreHostMount {
				d.mounts = append(d.mounts, mount.Key)
			}
		}
	}
	w.datastores[update.Obj] = d
}

// refuses says why the datastore cannot take so many more bytes, or "" if it can.
func (d *datastore) refuses(bytes, reserved int64) string {
	switch {
	case !d.accessible:
		return "is inaccessible"
	case d.maintenance:
		return "is in maintenance"
	case d.free-reserved < bytes:
		return fmt.Sprintf("has only %d MiB free", max(d.free-reserved, 0)>>20)
	}
	return ""
}

func writingHosts(mounts []types.DatastoreHostMount) []ref {
	var hosts []ref
	for _, mount := range mounts {
		info := mount.MountInfo
		mounted, accessible := info.Mounted == nil || *info.Mounted, info.Accessible == nil || *info.Accessible
		if mounted && accessible && info.AccessMode != string(types.HostMountModeReadOnly) {
			hosts = append(hosts, mount.Key)
		}
	}
	return hosts
}

func (w *watch) datastore(id ref) *datastore {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.datastores[id]
}

func (w *watch) datastoreName(id ref) string {
	if d := w.datastore(id); d != nil {
		return d.name
	}
	return id.Value
}

func (w *watch) datastoreRefs() []ref {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.datastores))
}

// allDatastores returns the datastores in order of name.
func (w *watch) allDatastores() []*datastore {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.datastores), func(a, b *datastore) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.ref.Value, b.ref.Value))
	})
}
