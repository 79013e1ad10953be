package simulator

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
)

const fcdTaskPrefix = "vslm.vcenter.VStorageObjectManager."

// managed finds a datastore whose files the caller may manage.
func (s *Sim) managed(c *call, r ref) (*datastore, error) {
	ds, err := s.datastoreAt(r)
	if err != nil {
		return nil, err
	}
	return ds, s.require(c, &ds.entity, FileManagement)
}

func (s *Sim) fcdOn(ds *datastore, id types.ID) (*disk, error) {
	if err := ds.usable(); err != nil {
		return nil, err
	}
	if d := cmp.Or(ds.copies[id.Id], s.byID[id.Id]); d != nil && d.datastore == ds.export && !slices.Contains(ds.export.mislaid, d.id) {
		return d, nil
	}
	return nil, notFound()
}

// fcd finds the disk of a call that has no task.
func (s *Sim) fcd(c *call, datastore ref, id types.ID) (*disk, error) {
	ds, err := s.managed(c, datastore)
	if err != nil {
		return nil, err
	}
	return s.fcdOn(ds, id)
}

// readFCD is fcd for a call that says who has the disk.
func (s *Sim) readFCD(c *call, datastore ref, id types.ID) (*disk, error) {
	d, err := s.fcd(c, datastore, id)
	if err == nil && d.hasLostConsumer() && s.opts.Assumptions.LostConsumersFailReads {
		return nil, hostCommunication()
	}
	return d, err
}

// fcdTask starts a task on a disk. That the disk is missing shows only in the task's result.
func (s *Sim) fcdTask(c *call, name string, datastore ref, id types.ID, change func(*disk) (types.AnyType, error)) (ref, error) {
	ds, err := s.managed(c, datastore)
	if err != nil {
		return ref{}, err
	}
	makesDisk := name == "cloneVStorageObject" || name == "createDiskFromSnapshot"
	var throughConsumer *disk
	if slices.Contains([]string{"createSnapshot", "deleteSnapshot", "extendDisk", "deleteVStorageObject"}, name) {
		throughConsumer = s.byID[id.Id]
	}
	return s.startTask(c, job{
		descriptionID: fcdTaskPrefix + name, on: &ds.entity, throughConsumer: throughConsumer, early: makesDisk && s.opts.Assumptions.RunningCreatesAreListed,
		apply: func(*Injection) (types.AnyType, error) {
			d, err := s.fcdOn(ds, id)
			if err != nil {
				return nil, err
			}
			return change(d)
		},
	}), nil
}

// blueprint is a disk to make.
type blueprint struct {
	name, dir, provisioning string
	datastore               *datastore
	sizeMB                  int64
	profile                 []types.BaseVirtualMachineProfileSpec
}

func (s *Sim) blueprintOn(c *call, backing types.BaseVslmCreateSpecBackingSpec) (b blueprint, err error) {
	file, ok := backing.(*types.VslmCreateSpecDiskFileBackingSpec)
	if !ok {
		return b, invalidArgument("spec.backingSpec")
	}
	b.dir, b.provisioning = file.Path, file.ProvisioningType
	ds, err := s.managed(c, file.Datastore)
	if err != nil {
		return b, err
	}
	b.datastore = ds.export
	return b, nil
}

// draft checks a blueprint, and returns a disk that is yet to be stored.
func (s *Sim) draft(b blueprint) (*disk, error) {
	switch {
	case b.name == "":
		return nil, invalidArgument("name")
	case b.sizeMB <= 0:
		return nil, invalidArgument("capacityInMB")
	}
	if err := cmp.Or(checkProvisioning(b.provisioning), s.admit(b.datastore, b.sizeMB, b.provisioning)); err != nil {
		return nil, err
	}
	if s.opts.Assumptions.UniqueNames && slices.ContainsFunc(s.fcdsOn(b.datastore), func(d *disk) bool { return d.name == b.name }) {
		return nil, faultf(&types.AlreadyExists{Name: b.name}, "The specified key, name, or identifier '%s' already exists.", b.name)
	}
	p, err := s.policyIn(b.profile)
	if err != nil {
		return nil, err
	}
	d := s.newDisk(b.name, b.datastore, b.sizeMB)
	d.id, d.path, d.provisioning, d.policy = newUUID(), b.datastore.newPath(b.dir), b.provisioning, p
	return d, nil
}

func (s *Sim) createDiskTask(c *call, req *types.CreateDisk_Task) (ref, error) {
	spec := req.Spec
	b, err := s.blueprintOn(c, spec.BackingSpec)
	if err != nil {
		return ref{}, err
	}
	b.name, b.sizeMB, b.profile, b.provisioning = spec.Name, spec.CapacityInMB, spec.Profile, cmp.Or(b.provisioning, thin)
	return s.startTask(c, job{
		descriptionID: fcdTaskPrefix + "createDisk", on: &s.own(b.datastore).entity, early: s.opts.Assumptions.RunningCreatesAreListed,
		apply: func(*Injection) (types.AnyType, error) {
			d, err := s.draft(b)
			if err != nil {
				return nil, err
			}
			d.keep = spec.KeepAfterDeleteVm == nil || *spec.KeepAfterDeleteVm
			d.annotate(spec.Metadata, nil)
			s.store(d)
			return s.describeFCD(d), nil
		},
	}), nil
}

func (d *disk) annotate(set []types.KeyValue, remove []string) {
	for _, key := range remove {
		delete(d.metadata, key)
	}
	for _, pair := range set {
		d.metadata[pair.Key] = pair.Value
	}
}

func (d *disk) pairs(prefix string) (pairs []types.KeyValue) {
	for _, key := range slices.Sorted(maps.Keys(d.metadata)) {
		if strings.HasPrefix(key, prefix) {
			pairs = append(pairs, types.KeyValue{Key: key, Value: d.metadata[key]})
		}
	}
	return pairs
}

