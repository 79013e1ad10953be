package simulator

import (
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/types"
)

func (s *Sim) controlVM(name string, change func(*vm) error) error {
	return s.control(func() error {
		v := s.vmNamed(name)
		if v == nil {
			return fmt.Errorf("no VM is named %q", name)
		}
		defer s.touch(&v.object)
		return change(v)
	})
}

// AddVM makes a VM. A name can be used again once its VM is destroyed or unregistered, and then means the new VM.
func (s *Sim) AddVM(spec VMSpec) (made VM, err error) {
	err = s.control(func() error {
		v, err := s.addVM(spec)
		if err == nil {
			made = s.describeVM(v)
		}
		return err
	})
	return made, err
}

// PowerOn boots or resumes a VM. It fails if another VM has locked one of its disks.
func (s *Sim) PowerOn(name string) error { return s.controlVM(name, s.powerOn) }

// PowerOff cuts a VM's power, even on an isolated host. It fails if the VM is off.
func (s *Sim) PowerOff(name string) error { return s.controlVM(name, s.powerOff) }

// Suspend suspends a running VM.
func (s *Sim) Suspend(name string) error { return s.controlVM(name, s.suspend) }

// Reset reboots a VM, which vCenter shows as powered on throughout, with the same bootTime.
func (s *Sim) Reset(name string) error { return s.controlVM(name, s.reset) }

// Destroy powers a VM off if need be, and deletes it with every disk that lacks keepAfterDeleteVm.
func (s *Sim) Destroy(name string) error {
	return s.controlVM(name, func(v *vm) error {
		s.halt(v)
		return s.destroy(v)
	})
}

// Unregister removes a VM from the inventory. It must be off or disconnected.
// On an isolated host it runs on, and keeps its locks.
func (s *Sim) Unregister(name string) error { return s.controlVM(name, s.unregister) }

// Register brings an unregistered VM back, under a new reference.
func (s *Sim) Register(name string) error {
	return s.controlVM(name, func(v *vm) error {
		if v.registered {
			return fmt.Errorf("VM %s is registered already", name)
		}
		s.register(v)
		return nil
	})
}

// SetHidden takes away, or gives back, the driver's permission to see a VM.
func (s *Sim) SetHidden(name string, hidden bool) error {
	return s.controlVM(name, func(v *vm) error {
		v.hidden = hidden
		s.permissionChanges++
		return nil
	})
}

// Withhold makes vCenter list one property of a VM in missingSet, with a SystemError. "" ends that.
func (s *Sim) Withhold(name, property string) error {
	return s.controlVM(name, func(v *vm) error {
		v.withheld = property
		s.permissionChanges++
		return nil
	})
}

// SetConnectionState makes a VM orphaned, inaccessible or invalid, or connected again. It runs on meanwhile.
func (s *Sim) SetConnectionState(name string, state types.VirtualMachineConnectionState) error {
	return s.controlVM(name, func(v *vm) error {
		v.remember()
		v.connection = state
		return nil
	})
}

// SetEnableUUID sets or unsets disk.EnableUUID, which is set on a new VM. It counts for disks plugged from now on.
func (s *Sim) SetEnableUUID(name string, on bool) error {
	return s.controlVM(name, func(v *vm) error {
		delete(v.extraConfig, enableUUIDKey)
		if on {
			v.extraConfig[enableUUIDKey] = "TRUE"
		}
		s.reconfigured(v)
		return nil
	})
}

// SetVMChangeTracking turns changed-block tracking on or off for a VM.
func (s *Sim) SetVMChangeTracking(name string, on bool) error {
	return s.controlVM(name, func(v *vm) error {
		v.changeTracking = on
		s.reconfigured(v)
		return nil
	})
}

// SetTemplate marks a VM that is off as a template, or makes it a VM again.
func (s *Sim) SetTemplate(name string, template bool) error {
	return s.controlVM(name, func(v *vm) error {
		if v.power != poweredOff {
			return v.wrongPower(poweredOff)
		}
		v.template = template
		s.reconfigured(v)
		return nil
	})
}

// Reconfigure is an administrator's reconfigure, without a task. For one with a task, log in at AdminURL.
func (s *Sim) Reconfigure(name string, spec types.VirtualMachineConfigSpec) error {
	return s.controlVM(name, func(v *vm) error { return s.reconfigure(v, spec, editor{trusted: true}) })
}

// Attach is an administrator's attach, at the first free slot. The disk is an FCD's ID or a path.
func (s *Sim) Attach(name, disk string) error {
	return s.controlVM(name, func(v *vm) error {
		d, err := s.diskCalled(disk)
		if err != nil {
			return err
		}
		return s.attachDisk(v, d, 0, nil, editor{trusted: true})
	})
}

// Detach is an administrator's detach.
func (s *Sim) Detach(name, disk string) error {
	return s.controlVM(name, func(v *vm) error {
		d, err := s.diskCalled(disk)
		if err != nil {
			return err
		}
		return s.detachDisk(v, d, editor{trusted: true})
	})
}

// SnapshotVM takes a VM snapshot, as a backup tool does. It pins the VM's disks, independent ones aside.
func (s *Sim) SnapshotVM(name, snapshot string) error {
	return s.controlVM(name, func(v *vm) error {
		_, err := s.snapshotVM(v, snapshot)
		return err
	})
}

// RemoveVMSnapshot deletes a VM snapshot.
func (s *Sim) RemoveVMSnapshot(name, snapshot string) error {
	return s.controlSnapshot(name, snapshot, s.removeVMSnapshot)
}

// RevertVMSnapshot powers a VM off, and rolls its devices and the disks that the snapshot covers back.
func (s *Sim) RevertVMSnapshot(name, snapshot string) error {
	return s.controlSnapshot(name, snapshot, s.revertVMSnapshot)
}

func (s *Sim) controlSnapshot(name, snapshot string, change func(*vmSnapshot) error) error {
	return s.controlVM(name, func(v *vm) error {
		i := slices.IndexFunc(v.snapshots, func(sn *vmSnapshot) bool { return sn.name == snapshot })
		if i < 0 {
			return fmt.Errorf("VM %s has no snapshot named %q", name, snapshot)
		}
		return change(v.snapshots[i])
	})
}

// Migrate is vMotion: the VM moves to another host and runs on.
func (s *Sim) Migrate(name, toHost string) error {
	return s.controlVM(name, func(v *vm) error {
		if err := v.reachable(); err != nil {
			return err
		}
		to, err := s.hostNamed(toHost)
		if err != nil {
			return err
		}
		if err := to.checkTakes(v); err != nil {
			return err
		}
		if s.moveVM(v, to); v.power == poweredOn && s.opts.Assumptions.VMotionChangesBootTime {
			v.bootTime = new(time.Now().UTC())
		}
		return nil
	})
}
