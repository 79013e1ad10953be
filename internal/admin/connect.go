package admin

import (
	"context"
	"sync"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// Connect tries one login, for a configuration with one vCenter. The session lasts until it is closed, also after
// ctx has ended, so that an interrupted command can still clean up.
func Connect(ctx context.Context, cfg *config.Config, o vsphere.Options) VCenter {
	vc := vsphere.New(cfg, o)
	session, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		vc.Run(session)
	}()
	logout := func() {
		cancel()
		<-done
	}
	if err := vc.WaitConnected(ctx); err != nil {
		logout()
		return VCenter{Host: cfg.VCenter.Host, Err: err}
	}
	return VCenter{Host: cfg.VCenter.Host, Client: vc, logout: logout}
}

// Open loads the configuration, and connects to its vCenters. It fails only if none logs in. The caller closes the result.
func (in *Installation) Open(ctx context.Context) (_ VCenters, clusterID string, _ error) {
	cfg, _, err := in.LoadConfig(ctx)
	if err != nil {
		return nil, "", err
	}
	each := cfg.Each()
	all := make(VCenters, len(each))
	var group sync.WaitGroup
	for i, own := range each {
		in.Say("Connecting to vCenter %s as cluster-id %q", own.VCenter.Host, cfg.ClusterID)
		group.Go(func() { all[i] = Connect(ctx, own, vsphere.Options{}) })
	}
	group.Wait()
	down := Ask(all, func(VCenter) (struct{}, error) { return struct{}{}, nil }).Err()
	if len(all.Connected()) == 0 {
		return nil, "", down
	}
	if down != nil {
		in.Say("%v", down)
	}
	return all, cfg.ClusterID, nil
}
