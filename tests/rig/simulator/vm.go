package simulator

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/guestdisk"
)

const (
	poweredOn     = types.VirtualMachinePowerStatePoweredOn
	poweredOff    = types.VirtualMachinePowerStatePoweredOff
	suspended     = types.VirtualMachinePowerStateSuspended
	connected     = types.VirtualMachineConnectionStateConnected
	enableUUIDKey = "disk.EnableUUID"
)

type vm struct {
	entity
	hardware
	uuid, instanceUUID, vmx string
	hardwareVersion         int
	host                    *host
	registered, destroyed   bool
	connection              types.VirtualMachineConnectionState
	// power is the truth, and lastKnownPower what vCenter saw before it lost touch.
	power, lastKnownPower types.VirtualMachinePowerState
	bootTime              *time.Time
	modified              time.Time
	withheld              string // a property that vCenter fails to give
	changeTracking        bool
	encrypted, template   bool
	annotation            string
	extraConfig           map[string]string
	snapshots             []*vmSnapshot
	// diskless is set while the VM runs on a host without storage, and lockBroken once another VM has opened one of its disks.
	diskless, lockBroken bool
	noRestart            bool
	failover             *failover
	boot                 *guestBoot
	// guestCopy is the old copy that the guest belongs to, if it does not belong to the registered VM.
	guestCopy *oldCopy
	// queue has the unfinished tasks, the running one first.
	queue    []*task
	guest    *guestdisk.Guest
	sysfs    string
	lastHook chan struct{}
}

func (s *Sim) addVM(spec VMSpec) (*vm, error) {
	if old := s.vmNamed(spec.Name); spec.Name == "" || old != nil && old.registered {
		return nil, fmt.Errorf("the VM name %q is empty or taken", spec.Name)
	}
	h, err := s.hostNamed(cmp.Or(spec.Host, s.hosts[len(s.vms)%len(s.hosts)].name))
	if err != nil {
		return nil, err
	}
	controllers := cmp.Or(spec.Controllers, s.opts.Controllers)
	if controllers < 1 || controllers > maxControllers {
		return nil, fmt.Errorf("VM %s: %d SCSI controllers, but a VM has 1 to %d", spec.Name, controllers, maxControllers)
	}
	v := &vm{
		uuid: strings.ToLower(cmp.Or(spec.UUID, uuidWithPrefix("42"))), instanceUUID: uuidWithPrefix("50"),
		hardwareVersion: cmp.Or(spec.HardwareVersion, s.opts.HardwareVersion), host: h, connection: connected,
		power: poweredOff, modified: time.Now(), extraConfig: map[string]string{enableUUIDKey: "TRUE"},
	}
	v.name, v.vm, v.noRole, v.encrypted, v.noRestart = spec.Name, v, spec.NoRole, spec.Encrypted, spec.NoHARestart
	if !spec.PoweredOff {
		v.power, v.bootTime = poweredOn, new(time.Now().UTC())
	}
	v.lastKnownPower = v.power
	// A host that mounts none of the datastores still has somewhere to boot from.
	home := s.datastores[max(0, slices.IndexFunc(s.datastores, h.mounts))]
	dir := spec.Name
	if s.vmByName[spec.Name] != nil || s.byPath[home.pathOf(dir+"/"+spec.Name+".vmdk")] != nil {
		dir = fmt.Sprintf("%s_%d", spec.Name, s.next())
	}
	if spec.Node {
		v.sysfs = filepath.Join(s.guestDir(), dir, "sys")
		if v.guest, err = guestdisk.New(v.sysfs, v.uuid); err != nil {
			return nil, err
		}
	}
	for bus := range int32(controllers) {
		v.controllers = append(v.controllers, controller{bus: bus, paravirtual: true})
	}
	boot := s.newDisk(spec.Name, home, 16<<10)
	boot.boot, boot.path = true, home.pathOf(dir+"/"+spec.Name+".vmdk")
	v.vmx = strings.TrimSuffix(boot.path, ".vmdk") + ".vmx"
	v.hold(slot{disk: boot, mode: string(types.VirtualDiskModePersistent)})
	s.store(boot)
	s.enrol(v)
	return v, nil
}

