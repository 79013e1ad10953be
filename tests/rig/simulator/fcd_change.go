package simulator

import (
	"cmp"

	"github.com/vmware/govmomi/vim25/types"
)

func (s *Sim) renameDisk(c *call, req *types.RenameVStorageObject) error {
	d, err := s.fcd(c, req.Datastore, req.Id)
	if err != nil {
		return err
	}
	if req.Name == "" {
		return invalidArgument("name")
	}
	d.name = req.Name
	s.diskChanged(d)
	return nil
}

func (s *Sim) setControlFlags(c *call, req *types.SetVStorageObjectControlFlags) error {
	return s.changeFlags(c, req.Datastore, req.Id, req.ControlFlags, true)
}

func (s *Sim) clearControlFlags(c *call, req *types.ClearVStorageObjectControlFlags) error {
	return s.changeFlags(c, req.Datastore, req.Id, req.ControlFlags, false)
}

func (s *Sim) changeFlags(c *call, datastore ref, id types.ID, flags []string, on bool) error {
	d, err := s.fcd(c, datastore, id)
	if err != nil {
		return err
	}
	for _, flag := range flags {
		switch types.VslmVStorageObjectControlFlag(flag) {
		case types.VslmVStorageObjectControlFlagKeepAfterDeleteVm:
			d.keep = on
		case types.VslmVStorageObjectControlFlagDisableRelocation:
			d.noRelocations = on
		case types.VslmVStorageObjectControlFlagEnableChangedBlockTracking:
			d.changeTracking = on
		default:
			return invalidArgument("controlFlags")
		}
	}
	return nil
}

func (s *Sim) updateMetadataTask(c *call, req *types.VCenterUpdateVStorageObjectMetadataEx_Task) (ref, error) {
	return s.fcdTask(c, "updateVStorageObjectMetadataEx", req.Datastore, req.Id, func(d *disk) (types.AnyType, error) {
		d.annotate(req.Metadata, req.DeleteKeys)
		s.diskChanged(d)
		return nil, nil
	})
}

func (s *Sim) updatePolicyTask(c *call, req *types.UpdateVStorageObjectPolicy_Task) (ref, error) {
	return s.fcdTask(c, "updateVStorageObjectPolicy", req.Datastore, req.Id, func(d *disk) (types.AnyType, error) {
		p, err := s.policyIn(req.Profile)
		if err == nil {
			d.policy = p
		}
		return nil, err
	})
}

func (s *Sim) checkOffline(d *disk) error {
	if err := s.checkUnused(d); err != nil && !s.opts.Assumptions.AttachedDisksExtendAndRelocate {
		return err
	}
	return s.checkHoldersReachable(d)
}

// checkHoldersReachable fails for a disk whose change would need a VM that vCenter cannot reach.
func (s *Sim) checkHoldersReachable(d *disk) error {
	for _, v := range d.holders {
		inInventory := v.registered && s.knows(v)
		if !inInventory && v.writes() {
			return fileLocked(d.path)
		}
		if err := v.reachable(); err != nil && inInventory {
			return err
		}
	}
	if len(d.strayLocks) > 0 {
		return fileLocked(d.path)
	}
	return nil
}

func (s *Sim) extendDiskTask(c *call, req *types.ExtendDisk_Task) (ref, error) {
	return s.fcdTask(c, "extendDisk", req.Datastore, req.Id, func(d *disk) (types.AnyType, error) {
		if err := cmp.Or(s.checkOffline(d), s.checkGrowth(d, req.NewCapacityInMB)); err != nil {
			return nil, err
		}
		return nil, s.grow(d, req.NewCapacityInMB)
	})
}

func (s *Sim) inflateDiskTask(c *call, req *types.InflateDisk_Task) (ref, error) {
	return s.fcdTask(c, "inflateDisk", req.Datastore, req.Id, func(d *disk) (types.AnyType, error) {
		if d.attached() || d.provisioning != thin {
			return nil, invalidState()
		}
		if err := s.admit(d.datastore, d.sizeMB, eager); err != nil {
			return nil, err
		}
		s.reprovision(d, eager)
		return nil, nil
	})
}

func (s *Sim) reprovision(d *disk, provisioning string) {
	s.charge(d, -d.sizeMB)
	d.provisioning = provisioning
	s.charge(d, d.sizeMB)
	s.diskChanged(d)
}

func (s *Sim) relocateDiskTask(c *call, req *types.RelocateVStorageObject_Task) (ref, error) {
	to, err := s.blueprintOn(c, req.Spec.BackingSpec)
	if err != nil {
		return ref{}, err
	}
	return s.fcdTask(c, "relocateVStorageObject", req.Datastore, req.Id, func(d *disk) (types.AnyType, error) {
		if d.noRelocations {
			return nil, invalidState()
		}
		provisioning := cmp.Or(to.provisioning, d.provisioning)
		p, err := s.policyIn(req.Spec.Profile)
		if err := cmp.Or(err, checkProvisioning(provisioning), s.checkOffline(d)); err != nil {
			return nil, err
		}
		if err := s.move(d, to.datastore, to.dir, provisioning); err != nil {
			return nil, err
		}
		d.policy = cmp.Or(p, d.policy)
		return s.describeFCD(d), nil
	})
}

func checkProvisioning(provisioning string) error {
	if provisioning != thin && provisioning != lazyThick && provisioning != eager {
		return invalidArgument("provisioningType")
	}
	return nil
}
