package simulator

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
)

const (
	maxControllers = 4
	controllerUnit = 7
	narrowUnits    = 16
	wideUnits      = 65
	// wideSince is the hardware version from which a PVSCSI controller takes 64 disks.
	wideSince = 14
)

// hardware is a VM's SCSI controllers and disks.
type hardware struct {
	controllers []controller
	slots       []slot
}

type controller struct {
	bus         int32
	paravirtual bool
	sharing     types.VirtualSCSISharing
}

// slot is a disk in its place on a VM.
type slot struct {
	disk      *disk
	bus, unit int32
	mode      string
	// byPath is set for a disk that a reconfigure added, rather than AttachDisk.
	byPath bool
}

func (c controller) key() int32 { return 1000 + c.bus }

// key follows from the place, so the next disk there has the same one.
func (a slot) key() int32 {
	if a.unit < narrowUnits {
		return 2000 + narrowUnits*a.bus + a.unit
	}
	return 131072 + 256*a.bus + a.unit
}

func (a slot) independent() bool { return strings.HasPrefix(a.mode, "independent") }

func (a slot) String() string { return fmt.Sprintf("scsi%d:%d", a.bus, a.unit) }

func (h hardware) clone() hardware {
	return hardware{slices.Clone(h.controllers), slices.Clone(h.slots)}
}

func (h hardware) slotWhere(match func(slot) bool) slot {
	if i := slices.IndexFunc(h.slots, match); i >= 0 {
		return h.slots[i]
	}
	return slot{}
}

// slotOf gives a slot without a disk if the disk is not there.
func (h hardware) slotOf(d *disk) slot { return h.slotWhere(func(a slot) bool { return a.disk == d }) }

func (h hardware) taken(bus, unit int32) bool {
	return unit == controllerUnit || slices.ContainsFunc(h.slots, func(a slot) bool { return a.bus == bus && a.unit == unit })
}

func (h *hardware) vacate(d *disk) {
	h.slots = slices.DeleteFunc(h.slots, func(a slot) bool { return a.disk == d })
}

func (v *vm) units(c controller) int32 {
	if c.paravirtual && v.hardwareVersion >= wideSince {
		return wideUnits
	}
	return narrowUnits
}

func (v *vm) hold(a slot) {
	v.slots = append(v.slots, a)
	a.disk.holders = append(a.disk.holders, v)
}

func (v *vm) release(d *disk) {
	v.vacate(d)
	d.holders = slices.DeleteFunc(d.holders, func(h *vm) bool { return h == v })
}

// devices renders hardware. A snapshot's shows the files that it froze, not the deltas on top of them.
func (s *Sim) devices(on *host, h hardware, frozen bool) []types.BaseVirtualDevice {
	var devices []types.BaseVirtualDevice
	for _, c := range h.controllers {
		devices = append(devices, controllerDevice(h, c))
	}
	for i, a := range h.slots {
		devices = append(devices, s.diskDevice(on, a, fmt.Sprintf("Hard disk %d", i+1), frozen))
	}
	return devices
}

func controllerDevice(h hardware, c controller) types.BaseVirtualDevice {
	scsi := types.VirtualSCSIController{HotAddRemove: new(true), SharedBus: c.sharing, ScsiCtlrUnitNumber: controllerUnit}
	if c.sharing == "" {
		scsi.SharedBus = types.VirtualSCSISharingNoSharing
	}
	scsi.Key, scsi.BusNumber, scsi.ControllerKey, scsi.UnitNumber = c.key(), c.bus, 100, new(3+c.bus)
	scsi.DeviceInfo = &types.Description{Label: fmt.Sprintf("SCSI controller %d", c.bus)}
	for _, a := range h.slots {
		if a.bus == c.bus {
			scsi.Device = append(scsi.Device, a.key())
		}
	}
	if c.paravirtual {
		return &types.ParaVirtualSCSIController{VirtualSCSIController: scsi}
	}
	return &types.VirtualLsiLogicSASController{VirtualSCSIController: scsi}
}

func (s *Sim) diskDevice(on *host, a slot, label string, frozen bool) *types.VirtualDisk {
	d := a.disk
	ds := cmp.Or(d.datastore.objectOn(on), s.own(d.datastore))
	backing := &types.VirtualDiskFlatVer2BackingInfo{
		VirtualDeviceFileBackingInfo: types.VirtualDeviceFileBackingInfo{FileName: ds.spell(d.path), Datastore: new(ds.ref)},
		DiskMode:                     a.mode, Uuid: d.uuid, Sharing: string(types.VirtualDiskSharingSharingNone),
		ThinProvisioned: new(d.provisioning == thin), EagerlyScrub: new(d.provisioning == eager),
	}
	if top := d.runningPoint(); top != d.path && !frozen {
		backing.Parent, backing.FileName = new(*backing), ds.spell(top)
	}
	device := &types.VirtualDisk{
		VirtualDevice: types.VirtualDevice{
			Key: a.key(), ControllerKey: controller{bus: a.bus}.key(), UnitNumber: new(a.unit),
			Backing: backing, DeviceInfo: &types.Description{Label: label},
		},
		CapacityInKB: d.sizeMB << 10, CapacityInBytes: d.sizeMB * mib,
	}
	if d.id != "" && (!a.byPath || !s.opts.Assumptions.ReconfigureOmitsDiskID) {
		device.VDiskId = &types.ID{Id: d.id}
	}
	return device
}
