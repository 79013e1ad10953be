package inspect

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

// vmdk is a descriptor file that exists.
type vmdk struct {
	vmdkPath
	datastore *inventory.Datastore
	uuid      string // vCenter tells it also while a VM has the file locked, so it shows nothing about locks
}

// InspectImport describes the disk with this ID or path, and changes nothing. It refuses one that
// must not become a volume. While the catalog cannot say whose the disk is, the report has a RecordErr.
func (svc *Service) InspectImport(ctx context.Context, idOrPath string) (model.DiskReport, error) {
	c, err := svc.begin(ctx)
	if err != nil {
		return model.DiskReport{}, err
	}
	if id, ok := handle.Disk(strings.TrimSpace(idOrPath)); ok {
		d, err := c.disks.Find(ctx, id)
		if err != nil {
			return model.DiskReport{}, err
		}
		return c.inspectRegistered(ctx, d)
	}
	file, err := c.findVMDK(ctx, idOrPath)
	if err != nil {
		return model.DiskReport{}, err
	}
	return c.inspectFile(ctx, file)
}

func (c *call) inspectFile(ctx context.Context, file vmdk) (model.DiskReport, error) {
	switch d, err := c.diskOf(ctx, file); {
	case err != nil:
		return model.DiskReport{}, err
	case d != nil:
		return c.inspectRegistered(ctx, d)
	}
	return c.inspectPlain(ctx, file)
}

// diskOf returns the First Class Disk that a file is known to be, or nil. Only registering it tells for certain.
func (c *call) diskOf(ctx context.Context, file vmdk) (*fcd.Disk, error) {
	disks, err := c.disksLike(ctx, file, true)
	if at := slices.IndexFunc(disks, file.isFileOf); at >= 0 && err == nil {
		return disks[at], nil
	}
	return nil, err
}

func (c *call) inspectRegistered(ctx context.Context, d *fcd.Disk) (model.DiskReport, error) {
	if model.IsDraft(d.Name) {
		return model.DiskReport{}, model.Errorf(model.ErrRefused, "disk %s is the unfinished copy %s; restore or clone its source again", d.ID, d.Name)
	}
	metadata, recordErr := c.metadataOf(ctx, d)
	if recordErr != nil && !errors.Is(recordErr, model.ErrUnavailable) {
		return model.DiskReport{}, recordErr
	}
	r, err := c.report(ctx, d, metadata)
	r.RecordErr = recordErr
	if err != nil || r.Cluster != "" { // a disk that a cluster has recorded is a volume, and so no boot disk
		return r, err
	}
	file, err := parseVMDKPath(d.Path)
	store := c.w.Datastore(d.Datastore)
	if err != nil || store == nil {
		return r, model.Errorf(model.ErrRefused, "disk %s is not a VMDK on a datastore of the configured datacenters", d.ID)
	}
	if at := slices.IndexFunc(r.Holders, func(h model.Holder) bool { return h.NodeID == "" }); at >= 0 {
		return r, model.Errorf(model.ErrRefused, "disk %s may be the boot disk of VM %s, which vCenter does not show to %s; give that account read access to the VM", d.ID, r.Holders[at].Name, c.w.Settings.User)
	}
	uses, err := c.usesOf(ctx, file, store, "")
	if err != nil {
		return r, err
	}
	return r, refuseBootDisk(file, uses)
}

func (c *call) inspectPlain(ctx context.Context, file vmdk) (model.DiskReport, error) {
	r := model.DiskReport{Name: file.name(), Path: file.String(), Datastore: file.store, DatastoreURL: file.datastore.URL}
	uses, err := c.usesOf(ctx, file.vmdkPath, file.datastore, file.uuid)
	if err != nil {
		return r, err
	}
	if err := refuseBootDisk(file.vmdkPath, uses); err != nil {
		return r, err
	}
	for _, u := range uses {
		if len(u.device.Files) > 1 && u.device.VolumeID == "" {
			return r, model.Errorf(model.ErrRefused, "%s is part of a snapshot chain of VM %s, and alone lacks some of the data; delete that VM's snapshots first", file, u.vm.Name)
		}
		r.Bytes, r.Holders = u.device.Bytes, append(r.Holders, u.vm.Holder())
	}
	if len(uses) == 0 && file.namedLikeBootDisk() {
		return r, model.Errorf(model.ErrRefused, "%s has its folder's name, as the boot disk of a hidden or unregistered VM would; if it holds only data, register it with `govc disk.register -ds DATASTORE FOLDER/FILE.vmdk` and import the ID that this prints", file)
	}
	if base := file.base(); base != file.vmdkPath {
		if parent, err := c.statVMDK(ctx, base, file.datastore); err != nil || parent != nil {
			return r, model.Errorf(model.ErrRefused, "%s seems to be a snapshot's delta of %s; consolidate the two, and import that", file, base)
		}
	}
	return r, nil
}

// errNoDatastore is also a denial, since another vCenter may have the datastore.
var errNoDatastore = model.Errorf(model.ErrVolumeNotFound, "no datastore is named")