// consumers are the VMs that vCenter shows for a disk. One that has left the inventory is not among them, though it may run.
func (s *Sim) consumers(d *disk) []*vm {
	return slices.DeleteFunc(slices.Clone(d.holders), func(v *vm) bool {
		assume := s.opts.Assumptions
		return !v.registered || !s.knows(v) || v.slotOf(d).byPath && assume.ReconfigureOmitsConsumer || v.host.lost() && assume.LostConsumersAreNotNamed
	})
}

func (s *Sim) describeFCD(d *disk) types.VStorageObject {
	return s.describeThrough(s.own(d.datastore), d)
}

// describeThrough takes the disk's datastore, or a second datacenter's object for it.
func (s *Sim) describeThrough(ds *datastore, d *disk) types.VStorageObject {
	backing := &types.BaseConfigInfoDiskFileBackingInfo{ProvisioningType: d.provisioning}
	backing.Datastore, backing.FilePath = ds.ref, ds.spell(d.path)
	if top := d.runningPoint(); top != d.path {
		backing.Parent, backing.FilePath = new(*backing), ds.spell(top)
	}
	config := types.VStorageObjectConfigInfo{CapacityInMB: d.sizeMB, ConsumptionType: []string{"disk"}, BaseConfigInfo: types.BaseConfigInfo{
		Id: types.ID{Id: d.id}, Name: d.name, CreateTime: d.created, Backing: backing, KeepAfterDeleteVm: new(d.keep),
		RelocationDisabled: new(d.noRelocations), NativeSnapshotSupported: new(false), ChangedBlockTrackingEnabled: new(d.changeTracking),
	}}
	if !s.opts.Assumptions.NoInlineMetadata {
		config.Metadata = d.pairs("")
	}
	if !s.opts.Assumptions.NoConsumerID {
		for _, v := range s.consumers(d) {
			config.ConsumerId = append(config.ConsumerId, types.ID{Id: v.instanceUUID})
		}
	}
	return types.VStorageObject{Config: config}
}

func (s *Sim) fcdsOn(ds *datastore) (disks []*disk) {
	for _, d := range s.byID {
		if d.datastore == ds.export && !slices.Contains(ds.export.mislaid, d.id) {
			disks = append(disks, d)
		}
	}
	return slices.AppendSeq(disks, maps.Values(ds.copies))
}

// listDisks promises no order, as vCenter does not.
func (s *Sim) listDisks(c *call, req *types.ListVStorageObject) (ids []types.ID, err error) {
	ds, err := s.managed(c, req.Datastore)
	if err != nil {
		return nil, err
	}
	for _, d := range s.fcdsOn(ds) {
		ids = append(ids, types.ID{Id: d.id})
	}
	for _, id := range ds.export.ghosts {
		ids = append(ids, types.ID{Id: id})
	}
	return ids, ds.usable()
}

func (s *Sim) retrieveDisk(c *call, req *types.RetrieveVStorageObject) (types.VStorageObject, error) {
	d, err := s.readFCD(c, req.Datastore, req.Id)
	if err != nil {
		return types.VStorageObject{}, err
	}
	through, err := s.datastoreAt(req.Datastore)
	if err != nil {
		return types.VStorageObject{}, err
	}
	return s.describeThrough(through, d), nil
}

func (s *Sim) retrieveAssociations(c *call, req *types.RetrieveVStorageObjectAssociations) (all []types.VStorageObjectAssociations, err error) {
	for _, spec := range req.Ids {
		answer := types.VStorageObjectAssociations{Id: spec.Id}
		if d, err := s.readFCD(c, spec.Datastore, spec.Id); err != nil {
			answer.Fault = localize(err)
		} else {
			for _, v := range s.consumers(d) {
				answer.VmDiskAssociations = append(answer.VmDiskAssociations,
					types.VStorageObjectAssociationsVmDiskAssociations{VmId: v.ref.Value, DiskKey: v.slotOf(d).key()})
			}
		}
		all = append(all, answer)
	}
	return all, nil
}

func (s *Sim) deleteDiskTask(c *call, req *types.DeleteVStorageObject_Task) (ref, error) {
	return s.fcdTask(c, "deleteVStorageObject", req.Datastore, req.Id, func(d *disk) (types.AnyType, error) {
		if err := s.checkUnused(d); err != nil {
			return nil, err
		}
		if len(d.snapshots) > 0 {
			return nil, invalidState()
		}
		if v := first(d.holders, (*vm).counts); v != nil {
			s.violate(ListedDiskDeleted, v, d)
		}
		if slices.Contains(d.datastore.strangers, d) {
			s.violations = append(s.violations, Violation{Kind: StrangersDiskDeleted, Disk: d.id})
		}
		s.erase(d)
		return nil, nil
	})
}

func (s *Sim) deleteDiskExTask(c *call, req *types.DeleteVStorageObjectEx_Task) (ref, error) {
	return s.deleteDiskTask(c, &types.DeleteVStorageObject_Task{Id: req.Id, Datastore: req.Datastore})
}

// reconcileInventoryTask finds mislaid disks. It leaves the IDs that are listed but NotFound, as users report.
func (s *Sim) reconcileInventoryTask(c *call, req *types.ReconcileDatastoreInventory_Task) (ref, error) {
	ds, err := s.managed(c, req.Datastore)
	if err != nil {
		return ref{}, err
	}
	return s.startTask(c, job{descriptionID: fcdTaskPrefix + "reconcileDatastoreInventory", on: &ds.entity, apply: func(*Injection) (types.AnyType, error) {
		ds.export.mislaid = nil
		return nil, ds.usable()
	}}), nil
}
