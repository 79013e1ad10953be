package node_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/node"
)

func TestInfoGivesTheBIOSUUIDAndTheAttachLimit(t *testing.T) {
	info, err := newMachine(t).Node.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	require.NoError(t, err)
	require.Equal(t, biosUUID, info.GetNodeId())
	require.EqualValues(t, 59, info.GetMaxVolumesPerNode())
	require.Nil(t, info.GetAccessibleTopology())
}

func TestStartFailsClearlyOnBadSettingsOrAnotherKindOfMachine(t *testing.T) {
	sysfs := newMachine(t).sysfs
	_, err := node.New(node.Options{Sysfs: sysfs, MaxVolumes: 256})
	require.ErrorContains(t, err, "1 to 255")

	serial := filepath.Join(sysfs, "class/dmi/id/product_serial")
	require.NoError(t, os.Remove(serial))
	_, err = node.New(node.Options{Sysfs: sysfs})
	require.ErrorContains(t, err, "as root on a vSphere VM")

	require.NoError(t, os.WriteFile(serial, []byte("CZJ1234\n"), 0o600))
	_, err = node.New(node.Options{Sysfs: sysfs})
	require.ErrorContains(t, err, `"CZJ1234", not a VMware serial`)
}

// labelsOverTime is a Node that has the next set of labels at each look, and then keeps the last.
type labelsOverTime []map[string]string

func (l *labelsOverTime) Get(context.Context, string, metav1.GetOptions) (*corev1.Node, error) {
	now := (*l)[0]
	if len(*l) > 1 {
		*l = (*l)[1:]
	}
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: now}}, nil
}

func TestInfoWaitsForEveryTopologyLabel(t *testing.T) {
	const region, zone = "topology.csi.vmware.com/region", "topology.csi.vmware.com/zone"
	labels := labelsOverTime{nil, {region: "north"}, {region: "north", zone: "a", "other": "x"}}
	topology, err := node.TopologyFromLabels(&labels, "worker", []string{region, zone})
	require.NoError(t, err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = topology(ended)
	require.ErrorContains(t, err, "node worker has no label "+region)

	m := newMachine(t)
	m.serve(node.Options{Topology: topology})
	info, err := m.Node.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	require.NoError(t, err)
	require.Equal(t, map[string]string{region: "north", zone: "a"}, info.GetAccessibleTopology().GetSegments())

	_, err = node.TopologyFromLabels(&labels, "worker", []string{"my zone"})
	require.ErrorContains(t, err, "not a label key")
}

func TestBadRequestsAreRefused(t *testing.T) {
	m := newMachine(t)
	type request = csi.NodeStageVolumeRequest
	option := func(flag string) func(*request) {
		return func(r *request) { r.VolumeCapability.GetMount().MountFlags = []string{flag} }
	}
	for _, c := range []struct {
		spoil func(*request)
		code  codes.Code
		text  string
	}{
		{func(r *request) { r.VolumeId = "" }, codes.InvalidArgument, "volume_id"},
		{func(r *request) { r.StagingTargetPath = "" }, codes.InvalidArgument, "staging_target_path is required"},
		{func(r *request) { r.StagingTargetPath = "relative" }, codes.InvalidArgument, "absolute"},
		{func(r *request) { r.StagingTargetPath = "/tmp/.." }, codes.InvalidArgument, "below /"},
		{func(r *request) { r.VolumeCapability = nil }, codes.InvalidArgument, "volume_capability"},
		{func(r *request) { r.VolumeCapability.AccessMode = nil }, codes.InvalidArgument, "access mode"},
		{func(r *request) { r.VolumeCapability.GetMount().FsType = "ntfs" }, codes.InvalidArgument, "ext4, ext3 or xfs"},
		{func(r *request) { r.PublishContext = nil }, codes.InvalidArgument, "diskUUID"},
		{func(r *request) { r.PublishContext["diskUUID"] = "6000c29" }, codes.InvalidArgument, "diskUUID"},
		{option(`context="a,b`), codes.InvalidArgument, "unclosed quote"},
		{option(strings.Repeat("x", 4001)), codes.InvalidArgument, "longer than"},
		{func(r *request) {
			r.VolumeCapability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
		}, codes.FailedPrecondition, "one node at a time"},
	} {
		v := m.Volume(newUUID(), "ext4")
		r := &request{VolumeId: v.ID, StagingTargetPath: v.StagingPath(), VolumeCapability: v.Capability, PublishContext: v.PublishContext}
		c.spoil(r)
		_, err := m.Node.NodeStageVolume(t.Context(), r)
		requireRefusal(t, err, c.code, c.text)
	}
}
