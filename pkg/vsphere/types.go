package vsphere

import (
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/placement"
)

// DiskFormat is how a disk's space is allocated.
type DiskFormat = model.DiskFormat

// The formats, in vSphere's spelling.
const (
	Thin             = model.Thin
	ZeroedThick      = model.ZeroedThick
	EagerZeroedThick = model.EagerZeroedThick
)

// DiskMode says whether VM snapshots cover a disk.
type DiskMode = model.DiskMode

const (
	// Persistent disks are part of VM snapshots.
	Persistent = model.Persistent
	// IndependentPersistent disks are left out of VM snapshots, and so of VM backups.
	IndependentPersistent = model.IndependentPersistent
)

// VolumeSpec describes a volume to make.
type VolumeSpec = model.VolumeSpec

// Placement limits where a volume may go. With no limit, it goes on a datastore that most nodes reach.
type Placement = model.Placement

// Zone is a set of nodes, by ID. Its name is for messages.
type Zone = model.Zone

// Volume describes a First Class Disk.
type Volume = model.Volume

// PathTarget is what the path of an in-tree volume leads to.
type PathTarget = model.PathTarget

// Snapshot describes a snapshot of a First Class Disk.
type Snapshot = model.Snapshot

// Ailment is what vCenter shows to be wrong with a volume.
type Ailment = model.Ailment

// The ailments. A healthy volume has none.
const (
	DiskMissing           = model.DiskMissing
	DatastoreInaccessible = model.DatastoreInaccessible
	DatastoreFull         = model.DatastoreFull
)

// Health is a volume's condition.
type Health = model.Health

// AttachMethod says how device changes are sent to vCenter.
type AttachMethod = model.AttachMethod

const (
	// AttachBatch sends all changes that wait for a VM in one reconfigure task.
	AttachBatch = model.AttachBatch
	// AttachSingle sends one AttachDisk or DetachDisk task per volume.
	AttachSingle = model.AttachSingle
)

// Guard answers what only Kubernetes knows.
type Guard = model.Guard

// VMState is what vCenter can vouch for about a VM.
type VMState = model.VMState

const (
	// VMUnreachable is a VM that is disconnected, orphaned or inaccessible. It may be running.
	VMUnreachable = model.VMUnreachable
	// VMRunning is connected and powered on.
	VMRunning = model.VMRunning
	// VMSuspended is connected and suspended.
	VMSuspended = model.VMSuspended
	// VMPoweredOff is connected and powered off.
	VMPoweredOff = model.VMPoweredOff
)

// VM describes a node's virtual machine.
type VM = model.VM

// DiskReport is what an administrator may want to know of a disk.
type DiskReport = model.DiskReport

// Record says whose a disk is, as this driver or CNS has recorded on it.
type Record = model.Record

// Holder is a VM that lists a disk. One that is hidden from us has no NodeID, and is unreachable.
type Holder = model.Holder

// VMSetup is all that decides whether a VM can take volumes and give them up.
type VMSetup = model.VMSetup

// Linkage is what vCenter shows of the link between a disk and a VM.
type Linkage = model.Linkage

// Scope is the kind of object on which a privilege is needed.
type Scope = model.Scope

// The scopes. Hosts and datastores are those of the nodes.
const (
	OnRoot        = model.OnRoot
	OnHost        = model.OnHost
	OnDatastore   = model.OnDatastore
	OnVM          = model.OnVM
	OnEncryptedVM = model.OnEncryptedVM
)

// Certificate describes the certificate that vCenter presents.
type Certificate = model.Certificate

// Tags reads the tags around VMs, within one REST session.
type Tags = placement.Tags
