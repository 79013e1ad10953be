package model

import "time"

// DiskFormat is how a disk's space is allocated.
type DiskFormat string

// The formats, in vSphere's spelling.
const (
	Thin             DiskFormat = "thin"
	ZeroedThick      DiskFormat = "lazyZeroedThick"
	EagerZeroedThick DiskFormat = "eagerZeroedThick"
)

// DiskMode says whether VM snapshots cover a disk.
type DiskMode string

const (
	// Persistent disks are part of VM snapshots.
	Persistent DiskMode = "persistent"
	// IndependentPersistent disks are left out of VM snapshots, and so of VM backups.
	IndependentPersistent DiskMode = "independent_persistent"
)

// VolumeSpec describes a volume to make.
type VolumeSpec struct {
	Name string
	// Bytes is the size to make, in whole MiB. An existing volume fits if its size is from MinBytes
	// to MaxBytes, where 0 is no limit.
	Bytes, MinBytes, MaxBytes int64
	Placement
	// Format, if empty, is that of the policy or the source, or thin if there is neither.
	Format DiskFormat
	// FromSnapshot or FromVolume is the ID of what to copy, if anything.
	FromSnapshot, FromVolume string
	// The names of the Kubernetes objects are recorded on the disk, for administrators.
	PV, PVC, PVCNamespace string
}

// Placement limits where a volume may go. With no limit, it goes on a datastore that most nodes reach.
type Placement struct {
	// Datastore names a datastore or a datastore cluster.
	Datastore    string
	DatastoreURL string
	// Policy names a storage policy.
	Policy string
	// Zones, if there are any, are tried in order. The volume goes where nodes of one can reach it.
	Zones []Zone
}

// Zone is a set of nodes, by ID. Its name is for messages.
type Zone struct {
	Name  string
	Nodes []string
	// Values are those of its labels. It prefers the datastores that are tagged for one of them.
	Values []string
}

// Volume describes a First Class Disk.
type Volume struct {
	ID    string
	Bytes int64
	// Nodes are the IDs of the nodes whose VMs list it.
	Nodes []string
	// Reach says, by node ID, whether a node can use it. Only CreateVolume sets it.
	Reach map[string]bool
	// PreferredBy has the label values of the zones that prefer its datastore. Only CreateVolume sets it.
	PreferredBy []string
	// Home is vCenter's reference to its datastore. Only CreateVolume sets it.
	Home string
	// Path is that of its VMDK. Only CreateVolume sets it.
	Path string
}

// PathTarget is what the path of an in-tree volume leads to.
type PathTarget struct {
	// ID is empty for a VMDK that is not known to be a First Class Disk.
	ID string
	// Recorded says that the disk bears a record of the path. Otherwise it is whatever is at the path now.
	Recorded bool
}

// Snapshot describes a snapshot of a First Class Disk.
type Snapshot struct {
	// ID is <volume ID>+<snapshot UUID>, as in the official driver.
	ID       string
	VolumeID string
	// Bytes is the volume's size, which cannot change while it has snapshots.
	Bytes   int64
	Created time.Time
}

// Ailment is what vCenter shows to be wrong with a volume.
type Ailment string

// The ailments. A healthy volume has none.
const (
	DiskMissing           Ailment = "DiskMissing"
	DatastoreInaccessible Ailment = "DatastoreInaccessible"
	DatastoreFull         Ailment = "DatastoreFull"
)

// Health is a volume's condition.
type Health struct {
	VolumeID string
	Ailment  Ailment
	Message  string
}
