package simulator

import (
	"cmp"
	"github.com/vmware/govmomi/vim25/types"
)

// vmCalled returns the VM that a call is on, or whose snapshot it is on.
func (s *Sim) vmCalled(c *call) *vm { return s.objects[c.this].vm }

// vmTask queues a change of the VM that is called. vCenter checks privileges at once, and all else in the task.
func (s *Sim) vmTask(c *call, j job, privileges ...string) (ref, error) {
	v := s.vmCalled(c)
	if err := s.require(c, &v.entity, privileges...); err != nil {
		return ref{}, err
	}
	apply, called := j.apply, v.ref
	j.on, j.queuedOn = &v.entity, v
	j.apply = func(fault *Injection) (types.AnyType, error) {
		if v.ref != called {
			return nil, objectNotFound(called)
		}
		if err := v.reachable(); err != nil {
			return nil, err
		}
		return apply(fault)
	}
	return s.startTask(c, j), nil
}

func (s *Sim) simpleVMTask(c *call, descriptionID, privilege string, change func(*vm) error) (ref, error) {
	v := s.vmCalled(c)
	return s.vmTask(c, job{descriptionID: descriptionID, apply: func(*Injection) (types.AnyType, error) { return nil, change(v) }}, privilege)
}

// vmCall changes the VM that is called, without a task.
func (s *Sim) vmCall(c *call, privilege string, change func(*vm) error) error {
	v := s.vmCalled(c)
	if err := s.require(c, &v.entity, privilege); err != nil {
		return err
	}
	return change(v)
}

func (s *Sim) powerOnTask(c *call, _ *types.PowerOnVM_Task) (ref, error) {
	return s.simpleVMTask(c, "VirtualMachine.powerOn", PowerOn, s.powerOn)
}

func (s *Sim) powerOffTask(c *call, _ *types.PowerOffVM_Task) (ref, error) {
	return s.simpleVMTask(c, "VirtualMachine.powerOff", PowerOff, s.powerOff)
}

func (s *Sim) suspendTask(c *call, _ *types.SuspendVM_Task) (ref, error) {
	return s.simpleVMTask(c, "VirtualMachine.suspend", suspendPrivilege, s.suspend)
}

func (s *Sim) resetTask(c *call, _ *types.ResetVM_Task) (ref, error) {
	return s.simpleVMTask(c, "VirtualMachine.reset", resetPrivilege, s.reset)
}

func (s *Sim) destroyTask(c *call, _ *types.Destroy_Task) (ref, error) {
	return s.simpleVMTask(c, "VirtualMachine.destroy", deletePrivilege, s.destroy)
}

func (s *Sim) shutdownGuest(c *call, _ *types.ShutdownGuest) error {
	return s.vmCall(c, PowerOff, func(v *vm) error {
		if err := v.reachable(); err != nil {
			return err
		}
		return s.powerOff(v)
	})
}

func (s *Sim) rebootGuest(c *call, _ *types.RebootGuest) error {
	return s.vmCall(c, resetPrivilege, s.reset)
}

func (s *Sim) unregisterVM(c *call, _ *types.UnregisterVM) error {
	return s.vmCall(c, unregisterPrivilege, s.unregister)
}

func (s *Sim) reconfigVMTask(c *call, req *types.ReconfigVM_Task) (ref, error) {
	v := s.vmCalled(c)
	j := job{descriptionID: "VirtualMachine.reconfigure", apply: func(fault *Injection) (types.AnyType, error) {
		if err := s.checkDeviceChanges(v, req.Spec.DeviceChange); err != nil {
			return nil, err
		}
		return nil, s.reconfigure(v, req.Spec, editor{fault: fault})
	}}
	var privileges []string
	if len(req.Spec.ExtraConfig) > 0 || req.Spec.Flags != nil {
		privileges = append(privileges, AdvancedConfig)
	}
	for _, change := range req.Spec.DeviceChange {
		spec := change.GetVirtualDeviceConfigSpec()
		if _, isDisk := spec.Device.(*types.VirtualDisk); isDisk {
			j.disks++
		}
		privileges = append(privileges, s.privilegesFor(spec)...)
	}
	return s.vmTask(c, j, privileges...)
}

func (s *Sim) attachDiskTask(c *call, req *types.AttachDisk_Task) (ref, error) {
	ds, err := s.datastoreAt(req.Datastore)
	if err != nil {
		return ref{}, err
	}
	if err := s.require(c, &s.vmCalled(c).entity, privilegesToAdd(s.byID[req.DiskId.Id])...); err != nil {
		return ref{}, err
	}
	return s.simpleVMTask(c, "VirtualMachine.attachDisk", AddExistingDisk, func(v *vm) error {
		d, err := s.fcdOn(ds, req.DiskId)
		if err = cmp.Or(err, s.checkOwnDatacenter(v, ds.ref)); err != nil {
			return err
		}
		if err := s.checkNoSnapshotTask(func(held *disk) bool { return held == d }); err != nil {
			return err
		}
		return s.attachDisk(v, d, req.ControllerKey, req.UnitNumber, editor{})
	})
}

func (s *Sim) detachDiskTask(c *call, req *types.DetachDisk_Task) (ref, error) {
	return s.simpleVMTask(c, "VirtualMachine.detachDisk", RemoveDisk, func(v *vm) error {
		if err := s.checkNoSnapshotTask(func(held *disk) bool { return held.id == req.DiskId.Id }); err != nil {
			return err
		}
		return s.detachDisk(v, s.byID[req.DiskId.Id], editor{})
	})
}
