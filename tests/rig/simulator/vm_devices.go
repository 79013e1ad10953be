package simulator

import (
	"cmp"
	"os"
	"slices"

	"github.com/vmware/govmomi/vim25/types"
)

// edit checks the device changes of one reconfigure.
type edit struct {
	*Sim
	vm *vm
	by editor
	// after is the hardware as the changes so far would leave it.
	after hardware
	// newKeys are the real keys of new controllers, by the client's temporary ones.
	newKeys map[int32]int32
	index   int32
}

// step makes one checked change.
type step func() error

func (e *edit) plan(changes []types.BaseVirtualDeviceConfigSpec) (steps []step, err error) {
	var added *disk
	for i, change := range changes {
		e.index = int32(i)
		before := len(e.after.slots)
		next, err := e.planOne(change.GetVirtualDeviceConfigSpec())
		if err != nil {
			return nil, err
		}
		if steps = append(steps, next); len(e.after.slots) > before {
			added = e.after.slots[before].disk
		}
	}
	if added != nil && len(e.newKeys) > 0 && e.vm.power == poweredOn {
		e.report(ControllerWithDisk, added)
	}
	return steps, nil
}

func (e *edit) planOne(spec *types.VirtualDeviceConfigSpec) (step, error) {
	switch device := spec.Device.(type) {
	case *types.VirtualDisk:
		switch spec.Operation {
		case types.VirtualDeviceConfigSpecOperationAdd:
			return e.addDisk(device, spec.FileOperation, spec.Profile)
		case types.VirtualDeviceConfigSpecOperationRemove:
			return e.removeDisk(device, spec.FileOperation)
		case types.VirtualDeviceConfigSpecOperationEdit:
			return e.editDisk(device, spec.FileOperation)
		}
	case types.BaseVirtualSCSIController:
		switch spec.Operation {
		case types.VirtualDeviceConfigSpecOperationAdd:
			return e.addController(device)
		case types.VirtualDeviceConfigSpecOperationRemove:
			return e.removeController(device.GetVirtualSCSIController().Key)
		}
	}
	return nil, e.invalid("operation")
}

func (e *edit) invalid(property string) error {
	detail := &types.InvalidDeviceSpec{InvalidVmConfig: types.InvalidVmConfig{Property: property}, DeviceIndex: e.index}
	return faultf(detail, "Invalid configuration for device '%d'.", e.index)
}

func (e *edit) report(kind ViolationKind, d *disk) {
	if !e.by.trusted {
		e.violate(kind, e.vm, d)
	}
}

func (e *edit) addController(device types.BaseVirtualSCSIController) (step, error) {
	scsi := device.GetVirtualSCSIController()
	_, paravirtual := device.(*types.ParaVirtualSCSIController)
	c := controller{bus: scsi.BusNumber, paravirtual: paravirtual, sharing: scsi.SharedBus}
	if len(e.after.controllers) == maxControllers {
		return nil, faultf(&types.TooManyDevices{}, "Number of virtual devices exceeds the maximum for a given controller.")
	}
	if _, taken := e.controller(c.key()); taken || c.bus < 0 || c.bus >= maxControllers {
		return nil, e.invalid("busNumber")
	}
	e.after.controllers, e.newKeys[scsi.Key] = append(e.after.controllers, c), c.key()
	return func() error {
		e.vm.controllers = append(e.vm.controllers, c)
		return nil
	}, nil
}

func (e *edit) removeController(key int32) (step, error) {
	c, ok := e.controller(key)
	if !ok || slices.ContainsFunc(e.after.slots, func(a slot) bool { return a.bus == c.bus }) {
		return nil, e.invalid("key")
	}
	isThis := func(other controller) bool { return other == c }
	e.after.controllers = slices.DeleteFunc(e.after.controllers, isThis)
	return func() error {
		e.vm.controllers = slices.DeleteFunc(e.vm.controllers, isThis)
		return nil
	}, nil
}

func (e *edit) controller(key int32) (controller, bool) {
	for _, c := range e.after.controllers {
		if c.key() == key {
			return c, true
		}
	}
	return controller{}, false
}

var diskModes = []types.VirtualDiskMode{
	types.VirtualDiskModePersistent, types.VirtualDiskModeIndependent_persistent, types.VirtualDiskModeIndependent_nonpersistent,
}

