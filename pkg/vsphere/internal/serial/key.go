package serial

import "github.com/vmdk-csi/vmdk-csi/internal/handle"

// Key is what an operation works on. Its text goes into the tags of vCenter tasks, which other
// releases read, and so never changes.
type Key struct{ kind, name string }

const (
	volumeKind = "volume"
	// diskKind is the second key of OnDisk. It is in no tag.
	diskKind = "disk"
)

// VolumeKey stands for an existing volume.
func VolumeKey(id string) Key { return Key{volumeKind, handle.Normalize(id)} }

// NameKey stands for a volume that is being made, and has only a name so far.
func NameKey(name string) Key { return Key{"name", name} }

// PathKey stands for a VMDK whose ID is not known yet.
func PathKey(path string) Key { return Key{"path", path} }

// SnapshotKey stands for a snapshot's name, which no two volumes may share.
func SnapshotKey(name string) Key { return Key{"snapshot", name} }

func (k Key) String() string { return k.kind + " " + k.name }