// findVMDK resolves a path. Datacenters can have datastores of one name, so it looks in each.
func (c *call) findVMDK(ctx context.Context, text string) (vmdk, error) {
	p, err := parseVMDKPath(text)
	if err != nil {
		return vmdk{}, err
	}
	var names []string
	var found []vmdk
	searched := map[string]bool{}
	for _, store := range c.w.AllDatastores() {
		names = append(names, store.Name)
		if named := store.Name == p.store || path.Base(store.URL) == p.store; !named || searched[store.URL] {
			continue
		}
		searched[store.URL] = true
		file, err := c.statVMDK(ctx, vmdkPath{store.Name, p.file}, store)
		switch {
		case file != nil:
			found = append(found, *file)
		case extentSuffix.MatchString(p.file):
			return vmdk{}, model.Errorf(model.ErrInvalid, "%s is not a disk's descriptor; name %s", p, vmdkPath{p.store, extentSuffix.ReplaceAllString(p.file, ".vmdk")})
		case err != nil:
			return vmdk{}, err
		}
	}
	switch {
	case len(searched) == 0:
		return vmdk{}, model.Errorf(model.ErrInvalid, "%w %q; the vCenter account sees: %s", errNoDatastore, p.store, model.Summarize(names))
	case len(found) == 0:
		return vmdk{}, model.Errorf(model.ErrVolumeNotFound, "%s does not exist; Storage vMotion or Storage DRS may have moved it", p)
	case len(found) > 1:
		return vmdk{}, model.Errorf(model.ErrInvalid, "%s exists on %d datastores of that name; write it as %s or %s", p, len(found), found[0].byURL(), found[1].byURL())
	}
	return found[0], nil
}

func (f vmdk) byURL() string { return strings.TrimRight(f.datastore.URL, "/") + "/" + f.file }

// statVMDK returns nil if the file does not exist. It needs no privilege to browse the datastore.
func (c *call) statVMDK(ctx context.Context, p vmdkPath, store *inventory.Datastore) (*vmdk, error) {
	uuid, err := c.disks.BackingUUID(ctx, &fcd.Disk{Path: p.String(), Datastore: store.Ref})
	switch {
	case session.HasFault(err, &types.FileNotFound{}):
		return nil, nil
	case err != nil:
		return nil, session.Unavailable("reading "+p.String(), err)
	}
	return &vmdk{p, store, uuid}, nil
}

func (f vmdk) isFileOf(d *fcd.Disk) bool {
	p, err := parseVMDKPath(d.Path)
	return err == nil && (p == f.vmdkPath || p.base() == f.vmdkPath)
}

// disksLike returns the First Class Disks whose path may be the file's. vCenter has no look-up by path,
// so it reads each disk on the datastore. With trustHints it skips those that have another file name in the
// catalog or, if that lacks them, had one when they were last read here. Either can be out of date.
func (c *call) disksLike(ctx context.Context, file vmdk, trustHints bool) ([]*fcd.Disk, error) {
	ids, err := c.disks.ListOn(ctx, file.datastore.Ref)
	if err != nil {
		return nil, session.Unavailable("listing the disks on datastore "+file.store, err)
	}
	if trustHints {
		hints := c.pathHints(ctx, ids)
		ids = slices.DeleteFunc(ids, func(id string) bool {
			p, err := parseVMDKPath(hints[id])
			return err == nil && p.base().name() != file.base().name()
		})
	}
	found, err := worker.Collect(ctx, session.MaxBackgroundCalls, ids, func(ctx context.Context, id string) (*fcd.Disk, error) {
		d, err := c.disks.Retrieve(ctx, id, file.datastore.Ref)
		if err != nil {
			return nil, session.Unavailable("reading disk "+id, err)
		}
		if d != nil {
			c.lastPaths.Store(id, d.Path)
		}
		return d, nil
	})
	return slices.DeleteFunc(found, func(d *fcd.Disk) bool { return d == nil || !MayBeSameVMDK(d.Path, file.String()) }), err
}

func (c *call) pathHints(ctx context.Context, ids []string) map[string]string {
	hints := map[string]string{}
	for page := range slices.Chunk(ids, fcd.PageSize) {
		results, _ := c.disks.ReadCatalog(ctx, page) // without it, each disk is read
		for _, r := range results {
			hints[r.Id.Id] = r.DiskPath
			c.lastPaths.Delete(r.Id.Id)
		}
	}
	for _, id := range ids {
		if last, ok := c.lastPaths.Load(id); ok {
			hints[id] = last.(string)
		}
	}
	return hints
}

type claimRequest struct {
	names    model.Record
	takeFrom string
}

func (r claimRequest) String() string {
	return fmt.Sprintf("its import as %q from %q", r.names, r.takeFrom)
}

// ClaimDisk sets keepAfterDeleteVm on a disk, and records it as this cluster's. It refuses a disk
// that is recorded under a cluster-id other than this one and takeFrom.
func (svc *Service) ClaimDisk(ctx context.Context, volumeID string, names model.Record, takeFrom string) error {
	names.Cluster = svc.Conn.Config().ClusterID
	_, err := serial.OnVolume(ctx, svc.Ops, volumeID, claimRequest{names, takeFrom}, svc.begin, func(ctx context.Context, c *call) (struct{}, error) {
		return struct{}{}, c.claim(ctx, volumeID, names, takeFrom)
	})
	return err
}

func (c *call) claim(ctx context.Context, volumeID string, names model.Record, takeFrom string) error {
	d, err := c.disks.Find(ctx, volumeID)
	if err != nil {
		return err
	}
	metadata, err := c.metadataOf(ctx, d)
	if err != nil {
		return err
	}
	if owner := model.OwnerOf(metadata); owner != "" && owner != names.Cluster && owner != takeFrom {
		return model.Errorf(model.ErrRefused, "cluster-id %q has just recorded volume %s as its own", owner, d.ID)
	}
	// Our own key is written even where CNS's says the same, since CNS may drop its record.
	values := map[string]string{model.KeyCluster: names.Cluster, model.KeyPV: names.PV, model.KeyPVC: names.PVC, model.KeyPVCNamespace: names.PVCNamespace}
	recorded := metadata[model.KeyCluster] != "" && model.RecordOf(metadata) == names
	if err := c.disks.Protect(ctx, d); err != nil || recorded {
		return err
	}
	return c.disks.WriteMetadata(ctx, serial.VolumeKey(d.ID), d, values, nil)
}
