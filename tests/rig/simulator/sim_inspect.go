package simulator

import (
	"cmp"
	"maps"
	"slices"

	"github.com/vmware/govmomi/vim25/types"
)

// VM is the truth about a VM at one moment, which vCenter may not know.
type VM struct {
	Name, UUID, InstanceUUID, Host string
	Ref                            types.ManagedObjectReference
	// Sysfs is the guest's sysfs tree, for a node.
	Sysfs         string
	Power         types.VirtualMachinePowerState
	Connection    types.VirtualMachineConnectionState
	Registered    bool
	ChangeVersion string
	Controllers   int
	// Disks leaves out the boot disk.
	Disks     []AttachedDisk
	BootDisk  string
	Snapshots []string
	// Booting is set from a power-on until Options.BootTime has passed.
	Booting bool
	// Diskless is set while the VM runs on a host that is cut off from storage.
	Diskless bool
	// OldCopies still run on isolated hosts, though HA has registered the VM on Host. Power is not about them.
	OldCopies []OldCopy
}

// OldCopy is a running copy of a VM that vCenter knows nothing of.
type OldCopy struct {
	Host string
	// HasDisks is set if it still writes to the disks that it had, and so has their locks.
	HasDisks bool
}

// DiskIDs lists the FCDs on the VM.
func (v VM) DiskIDs() []string {
	var ids []string
	for _, d := range v.Disks {
		if d.ID != "" {
			ids = append(ids, d.ID)
		}
	}
	return ids
}

// AttachedDisk is a disk in a VM's slot.
type AttachedDisk struct {
	// ID is empty for a plain VMDK.
	ID, Path, Mode string
	Key            int32
	Bus, Unit      int
}

// Disk is a disk at one moment.
type Disk struct {
	// ID is empty for a plain VMDK.
	ID, Name  string
	SizeMB    int64
	Datastore string
	// Path is as vSphere writes it: "[datastore] dir/name.vmdk".
	Path string
	// File is the sparse file that holds its bytes. A pre-made disk gets it on first use, or from Sim.Disk.
	File string
	// BackingUUID is as a VM's device shows it: "6000C29x-xxxx-...".
	BackingUUID string
	// Provisioning is thin, lazyZeroedThick or eagerZeroedThick.
	Provisioning                      string
	Metadata                          map[string]string
	KeepAfterDeleteVM, ChangeTracking bool
	// Policy is the storage policy's name.
	Policy    string
	Snapshots []DiskSnapshot
	// Holders are the VMs that list it, unregistered ones included.
	Holders []string
	// Locked is set while a VM writes to it, or a lost host's lock on it has yet to expire.
	Locked bool
}

// DiskSnapshot is a snapshot of an FCD.
type DiskSnapshot struct{ ID, Description, File string }

// Datastore is a datastore at one moment.
type Datastore struct {
	Name, URL      string
	Ref            types.ManagedObjectReference
	Capacity, Free int64
}

// Nodes lists the node VMs that have not been destroyed, oldest first.
func (s *Sim) Nodes() []VM {
	return read(s, func() (nodes []VM) {
		for _, v := range s.vms {
			if v.guest != nil && !v.destroyed {
				nodes = append(nodes, s.describeVM(v))
			}
		}
		return nodes
	})
}

// VM describes the VM of that name, or gives the zero VM if there is none.
func (s *Sim) VM(name string) VM {
	return read(s, func() VM {
		if v := s.vmNamed(name); v != nil {
			return s.describeVM(v)
		}
		return VM{}
	})
}

// Disks lists every FCD but the strangers', oldest first.
func (s *Sim) Disks() []Disk {
	return read(s, func() (disks []Disk) {
		for _, d := range slices.SortedFunc(maps.Values(s.byID), func(a, b *disk) int { return cmp.Compare(a.serial, b.serial) }) {
			if !slices.Contains(d.datastore.strangers, d) {
				disks = append(disks, describeDisk(d))
			}
		}
		return disks
	})
}

// Disk describes the disk with that FCD ID or path, if there is one.
func (s *Sim) Disk(idOrPath string) (Disk, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d, err := s.diskCalled(idOrPath)
	if err != nil {
		return Disk{}, false
	}
	if s.ctx.Err() == nil {
		s.noteFailure(d.materialize())
	}
	return describeDisk(d), true
}

// Datastore describes the datastore of that name, or gives the zero Datastore if there is none.
func (s *Sim) Datastore(name string) Datastore {
	return read(s, func() Datastore {
		ds, err := s.datastoreNamed(name)
		if err != nil {
			return Datastore{}
		}
		return Datastore{Name: ds.name, URL: ds.url, Ref: ds.ref, Capacity: ds.capacity, Free: ds.free()}
	})
}

// PolicyID is the ID of the storage policy of that name, or empty.
func (s *Sim) PolicyID(name string) string {
	return read(s, func() string {
		for _, p := range s.policies {
			if p.name == name {
				return p.id
			}
		}
		return ""
	})
}

func (s *Sim) describeVM(v *vm) VM {
	out := VM{
		Name: v.name, UUID: v.uuid, InstanceUUID: v.instanceUUID, Host: v.host.name, Ref: v.ref, Sysfs: v.sysfs,
		Power: v.power, Connection: v.connectionState(), Registered: v.registered,
		ChangeVersion: v.changeVersion(), Controllers: len(v.controllers),
		Booting: v.booting(), Diskless: v.diskless, OldCopies: s.describeOldCopies(v),
	}
	for _, a := range v.slots {
		if a.disk.boot {
			out.BootDisk = a.disk.path
			continue
		}
		out.Disks = append(out.Disks, AttachedDisk{
			ID: a.disk.id, Path: a.disk.path, Mode: a.mode, Key: a.key(), Bus: int(a.bus), Unit: int(a.unit),
		})
	}
	for _, sn := range v.snapshots {
		out.Snapshots = append(out.Snapshots, sn.name)
	}
	return out
}

func describeDisk(d *disk) Disk {
	out := Disk{
		ID: d.id, Name: d.name, SizeMB: d.sizeMB, Datastore: d.datastore.name, Path: d.path, File: d.file,
		BackingUUID: d.uuid, Provisioning: d.provisioning, Metadata: maps.Clone(d.metadata),
		KeepAfterDeleteVM: d.keep, ChangeTracking: d.changeTracking, Locked: d.lockedAgainst(nil),
	}
	if d.policy != nil {
		out.Policy = d.policy.name
	}
	for _, sn := range d.snapshots {
		out.Snapshots = append(out.Snapshots, DiskSnapshot{ID: sn.id, Description: sn.description, File: sn.file})
	}
	for _, v := range d.holders {
		out.Holders = append(out.Holders, v.name)
	}
	return out
}
