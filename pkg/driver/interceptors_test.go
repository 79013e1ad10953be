package driver

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

func mountWith(flags ...string) *csi.VolumeCapability {
	return &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{MountFlags: flags}}}
}

func TestFieldsPassAtTheirLimitAndFailPastIt(t *testing.T) {
	for field, c := range map[string]struct {
		limit   int
		request func(string) proto.Message
	}{
		"volume_id":   {4095, func(s string) proto.Message { return &csi.DeleteVolumeRequest{VolumeId: "[" + s[1:]} }},
		"name":        {128, func(s string) proto.Message { return &csi.CreateVolumeRequest{Name: s} }},
		"node_id":     {256, func(s string) proto.Message { return &csi.ControllerPublishVolumeRequest{NodeId: s} }},
		"target_path": {4095, func(s string) proto.Message { return &csi.NodePublishVolumeRequest{TargetPath: s} }},
		"secrets":     {4095, func(s string) proto.Message { return &csi.DeleteVolumeRequest{Secrets: map[string]string{"k": s}} }},
		"volume_capabilities[1].mount.mount_flags": {4094, func(s string) proto.Message {
			return &csi.CreateVolumeRequest{VolumeCapabilities: []*csi.VolumeCapability{mountWith(), mountWith("ro", s)}}
		}},
	} {
		check := func(s string) error { return checkMessage(c.request(s).ProtoReflect()) }
		require.NoError(t, check(strings.Repeat("x", c.limit)), field)
		err := check(strings.Repeat("x", c.limit+1))
		require.ErrorContains(t, err, field+" has ")
		require.NotContains(t, err.Error(), "xxx")
		require.EqualError(t, check("a\x00b"), field+" holds a NUL byte")
	}
}

func TestOversizedRequestsNeverReachTheHandler(t *testing.T) {
	p := start(t, Options{Node: scriptedNode{stage: func(context.Context) error { return nil }}})
	client := csi.NewNodeClient(dial(t, p.socket))
	for size, code := range map[int]codes.Code{128: codes.OK, 129: codes.InvalidArgument, maxRequestSize: codes.ResourceExhausted} {
		_, err := client.NodeStageVolume(bounded(t), &csi.NodeStageVolumeRequest{VolumeId: strings.Repeat("x", size)})
		require.Equal(t, code, status.Code(err))
	}
}

func TestLogsHoldNoSecretsOrMountFlags(t *testing.T) {
	secrets, capability := map[string]string{"password": "hunter2"}, mountWith("key=hunter2")
	for _, req := range []proto.Message{
		&csi.NodeStageVolumeRequest{VolumeId: "vol-1", Secrets: secrets, VolumeCapability: capability},
		&csi.ValidateVolumeCapabilitiesRequest{VolumeId: "vol-1", Secrets: secrets, VolumeCapabilities: []*csi.VolumeCapability{capability}},
	} {
		var out strings.Builder
		ctx := klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&out), textlogger.Verbosity(10))))
		failure := errors.New("no disk")
		_, err := logCall(ctx, req, &grpc.UnaryServerInfo{FullMethod: "/csi.v1.Node/Stage"}, func(context.Context, any) (any, error) {
			return nil, failure
		})
		require.ErrorIs(t, err, failure)
		require.Contains(t, out.String(), `err="no disk" method="Stage" volumeId="vol-1"`)
		require.Contains(t, out.String(), "stripped")
		require.NotContains(t, out.String(), "hunter2")
	}
	require.Equal(t, []string{"key=hunter2"}, capability.GetMount().GetMountFlags(), "the handler needs the real flags")
}