func (e *edit) backingOf(device *types.VirtualDisk) (*types.VirtualDiskFlatVer2BackingInfo, error) {
	backing, ok := device.Backing.(*types.VirtualDiskFlatVer2BackingInfo)
	if !ok || !slices.Contains(diskModes, types.VirtualDiskMode(backing.DiskMode)) {
		return nil, e.invalid("backing")
	}
	return backing, nil
}

func (e *edit) addDisk(device *types.VirtualDisk, operation types.VirtualDeviceConfigSpecFileOperation, profile []types.BaseVirtualMachineProfileSpec) (step, error) {
	backing, err := e.backingOf(device)
	if err != nil {
		return nil, err
	}
	if backing.Datastore != nil {
		if err := e.checkOwnDatacenter(e.vm, *backing.Datastore); err != nil {
			return nil, err
		}
	}
	c, ok := e.controller(cmp.Or(e.newKeys[device.ControllerKey], device.ControllerKey))
	if !ok {
		return nil, faultf(&types.InvalidController{ControllerKey: device.ControllerKey}, "The device '%d' is referring to a nonexisting controller.", e.index)
	}
	if unit := device.UnitNumber; unit == nil || *unit < 0 || *unit >= e.vm.units(c) || e.after.taken(c.bus, *unit) {
		return nil, e.invalid("unitNumber")
	}
	a := slot{bus: c.bus, unit: *device.UnitNumber, mode: backing.DiskMode, byPath: !e.by.byID}
	if a.disk, err = e.diskToAdd(backing.FileName, capacityMB(device, 0), operation); err != nil {
		return nil, err
	}
	if err := e.checkAttachable(a); err != nil {
		return nil, err
	}
	p, err := e.policyOnceAdded(a, profile)
	if err != nil {
		return nil, err
	}
	e.after.slots = append(e.after.slots, a)
	return func() error {
		a.disk.policy = p
		if !e.exists(a.disk) {
			e.store(a.disk)
		}
		e.reportOtherHolders(a.disk)
		if err := e.replaceFile(a.disk, operation); err != nil {
			return err
		}
		if err := e.plug(e.vm, a); err != nil {
			return err
		}
		if e.vm.hold(a); e.vm.writes() {
			a.disk.breakExpiredLocks()
		}
		return nil
	}, nil
}

// reportOtherHolders records the add of a disk that is still another VM's.
func (e *edit) reportOtherHolders(d *disk) {
	lockedByOther := slices.ContainsFunc(d.strayLocks, func(l *strayLock) bool { return l.vm != e.vm })
	switch {
	case lockedByOther || slices.ContainsFunc(d.holders, func(v *vm) bool { return v.writes() || v.registered && !v.host.silent() }):
		e.report(DiskOnTwoVMs, d)
	case d.hasLostConsumer():
		e.report(DiskTakenFromLostHost, d)
	}
}

func (e *edit) diskToAdd(path string, sizeMB int64, operation types.VirtualDeviceConfigSpecFileOperation) (*disk, error) {
	d, err := e.diskAt(path)
	if operation != types.VirtualDeviceConfigSpecFileOperationCreate {
		// The base of a snapshot chain is not to be written to.
		if err == nil && !d.hasRunningPoint(path) {
			return nil, fileLocked(path)
		}
		return d, err
	}
	if err == nil {
		e.report(DestructiveFileOperation, d)
		return nil, faultf(&types.FileAlreadyExists{FileFault: types.FileFault{File: path}}, "Cannot complete the operation because the file %s already exists", path)
	}
	ds, file, err := e.splitPath(cmp.Or(path, e.vm.vmx))
	if err != nil {
		return nil, err
	}
	if sizeMB <= 0 {
		return nil, e.invalid("capacityInKB")
	}
	d = e.newDisk(e.vm.name, ds, sizeMB)
	if d.path = ds.pathOf(file); path == "" || file == "" {
		d.path = ds.newPath(e.vm.name)
	}
	return d, nil
}

func (e *edit) checkAttachable(a slot) error {
	d, v := a.disk, e.vm
	switch {
	case e.after.slotOf(d).disk != nil:
		return e.invalid("backing.fileName")
	case !v.host.mounts(d.datastore):
		return d.datastore.invalid("is not mounted on host " + v.host.name)
	case v.power == poweredOn && d.lockedAgainst(v):
		e.report(LockedDiskAttach, d)
		e.callHook(e.opts.Hooks.Frozen, v)
		return diskLocked("Failed to add disk '%s'.", a.String())
	case d.hasLostConsumer() && e.opts.Assumptions.LostConsumersBlockAdds:
		return invalidState()
	case d.changeTracking && !v.changeTracking:
		return invalidState()
	}
	return nil
}

