package simulator

import (
	"cmp"
	"slices"
)

// sharedExport finds the Shared datastore of that name in an earlier Sim of the Group, or nil.
func (s *Sim) sharedExport(name string) *datastore {
	for _, other := range s.sims[:slices.Index(s.sims, s)] {
		if ds := first(other.datastores, func(ds *datastore) bool { return ds.shared && ds.name == name }); ds != nil {
			return ds.export
		}
	}
	return nil
}

// discover makes the disks that another vCenter has put on a datastore known to this one.
func (s *Sim) discover(export *datastore) {
	for _, d := range export.sim.byPath {
		if d.datastore == export {
			s.index(d)
			s.catalog.put(d, s.own(export))
		}
	}
}

// vCenters are the Sims that mount the datastore.
func (ds *datastore) vCenters() (sims []*Sim) {
	for _, object := range ds.export.objects {
		if !slices.Contains(sims, object.sim) {
			sims = append(sims, object.sim)
		}
	}
	return sims
}

// own returns this vCenter's object for a datastore, which may be given as another's.
func (s *Sim) own(ds *datastore) *datastore {
	if ds.sim == s {
		return ds
	}
	return cmp.Or(first(ds.export.objects, func(object *datastore) bool { return object.sim == s }), ds)
}

// knows reports whether the VM is, or last was, in this vCenter's inventory.
func (s *Sim) knows(v *vm) bool { return v.host.sim == s }

// checkUnused fails a task that needs a disk to be on no VM. Of another vCenter's VMs it meets only the locks.
func (s *Sim) checkUnused(d *disk) error {
	if slices.ContainsFunc(d.holders, func(v *vm) bool { return s.knows(v) && v.counts() }) ||
		slices.ContainsFunc(d.strayLocks, func(l *strayLock) bool { return s.knows(l.vm) }) {
		return invalidState()
	}
	if d.lockedAgainst(nil) {
		return fileLocked(d.path)
	}
	return nil
}
