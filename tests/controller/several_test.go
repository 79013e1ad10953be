package controller

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

func TestAClientIsNeverReadyWithSeveralVCenters(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	id := f.create("kept")
	several, err := config.ParseAll("vsphere.conf", []byte(f.sim.Config(simulator.ConfigOptions{
		Extra: "[VirtualCenter \"127.0.0.2:1\"]\nuser = a\npassword = b\n",
	})))
	f.must(err)
	const refusal = "a client serves one vCenter, and its configuration has 2"

	fresh, stopped := vsphere.New(several, vsphere.Options{}), make(chan struct{})
	go func() {
		defer close(stopped)
		fresh.Run(t.Context())
	}()
	t.Cleanup(func() { <-stopped })
	require.ErrorContains(t, fresh.WaitConnected(f.ctx), refusal)

	f.vc.SetConfig(several)
	require.ErrorContains(t, f.vc.WaitConnected(f.ctx), refusal)
	_, err = f.DeleteVolume(f.ctx, &csi.DeleteVolumeRequest{VolumeId: id})
	f.wantCode(err, codes.Unavailable, refusal)

	f.vc.SetConfig(several.Each()[0])
	wait.For(t, "one of them is served", f.vc.Ready)
}