// policyOnceAdded is the policy that a disk has on its new VM. AttachDisk leaves it as it is. A reconfigure
// gives it the one in the spec, or else the datastore's default.
func (e *edit) policyOnceAdded(a slot, profile []types.BaseVirtualMachineProfileSpec) (p *policy, err error) {
	if p = a.disk.policy; a.byPath {
		if p, err = e.policyIn(profile); err != nil {
			return nil, err
		}
	}
	switch encrypted := a.disk.policy.encrypts(); {
	case encrypted && !e.vm.encrypted:
		return nil, faultf(&types.InvalidDeviceSpec{DeviceIndex: e.index}, "An encrypted disk can be added only to an encrypted virtual machine.")
	case encrypted && !p.encrypts():
		return nil, e.invalid("profile")
	}
	return p, nil
}

// replaceFile empties a disk if the file operation says so.
func (e *edit) replaceFile(d *disk, operation types.VirtualDeviceConfigSpecFileOperation) error {
	if operation != types.VirtualDeviceConfigSpecFileOperationReplace {
		return nil
	}
	e.report(DestructiveFileOperation, d)
	if err := os.WriteFile(d.file, nil, 0o600); err != nil {
		return err
	}
	return d.materialize()
}

func (e *edit) removeDisk(device *types.VirtualDisk, operation types.VirtualDeviceConfigSpecFileOperation) (step, error) {
	a := e.after.slotWhere(func(a slot) bool { return a.key() == device.Key })
	if a.disk == nil || e.vm.pins(a.disk) {
		return nil, e.invalid("key")
	}
	if e.vm.booting() && !e.opts.Assumptions.BootingGuestsReleaseDisks {
		return nil, faultf(&types.GenericVmConfigFault{Reason: "The guest did not release the device"}, "Failed to remove disk '%s'.", a)
	}
	e.after.vacate(a.disk)
	return func() error {
		if a.disk.boot {
			e.report(BootDiskRemoved, a.disk)
		}
		e.noteFailure(e.unplug(e.vm, a))
		e.vm.release(a.disk)
		if operation != "" && e.exists(a.disk) {
			e.report(DestructiveFileOperation, a.disk)
			e.erase(a.disk)
		}
		return nil
	}, nil
}

// editDisk changes a disk's size or mode. An edit describes the whole device, so the rest must be as it is.
func (e *edit) editDisk(device *types.VirtualDisk, operation types.VirtualDeviceConfigSpecFileOperation) (step, error) {
	backing, err := e.backingOf(device)
	if err != nil {
		return nil, err
	}
	a := e.after.slotWhere(func(a slot) bool { return a.key() == device.Key })
	d := a.disk
	switch {
	case d == nil || device.ControllerKey != controller{bus: a.bus}.key() || device.UnitNumber == nil || *device.UnitNumber != a.unit:
		return nil, e.invalid("key")
	case !d.hasRunningPoint(backing.FileName):
		return nil, e.invalid("backing.fileName")
	case backing.DiskMode != a.mode && (e.vm.power != poweredOff || e.vm.pins(d)):
		return nil, e.invalid("backing.diskMode")
	}
	sizeMB := capacityMB(device, d.sizeMB)
	if sizeMB != d.sizeMB {
		if err := e.checkGrowth(d, sizeMB); err != nil {
			return nil, err
		}
	}
	return func() error {
		if i := slices.Index(e.vm.slots, a); i >= 0 {
			e.vm.slots[i].mode = backing.DiskMode
		}
		if err := e.replaceFile(d, operation); err != nil || sizeMB == d.sizeMB {
			return err
		}
		return e.grow(d, sizeMB)
	}, nil
}

// capacityMB takes whichever of a device's two sizes differs from the present one.
func capacityMB(device *types.VirtualDisk, presentMB int64) int64 {
	for _, bytes := range []int64{device.CapacityInBytes, device.CapacityInKB << 10} {
		if bytes != 0 && bytes != presentMB*mib {
			return (bytes + mib - 1) / mib
		}
	}
	return presentMB
}
