package simulator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Destination is a place in another vCenter of the Group.
type Destination struct {
	Sim *Sim
	// Host and Datastore are the Sim's first unless set.
	Host, Datastore string
}

// MoveVM is cross-vCenter vMotion. The VM runs on with its UUIDs, under a new reference, and this vCenter
// forgets it. Its disks keep their IDs and snapshots. Those that the new host cannot reach move to the Destination's
// datastore, where they have the storage policy of the same name, or none. A VM with a task or a VM snapshot is refused.
func (s *Sim) MoveVM(name string, to Destination) error {
	return s.controlVM(name, func(v *vm) error {
		other := to.Sim
		if other == nil || other == s || other.world != s.world {
			return errors.New("the destination must be another vCenter of the same group")
		}
		h, err := other.hostNamed(cmp.Or(to.Host, other.hosts[0].name))
		if err != nil {
			return err
		}
		ds, err := other.datastoreNamed(cmp.Or(to.Datastore, other.datastores[0].name))
		if err != nil {
			return err
		}
		if err := cmp.Or(v.reachable(), h.reachable(), other.checkAdopts(v, h, ds)); err != nil {
			return err
		}
		s.forget(v)
		other.adopt(v, h, ds)
		return nil
	})
}

func (s *Sim) checkAdopts(v *vm, h *host, ds *datastore) error {
	if namesake := s.vmNamed(v.name); namesake != nil && namesake.registered {
		return fmt.Errorf("the VM name %q is taken", v.name)
	}
	if len(v.queue) > 0 || len(v.snapshots) > 0 {
		return fmt.Errorf("VM %s has a task or a snapshot", v.name)
	}
	for _, a := range v.slots {
		d := a.disk
		switch {
		case h.mounts(d.datastore):
		case !h.mounts(ds):
			return ds.invalid("is not mounted on host " + h.name)
		case len(d.holders) > 1:
			return fmt.Errorf("disk %s is also on another VM", d.label())
		default:
			if err := s.admit(ds, d.sizeMB, d.provisioning); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Sim) forget(v *vm) {
	isThis := func(other *vm) bool { return other == v }
	s.displace(&v.entity)
	s.touch(&v.host.object)
	s.vms = slices.DeleteFunc(s.vms, isThis)
	delete(s.vmByName, v.name)
	for _, uuid := range []string{v.uuid, v.instanceUUID} {
		s.vmsByUUID[uuid] = slices.DeleteFunc(s.vmsByUUID[uuid], isThis)
	}
}

func (s *Sim) adopt(v *vm, h *host, ds *datastore) {
	v.host = h
	for _, a := range v.slots {
		d := a.disk
		if h.mounts(d.datastore) {
			continue
		}
		s.relocate(d, ds, v.name, d.provisioning)
		if d.policy != nil {
			d.policy = first(s.policies, func(p *policy) bool { return p.name == d.policy.name })
		}
		if d.boot {
			v.vmx = ds.pathOf(v.name + "/" + v.name + ".vmx")
		}
	}
	s.enrol(v)
	s.reconfigured(v)
}
