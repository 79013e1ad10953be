package controller

import (
	"errors"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

// errIncomplete tells a malformed capability from one that we do not support.
var errIncomplete = errors.New("a volume capability needs an access mode, and an access type of mount or block")

// checkAccess returns nil if a volume can be used in each of these ways.
func checkAccess(wanted ...*csi.VolumeCapability) error {
	for _, c := range wanted {
		if c.GetBlock() == nil && c.GetMount() == nil {
			return errIncomplete
		}
		switch mode := c.GetAccessMode().GetMode(); mode {
		case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
			csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
		case csi.VolumeCapability_AccessMode_UNKNOWN:
			return errIncomplete
		default:
			return fmt.Errorf("access mode %s is not supported: a disk serves one node at a time; use ReadWriteOnce or ReadWriteOncePod", mode)
		}
		if err := filesystem.Check(c.GetMount().GetFsType()); err != nil {
			return err
		}
	}
	return nil
}
