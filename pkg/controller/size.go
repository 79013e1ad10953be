package controller

import (
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

const (
	mib          = 1 << 20
	defaultBytes = 1 << 30
	maxBytes     = 62 << 40 // the largest VMDK
)

// sizeFor picks a size in whole MiB that lies in the range and can hold the file system.
func sizeFor(r *csi.CapacityRange, uses ...*csi.VolumeCapability) (int64, error) {
	least, limit := r.GetRequiredBytes(), r.GetLimitBytes()
	switch {
	case least < 0 || limit < 0:
		return 0, status.Error(codes.InvalidArgument, "capacity_range cannot be negative")
	case limit > 0 && least > limit:
		return 0, status.Errorf(codes.InvalidArgument, "required_bytes %d is above limit_bytes %d", least, limit)
	case least > maxBytes:
		return 0, status.Errorf(codes.OutOfRange, "%d bytes is more than the 62 TiB that a VMDK can hold", least)
	case least == 0 && limit > 0:
		least = min(defaultBytes, limit/mib*mib)
	case least == 0:
		least = defaultBytes
	}
	size := max((least+mib-1)/mib*mib, mib)
	for _, use := range uses {
		if mount := use.GetMount(); mount != nil {
			smallest := filesystem.MinBytes(mount.GetFsType())
			if limit > 0 && !strings.EqualFold(mount.GetFsType(), filesystem.XFS) {
				smallest = min(smallest, limit/mib*mib) // ext makes do with less
			}
			size = max(size, smallest)
		}
	}
	if limit > 0 && size > limit {
		return 0, status.Errorf(codes.OutOfRange, "the smallest disk that fits has %d bytes, above limit_bytes %d: sizes are whole MiB, and xfs needs 300", size, limit)
	}
	return size, nil
}
