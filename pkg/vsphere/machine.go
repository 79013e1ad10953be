package vsphere

import (
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/types"
)

var machineProperties = []string{
	"name", "snapshot",
	"config.uuid", "config.instanceUuid", "config.changeVersion", "config.hardware.device",
	"config.changeTrackingEnabled", "config.extraConfig", "config.flags.diskUuidEnabled",
	"runtime.powerState", "runtime.connectionState", "runtime.host", "runtime.bootTime",
}

// machine is what we keep of a VM at one moment. It is never changed once it is shared.
type machine struct {
	ref                ref
	name               string
	uuid, instanceUUID string
	version            string // config.changeVersion
	power              types.VirtualMachinePowerState
	connection         types.VirtualMachineConnectionState
	host               ref
	bootTime           time.Time
	changeTracking     bool
	uuidSetting        bool // disk.EnableUUID
	uuidFlag           bool // the same setting, as vCenter reports it among the flags
	unreadable         bool // vCenter withheld a property
	snapshots          []vmSnapshot
	hardware
}

// hardware is the part of a device list that matters for disks.
type hardware struct {
	disks       []device
	controllers []controller
	taken       []slot // by devices of any kind
}

type slot struct{ controller, unit int32 }

type controller struct {
	key, bus int32
	usable   bool // paravirtual, and not shared with other VMs
}

// device is a virtual disk on a VM.
type device struct {
	key int32
	slot
	volumeID  string   // empty for a plain VMDK, or if vCenter does not say
	files     []string // the running point first, then its parents
	datastore ref
	uuid      string // as the guest sees it
	mode      DiskMode
	bytes     int64
	spec      *types.VirtualDisk // an edit must repeat all that it does not change
}

type vmSnapshot struct {
	ref  ref
	name string
}

func (m *machine) state() VMState {
	if m.connection != types.VirtualMachineConnectionStateConnected || m.unreadable || m.version == "" {
		return VMUnreachable
	}
	switch m.power {
	case types.VirtualMachinePowerStatePoweredOn:
		return VMRunning
	case types.VirtualMachinePowerStateSuspended:
		return VMSuspended
	case types.VirtualMachinePowerStatePoweredOff:
		return VMPoweredOff
	}
	return VMUnreachable
}

// is reports whether one of a disk's consumer IDs means this VM. The API does not say which kind
// of ID a consumer is.
func (m *machine) is(consumer string) bool {
	return consumer == m.ref.Value || strings.EqualFold(consumer, m.instanceUUID) || strings.EqualFold(consumer, m.uuid)
}

// find returns the device for a volume. The path, if known, identifies a device that has no ID.
func (h hardware) find(volumeID, path string) (device, bool) {
	for _, d := range h.disks {
		if d.volumeID == volumeID || d.volumeID == "" && path != "" && slices.Contains(d.files, path) {
			return d, true
		}
	}
	return device{}, false
}

// set takes in one property. A nil value unsets it.
func (m *machine) set(name string, value types.AnyType) {
	switch name {
	case "name":
		m.name, _ = value.(string)
	case "config.uuid":
		// A VM that turns inaccessible loses its configuration, but is still the same node.
		if uuid, _ := value.(string); uuid != "" {
			m.uuid = strings.ToLower(uuid)
		}
	case "config.instanceUuid":
		m.instanceUUID, _ = value.(string)
	case "config.changeVersion":
		m.version, _ = value.(string)
	case "config.changeTrackingEnabled":
		m.changeTracking, _ = value.(bool)
	case "config.flags.diskUuidEnabled":
		m.uuidFlag, _ = value.(bool)
	case "config.extraConfig":
		options, _ := value.(types.ArrayOfOptionValue)
		m.uuidSetting = slices.ContainsFunc(options.OptionValue, enablesUUID)
	case "config.hardware.device":
		// Without a list, the last one is the best record of what the VM may still hold.
		if devices, ok := value.(types.ArrayOfVirtualDevice); ok {
			m.hardware = readHardware(devices.VirtualDevice)
		}
	case "runtime.powerState":
		m.power, _ = value.(types.VirtualMachinePowerState)
	case "runtime.connectionState":
		m.connection, _ = value.(types.VirtualMachineConnectionState)
	case "runtime.host":
		m.host, _ = value.(ref)
	case "runtime.bootTime":
		m.bootTime, _ = value.(time.Time)
	case "snapshot":
		info, _ := value.(types.VirtualMachineSnapshotInfo)
		m.snapshots = flattenSnapshots(info.RootSnapshotList)
	}
}

func enablesUUID(option types.BaseOptionValue) bool {
	o := option.GetOptionValue()
	value, _ := o.Value.(string)
	return strings.EqualFold(o.Key, "disk.EnableUUID") && (strings.EqualFold(value, "true") || value == "1")
}

func flattenSnapshots(trees []types.VirtualMachineSnapshotTree) []vmSnapshot {
	var all []vmSnapshot
	for _, tree := range trees {
		all = append(all, vmSnapshot{tree.Snapshot, tree.Name})
		all = append(all, flattenSnapshots(tree.ChildSnapshotList)...)
	}
	return all
}

func readHardware(devices []types.BaseVirtualDevice) hardware {
	var h hardware
	for _, base := range devices {
		d := base.GetVirtualDevice()
		at := slot{d.ControllerKey, -1}
		if d.UnitNumber != nil {
			at.unit = *d.UnitNumber
			h.taken = append(h.taken, at)
		}
		switch typed := base.(type) {
		case *types.VirtualDisk:
			h.disks = append(h.disks, readDevice(typed, at))
		case types.BaseVirtualSCSIController:
			scsi := typed.GetVirtualSCSIController()
			_, paravirtual := base.(*types.ParaVirtualSCSIController)
			shared := scsi.SharedBus != "" && scsi.SharedBus != types.VirtualSCSISharingNoSharing
			h.controllers = append(h.controllers, controller{key: d.Key, bus: scsi.BusNumber, usable: paravirtual && !shared})
		}
	}
	return h
}

func readDevice(disk *types.VirtualDisk, at slot) device {
	d := device{key: disk.Key, slot: at, spec: disk, bytes: max(disk.CapacityInBytes, disk.CapacityInKB<<10)}
	if disk.VDiskId != nil {
		d.volumeID = strings.ToLower(disk.VDiskId.Id)
	}
	if file, ok := disk.Backing.(types.BaseVirtualDeviceFileBackingInfo); ok {
		info := file.GetVirtualDeviceFileBackingInfo()
		d.files = []string{info.FileName}
		if info.Datastore != nil {
			d.datastore = *info.Datastore
		}
	}
	switch backing := disk.Backing.(type) {
	case *types.VirtualDiskFlatVer2BackingInfo:
		d.uuid, d.mode = guestUUID(backing.Uuid), DiskMode(backing.DiskMode)
		for parent := backing.Parent; parent != nil; parent = parent.Parent {
			d.files = append(d.files, parent.FileName)
		}
	case *types.VirtualDiskSeSparseBackingInfo:
		d.uuid, d.mode = guestUUID(backing.Uuid), DiskMode(backing.DiskMode)
		for parent := backing.Parent; parent != nil; parent = parent.Parent {
			d.files = append(d.files, parent.FileName)
		}
	}
	return d
}

var uuidSeparators = strings.NewReplacer("-", "", " ", "")

// guestUUID turns either of vSphere's spellings of a backing UUID into the guest's.
func guestUUID(uuid string) string { return strings.ToLower(uuidSeparators.Replace(uuid)) }
