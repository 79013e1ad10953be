package controller

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

func TestSizesAreWholeMiBAndFitTheFileSystem(t *testing.T) {
	for _, c := range []struct {
		least, limit int64
		fsType       string
		want         int64
	}{
		{0, 0, "", 1 << 30}, {1, 0, "", 2 * mib}, {4*mib + 1, 0, "ext4", 5 * mib}, {mib, mib, "ext3", mib}, {0, 10*mib + 5, "", 10 * mib},
		{mib, 0, "xfs", 300 * mib}, {maxBytes, maxBytes, "", maxBytes},
	} {
		got, err := sizeFor(&csi.CapacityRange{RequiredBytes: c.least, LimitBytes: c.limit}, access(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, c.fsType))
		if err != nil || got != c.want {
			t.Errorf("%+v: got %d, %v", c, got, err)
		}
	}
}