// enrol registers a VM that is new to this vCenter.
func (s *Sim) enrol(v *vm) {
	s.vms = append(s.vms, v)
	for _, uuid := range []string{v.uuid, v.instanceUUID} {
		s.vmsByUUID[uuid] = append(s.vmsByUUID[uuid], v)
	}
	s.register(v)
}

func (s *Sim) vmNamed(name string) *vm {
	if v := s.vmByName[name]; v != nil && !v.destroyed {
		return v
	}
	return nil
}

func (s *Sim) register(v *vm) {
	v.registered = true
	s.vmByName[v.name] = v
	s.place(&v.entity, s.newRef("VirtualMachine", "vm-"), v.name, v.host.datacenter.vmFolder, func() mo.Reference { return s.renderVM(v) })
	s.touch(&v.host.object)
}

func (s *Sim) unregister(v *vm) error {
	if !v.registered {
		return objectNotFound(v.ref)
	}
	if v.host.silent() && !v.host.lost() {
		return hostCommunication()
	}
	if v.power == poweredOn && v.connectionState() == connected {
		return v.wrongPower(poweredOff)
	}
	v.registered, v.failover = false, nil
	s.displace(&v.entity)
	s.touch(&v.host.object)
	return nil
}

func (s *Sim) destroy(v *vm) error {
	if v.power == poweredOn {
		return v.wrongPower(poweredOff)
	}
	s.halt(v)
	if v.registered {
		if err := s.unregister(v); err != nil {
			return err
		}
	}
	s.removeAllVMSnapshots(v)
	for _, a := range slices.Clone(v.slots) {
		d := a.disk
		v.release(d)
		if d.keep || d.lockedAgainst(v) || !s.exists(d) {
			continue
		}
		if d.id != "" {
			s.violate(DiskLost, v, d)
		}
		s.erase(d)
	}
	v.destroyed = true
	return nil
}

// counts reports whether the VM's hold on its disks matters: vCenter knows it, or it writes.
func (v *vm) counts() bool { return v.registered || v.writes() }

func (v *vm) connectionState() types.VirtualMachineConnectionState {
	if v.host.lost() {
		return types.VirtualMachineConnectionStateDisconnected
	}
	return v.connection
}

// inTouch reports whether what vCenter shows of the VM is current.
func (v *vm) inTouch() bool { return v.connection == connected && !v.host.silent() }

// remember must precede any change to whether vCenter is in touch with the VM.
func (v *vm) remember() {
	if v.inTouch() {
		v.lastKnownPower = v.power
	}
}

func (v *vm) reachable() error {
	switch {
	case !v.registered:
		return objectNotFound(v.ref)
	case v.host.silent():
		return v.host.reachable()
	case v.connection != connected:
		return invalidState()
	}
	return nil
}

func (v *vm) wrongPower(wanted types.VirtualMachinePowerState) error {
	return faultf(&types.InvalidPowerState{RequestedState: wanted, ExistingState: v.power},
		"The attempted operation cannot be performed in the current state (%s).", v.power)
}

func (v *vm) changeVersion() string { return v.modified.UTC().Format("2006-01-02T15:04:05.000000Z") }

// reconfigured moves changeVersion on.
func (s *Sim) reconfigured(v *vm) {
	v.modified = v.modified.Add(max(time.Since(v.modified), time.Microsecond))
	s.touch(&v.object)
}

func (v *vm) showsDiskUUIDs() bool { return strings.EqualFold(v.extraConfig[enableUUIDKey], "true") }

func (s *Sim) moveVM(v *vm, to *host) {
	s.touch(&v.host.object)
	s.treeChanged(&to.entity)
	v.host = to
}
