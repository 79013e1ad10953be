// Package filesystem is what the controller, the node plugin and the administration commands agree on
// about the file system of a volume: which types there are, and the settings that a StorageClass gives it.
package filesystem

import (
	"cmp"
	"fmt"
	"strings"
)

// The types that a volume can have.
const (
	Ext3 = "ext3"
	Ext4 = "ext4"
	XFS  = "xfs"
)

const mib = 1 << 20

// Supported reports whether a type, in lower case, is one of the three.
func Supported(fsType string) bool { return fsType == Ext4 || fsType == Ext3 || fsType == XFS }

// Check accepts the supported types in any case, and "", which stands for whatever the disk has.
func Check(fsType string) error {
	if fsType != "" && !Supported(strings.ToLower(fsType)) {
		return fmt.Errorf("file system %q is not supported; use ext4, ext3 or xfs", fsType)
	}
	return nil
}

// Serves reports whether a disk that holds one type can be mounted for a volume that asks for another.
// ext2 is what an ext3 without a journal looks like.
func Serves(holds, asked string) bool {
	switch holds, asked = strings.ToLower(holds), strings.ToLower(asked); holds {
	case "ext2", Ext3:
		return asked == "" || asked == Ext3 || asked == Ext4
	case Ext4, XFS:
		return asked == "" || asked == holds
	}
	return false
}

// MinBytes is the smallest disk that a type is made for. mkfs.xfs refuses less, and ext would have no journal.
func MinBytes(fsType string) int64 {
	if strings.EqualFold(fsType, XFS) {
		return 300 * mib
	}
	return 2 * mib
}

// orDefault gives the type that is made on a blank disk.
func orDefault(fsType string) string { return cmp.Or(strings.ToLower(fsType), Ext4) }

// RemakeVolume is the way to change a field of a PersistentVolume, which Kubernetes does not let anyone edit.
const RemakeVolume = "set the PersistentVolume's reclaim policy to Retain, delete it and its claim, and make both anew"
