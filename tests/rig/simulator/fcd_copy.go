package simulator

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/types"
)

const maxSnapshots = 32

// draftCopy is draft for a clone or a restore, which starts without keepAfterDeleteVm.
func (s *Sim) draftCopy(source *disk, b blueprint) (*disk, error) {
	b.provisioning = cmp.Or(b.provisioning, source.provisioning)
	d, err := s.draft(b)
	if err != nil {
		return nil, err
	}
	if !s.opts.Assumptions.CopiesGetFreshUUID {
		d.uuid = source.uuid
	}
	if s.opts.Assumptions.CopiesInheritMetadata {
		maps.Copy(d.metadata, source.metadata)
	}
	return d, nil
}

func (s *Sim) cloneDiskTask(c *call, req *types.CloneVStorageObject_Task) (ref, error) {
	spec := req.Spec
	b, err := s.blueprintOn(c, spec.BackingSpec)
	if err != nil {
		return ref{}, err
	}
	return s.fcdTask(c, "cloneVStorageObject", req.Datastore, req.Id, func(source *disk) (types.AnyType, error) {
		if source.attached() && s.opts.APIVersion != VSphere8 {
			return nil, invalidState()
		}
		b.name, b.sizeMB, b.profile = spec.Name, source.sizeMB, spec.Profile
		d, err := s.draftCopy(source, b)
		if err := cmp.Or(err, s.checkHoldersReachable(source), s.checkDependent(source)); err != nil {
			return nil, err
		}
		if err := source.copyTo(d.file); err != nil {
			return nil, err
		}
		d.keep = isTrue(spec.KeepAfterDeleteVm)
		d.annotate(spec.Metadata, nil)
		s.store(d)
		return s.describeFCD(d), nil
	})
}

func (s *Sim) createSnapshotTask(c *call, req *types.VStorageObjectCreateSnapshot_Task) (ref, error) {
	return s.snapshotTask(c, "createSnapshot", req.Datastore, req.Id, func(d *disk, vmBusy bool) (types.AnyType, error) {
		if vmBusy {
			return nil, invalidState()
		}
		sn, err := s.snapshotDisk(d, req.Description)
		if err != nil {
			return nil, err
		}
		return types.ID{Id: sn.id}, nil
	})
}

func (s *Sim) snapshotDisk(d *disk, description string) (*diskSnapshot, error) {
	if len(d.snapshots) == maxSnapshots {
		return nil, faultf(&types.TooManySnapshotLevels{}, "The maximum number of snapshot levels has been reached.")
	}
	if err := cmp.Or(s.checkHoldersReachable(d), s.checkDependent(d), s.admit(d.datastore, 0, thin)); err != nil {
		return nil, err
	}
	sn := &diskSnapshot{id: newUUID(), description: description, file: s.newFile(), sizeMB: d.sizeMB, created: time.Now().UTC()}
	if err := d.copyTo(sn.file); err != nil {
		return nil, err
	}
	d.snapshots = append(d.snapshots, sn)
	s.backingChanged(d)
	return sn, nil
}

func (d *disk) snapshotIndex(id types.ID) (int, error) {
	i := slices.IndexFunc(d.snapshots, func(sn *diskSnapshot) bool { return sn.id == id.Id })
	if i < 0 {
		return 0, notFound()
	}
	return i, nil
}

func (s *Sim) dropSnapshots(d *disk, from, to int) {
	for _, sn := range d.snapshots[from:to] {
		s.noteFailure(os.Remove(sn.file))
	}
	d.snapshots = slices.Delete(d.snapshots, from, to)
	s.backingChanged(d)
}

func (s *Sim) deleteSnapshotTask(c *call, req *types.DeleteSnapshot_Task) (ref, error) {
	return s.snapshotTask(c, "deleteSnapshot", req.Datastore, req.Id, func(d *disk, vmBusy bool) (types.AnyType, error) {
		i, err := d.snapshotIndex(req.SnapshotId)
		if err := cmp.Or(err, s.checkHoldersReachable(d)); err != nil {
			return nil, err
		}
		if !vmBusy {
			s.dropSnapshots(d, i, i+1)
			return nil, nil
		}
		if !s.opts.Assumptions.FailedDeletesLeaveNoDelta {
			d.hiddenDelta = true
			s.dropSnapshots(d, i, i+1)
		}
		return nil, invalidState()
	})
}

func (s *Sim) retrieveSnapshotInfo(c *call, req *types.RetrieveSnapshotInfo) (info types.VStorageObjectSnapshotInfo, err error) {
	d, err := s.fcd(c, req.Datastore, req.Id)
	if err != nil {
		return info, err
	}
	for _, sn := range d.snapshots {
		info.Snapshots = append(info.Snapshots, types.VStorageObjectSnapshotInfoVStorageObjectSnapshot{
			Id: &types.ID{Id: sn.id}, CreateTime: sn.created, Description: sn.description,
		})
	}
	return info, nil
}

func (s *Sim) createDiskFromSnapshotTask(c *call, req *types.CreateDiskFromSnapshot_Task) (ref, error) {
	return s.fcdTask(c, "createDiskFromSnapshot", req.Datastore, req.Id, func(source *disk) (types.AnyType, error) {
		i, err := source.snapshotIndex(req.SnapshotId)
		if err != nil {
			return nil, err
		}
		sn := source.snapshots[i]
		d, err := s.draftCopy(source, blueprint{name: req.Name, dir: req.Path, datastore: source.datastore, sizeMB: sn.sizeMB, profile: req.Profile})
		if err != nil {
			return nil, err
		}
		if err := copySparse(d.file, sn.file); err != nil {
			return nil, err
		}
		s.store(d)
		return s.describeFCD(d), nil
	})
}

// revertDiskTask also deletes the snapshots that were taken after the one that it goes back to.
func (s *Sim) revertDiskTask(c *call, req *types.RevertVStorageObject_Task) (ref, error) {
	return s.fcdTask(c, "revertVStorageObject", req.Datastore, req.Id, func(d *disk) (types.AnyType, error) {
		i, err := d.snapshotIndex(req.SnapshotId)
		if err != nil {
			return nil, err
		}
		if d.attached() {
			return nil, invalidState()
		}
		s.dropSnapshots(d, i+1, len(d.snapshots))
		return nil, copySparse(d.file, d.snapshots[i].file)
	})
}
