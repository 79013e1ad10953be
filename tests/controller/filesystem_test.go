package controller

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func holding(fsType string, req *csi.CreateVolumeRequest) *csi.CreateVolumeRequest {
	req.VolumeCapabilities = []*csi.VolumeCapability{access(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, fsType)}
	req.CapacityRange.RequiredBytes = 300 << 20
	return req
}

// withPersistentVolumes gives a fixture, and a create that makes the volume's PersistentVolume as csi-provisioner would.
func withPersistentVolumes(t *testing.T) (*fixture, func(*csi.CreateVolumeRequest) *corev1.CSIPersistentVolumeSource) {
	volumes := map[string]*corev1.CSIPersistentVolumeSource{}
	var s setup
	s.controller.PersistentVolume = func(id string) *corev1.CSIPersistentVolumeSource { return volumes[id] }
	f := newFixture(t, simulator.Options{}, s)
	return f, func(req *csi.CreateVolumeRequest) *corev1.CSIPersistentVolumeSource {
		res, err := f.CreateVolume(f.ctx, req)
		f.must(err)
		pv := &corev1.CSIPersistentVolumeSource{
			VolumeHandle: res.GetVolume().GetVolumeId(), VolumeAttributes: res.GetVolume().GetVolumeContext(), FSType: req.GetVolumeCapabilities()[0].GetMount().GetFsType(),
		}
		volumes[pv.VolumeHandle] = pv
		return pv
	}
}

func TestOnlyAnEmptyFileSystemVolumeIsVouchedForAsBlank(t *testing.T) {
	f, create := withPersistentVolumes(t)
	blank := func(pv *corev1.CSIPersistentVolumeSource) bool {
		return filesystem.MadeBlank(pv.VolumeHandle, pv.VolumeAttributes)
	}
	empty := create(createRequest("empty", nil))
	require.True(t, blank(empty))
	require.False(t, blank(create(cloneRequest("clone", empty.VolumeHandle, nil))))
	require.False(t, blank(create(restoreRequest("restore", f.snapshot(empty.VolumeHandle, "snapshot")))))
	raw := createRequest("raw", nil)
	raw.VolumeCapabilities = []*csi.VolumeCapability{{AccessMode: mountAccess.GetAccessMode(), AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}}}
	require.False(t, blank(create(raw)))
}

func TestFormatOptionsAndTrimReachTheVolumeContext(t *testing.T) {
	_, create := withPersistentVolumes(t)
	pv := create(createRequest("a", map[string]string{"blockSize": "2048", "inodesize": "512", "bytesPerInode": "65536", "reservedpercent": "5", "trim": "False"}))
	format, err := filesystem.FormatOf(pv.VolumeAttributes)
	require.NoError(t, err)
	require.Equal(t, filesystem.Format{BlockSize: 2048, InodeSize: 512, BytesPerInode: 65536, ReservedPercent: 5}, format)
	require.False(t, filesystem.MayTrim(pv.VolumeAttributes))
	require.True(t, filesystem.MayTrim(create(createRequest("b", nil)).VolumeAttributes))
}

func TestFormatOptionThatMkfsWouldRefuseMakesNoDisk(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	for _, c := range []struct{ fsType, key, value string }{
		{"", "blocksize", "4k"}, {"", "blocksize", "3000"}, {"", "blocksize", "65536"}, {"", "blocksize", "4096 -O encrypt"},
		{"", "inodesize", "64"}, {"", "bytesperinode", "1024"}, {"", "reservedpercent", "-1"}, {"", "reservedpercent", "51"}, {"", "trim", "weekly"},
		{"xfs", "inodesize", "256"}, {"xfs", "bytesperinode", "65536"}, {"xfs", "reservedpercent", "5"},
	} {
		f.wantCode(f.try(holding(c.fsType, createRequest("a", map[string]string{c.key: c.value}))), codes.InvalidArgument, c.key)
	}
	small := createRequest("a", map[string]string{"inodesize": "2048"})
	small.CapacityRange.RequiredBytes = 5 << 20
	f.wantCode(f.try(small), codes.OutOfRange, "under 16 MiB")
	f.wantDisks(0)
}

func TestCopyIntoAClassOfAnotherFileSystemIsRefused(t *testing.T) {
	f, create := withPersistentVolumes(t)
	xfs, ext3 := create(holding("xfs", createRequest("xfs", nil))).VolumeHandle, create(holding("ext3", createRequest("ext3", nil))).VolumeHandle
	snapshot := f.snapshot(xfs, "snapshot")
	f.wantCode(f.try(holding("ext4", restoreRequest("a", snapshot))), codes.InvalidArgument, "fstype: xfs")
	f.wantCode(f.try(holding("xfs", cloneRequest("b", ext3, nil))), codes.InvalidArgument, "fstype: ext3")
	f.wantDisks(2)
	create(holding("xfs", restoreRequest("a", snapshot)))
	create(holding("ext4", cloneRequest("b", ext3, nil)))
	huge := holding("ext4", cloneRequest("c", ext3, nil))
	huge.CapacityRange.RequiredBytes = 17 << 40
	f.wantCode(f.try(huge), codes.OutOfRange, "this ext3 file system")
}

func TestSizeThatTheFileSystemCannotReachIsRefusedBeforeTheDiskGrows(t *testing.T) {
	f, create := withPersistentVolumes(t)
	for sizeMB, req := range map[int64]*csi.CreateVolumeRequest{
		17 << 20: holding("ext3", createRequest("a", nil)),
		5 << 20:  holding("ext3", createRequest("b", map[string]string{"blocksize": "1024"})),
		16 << 20: holding("ext4", createRequest("c", map[string]string{"bytesperinode": "4096"})),
	} {
		id := create(req).VolumeHandle
		f.wantCode(f.expand(id, sizeMB), codes.OutOfRange, "must stay under")
		require.EqualValues(t, 300, f.disk(id).SizeMB)
		req.Name, req.CapacityRange.RequiredBytes = "huge", sizeMB<<20
		f.wantCode(f.try(req), codes.OutOfRange, "must stay under")
	}
}
