package lab

import (
	"cmp"
	"context"
	"errors"
	"net"
	"path/filepath"
	"time"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const (
	// MaxVCenters is how many vCenters a lab can have.
	MaxVCenters = 2
	// ZoneKey is the Node label of the zones that InTwoSites makes.
	ZoneKey = "topology.csi.vmware.com/" + simulator.ZoneCategory
)

// InTwoSites gives the lab two vCenters like its Simulator, as simulator.Sites makes them, and the driver their zones.
func (o Options) InTwoSites() Options {
	sites := simulator.Sites(o.Simulator, 2)
	o.Simulator, o.SecondVCenter = sites[0], &sites[1]
	o.Config.Extra += simulator.ZoneLabels
	o.zoned = true
	return o
}

// Overrides is the argument for helm's --set that this lab needs.
func (o Options) Overrides() string {
	if o.zoned {
		return ChartOverrides + ",topology.keys[0]=" + ZoneKey
	}
	return ChartOverrides
}

func (l *Lab) startVCenters(ctx context.Context) (err error) {
	each := []simulator.Options{l.options.Simulator}
	if second := l.options.SecondVCenter; second != nil {
		each = append(each, *second)
	}
	for i := range each {
		o := &each[i]
		o.Nodes, o.Dir, o.GuestDisks, o.Hooks = cmp.Or(o.Nodes, 3), "", true, l.hooks(ctx)
		if o.Listener, err = net.Listen("tcp", l.network.vCenter(i).String()); err != nil {
			for _, earlier := range each[:i] {
				err = errors.Join(err, earlier.Listener.Close())
			}
			return err
		}
	}
	if l.VCenters, err = simulator.StartGroup(filepath.Join(l.dir, "vcenters"), each...); err != nil {
		return err
	}
	l.Sim = l.VCenters.Sims[0]
	if err := l.publishVCenterNames(ctx); err != nil {
		return err
	}
	return l.WriteSecret(ctx, l.options.Config)
}

// configAt is the text of a configuration file that has each vCenter at the address given for its index.
// config varies the first one's section.
func (l *Lab) configAt(config simulator.ConfigOptions, address func(index int) string) string {
	each := make([]simulator.ConfigOptions, len(l.VCenters.Sims))
	each[0] = config
	for i := range each {
		each[i].Address = address(i)
	}
	return l.VCenters.Config(each...)
}

// hooks make the nodes follow their VMs.
func (l *Lab) hooks(ctx context.Context) simulator.Hooks {
	thaw := l.hook(ctx, func(n *Node, _ context.Context) error { return n.setFrozen(false) })
	freeze := l.hook(ctx, func(n *Node, _ context.Context) error { return n.setFrozen(true) })
	return simulator.Hooks{
		// A node is one set of processes, so an old copy that still runs has to end when HA starts a new one.
		PoweredOn:  l.hook(ctx, (*Node).halt),
		Booted:     l.hook(ctx, (*Node).boot),
		PoweredOff: l.hook(ctx, (*Node).halt),
		Suspended:  freeze,
		Resumed:    thaw,
		Frozen: func(vm simulator.VM) {
			freeze(vm)
			time.AfterFunc(FreezeTime, func() { thaw(vm) })
		},
	}
}
