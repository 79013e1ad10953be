package model

import "time"

// DiskReport is what an administrator may want to know of a disk.
type DiskReport struct {
	// ID is empty for a VMDK that is no First Class Disk yet. Its Bytes may then be unknown, and 0.
	ID, Name, Path, Datastore string
	Bytes                     int64
	Created                   time.Time
	Record
	OutlivesVM, ChangeTracking bool
	Snapshots                  int
	Holders                    []Holder
	// Unfinished marks a restore or clone that has not been completed. Its Record may be its source's.
	Unfinished bool
	// DatastoreURL tells its datastore from another datacenter's of the same name.
	DatastoreURL string
	// InTreePaths are those by which this cluster's in-tree volumes name it, wherever it is now.
	InTreePaths []string
	// RecordErr is why Record cannot be known yet. Only InspectImport returns a report without one.
	RecordErr error
}

// Record says whose a disk is, as this driver or CNS has recorded on it.
type Record struct {
	Cluster, PV, PVC, PVCNamespace string
}

// Holder is a VM that lists a disk. One that is hidden from us has no NodeID, and is unreachable.
type Holder struct {
	Name, NodeID string
	State        VMState
}

// VMSetup is all that decides whether a VM can take volumes and give them up.
type VMSetup struct {
	VM
	// ChangeVersion is vCenter's name for this state of the VM's configuration.
	ChangeVersion   string
	HardwareVersion int // 0 if vCenter does not say
	ShowsDiskUUIDs  bool
	ChangeTracking  bool
	// FreeSlots are on the controllers that it has, and AddableSlots on those that it can still take.
	FreeSlots, AddableSlots int
	Snapshots               []string
	// Datastores are those that its host can write to, the most widely shared first.
	Datastores []string
	// DatastoreURLs are theirs, in the same order. Datastores of two datacenters can share a name, but not a URL.
	DatastoreURLs []string
}

// Linkage is what vCenter shows of the link between a disk and a VM.
type Linkage struct {
	// Listed is true if the VM has a device for the disk, which has DeviceBytes.
	Listed      bool
	DeviceBytes int64
	// DiskID is the device's vDiskId, Association and ConsumerID are the disk's two lists of VMs.
	DiskID, Association, ConsumerID bool
}

// Scope is the kind of object on which a privilege is needed.
type Scope string

// The scopes. Hosts and datastores are those of the nodes.
const (
	OnRoot        Scope = "vCenter root"
	OnHost        Scope = "host"
	OnDatastore   Scope = "datastore"
	OnVM          Scope = "VM"
	OnEncryptedVM Scope = "encrypted VM"
)

// Certificate describes the certificate that vCenter presents.
type Certificate struct {
	SHA1, SHA256 string
	Expires      time.Time
	// Distrust is why the configuration does not trust it, or nil.
	Distrust error
}
