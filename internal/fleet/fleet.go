// Package fleet puts any number of vCenters behind the methods of one vsphere.Client, which documents them.
// Each vCenter has a Client of its own. With one, a call goes straight to it.
//
// A vCenter claims the nodes and volumes that it showed when it last said, and keeps those claims through an
// outage. A call goes to the one claimant. Otherwise all are asked, and then "not here" is not "gone": that takes
// an answer from every vCenter.
package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"

	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// Fleet is the driver's view of all its vCenters. Its methods work while Run is running.
type Fleet struct {
	options      vsphere.Options
	reconfigured chan struct{}
	// compared has, by node ID, the time at which every vCenter last said whether it has the node's VM.
	compared sync.Map
	// unfinished has, by name, the *member that got a create whose outcome is not known.
	unfinished sync.Map

	mu          sync.Mutex
	cfg         *config.Config
	members     []*member // in the order of the file; replaced, and never changed
	subscribers []func(nodeID string)
}

// New returns a fleet that is not connected yet.
func New(cfg *config.Config, opts vsphere.Options) *Fleet {
	f := &Fleet{options: opts, reconfigured: make(chan struct{}, 1)}
	f.SetConfig(cfg)
	if opts.Metrics != nil {
		opts.Metrics.MustRegister(collector{f})
	}
	return f
}

// Config returns the configuration in force, with all of its vCenters.
func (f *Fleet) Config() *config.Config {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.cfg
}

// Clients returns each vCenter's client, in the order of the file. What one does not find may be in another.
func (f *Fleet) Clients() (clients []*vsphere.Client) {
	for _, m := range f.all() {
		clients = append(clients, m.Client)
	}
	return clients
}

func (f *Fleet) all() []*member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members
}

// only returns the vCenter of a fleet that has just one, or else nil.
func (f *Fleet) only() *member {
	if all := f.all(); len(all) == 1 {
		return all[0]
	}
	return nil
}

// SetConfig puts a new configuration in force. A vCenter is known by its host, and one whose settings are
// the same keeps its session.
func (f *Fleet) SetConfig(cfg *config.Config) {
	f.mu.Lock()
	var members []*member
	each := cfg.Each()
	for _, own := range each {
		at := slices.IndexFunc(f.members, func(m *member) bool { return m.host() == own.VCenter.Host })
		if len(each) == 1 && len(f.members) == 1 {
			at = 0 // under another name it is most likely the same vCenter, so what was seen there is kept
		}
		if at < 0 {
			members = append(members, f.newMember(own))
			continue
		}
		f.members[at].SetConfig(own)
		members = append(members, f.members[at])
	}
	changed := !slices.Equal(f.members, members)
	f.cfg, f.members = cfg, members
	f.mu.Unlock()
	if !changed {
		return
	}
	f.compared.Clear()
	select {
	case f.reconfigured <- struct{}{}:
	default:
	}
	f.notify("")
}

// Run keeps each vCenter's client running while the configuration has it, and returns once ctx and they have ended.
func (f *Fleet) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	stops := map[*member]context.CancelFunc{}
	for {
		members := f.all()
		for _, m := range members {
			if stops[m] == nil {
				life, stop := context.WithCancel(ctx)
				stops[m] = stop
				running.Go(func() { m.Run(life) })
			}
		}
		for m, stop := range stops {
			if !slices.Contains(members, m) {
				klog.InfoS("Leaving a vCenter that the configuration no longer has", "host", m.host())
				stop()
				delete(stops, m)
			}
		}
		select {
		case <-f.reconfigured:
		case <-ctx.Done():
			return
		}
	}
}

// Ready returns nil while any vCenter is connected, since the controller then has work that it can do.
func (f *Fleet) Ready() error {
	var causes []error
	for _, m := range f.all() {
		err := m.Ready()
		if err == nil {
			return nil
		}
		causes = append(causes, err)
	}
	return errors.Join(causes...)
}

// Subscribe covers every vCenter, also those that are added later.
func (f *Fleet) Subscribe(changed func(nodeID string)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.subscribers = append(f.subscribers, changed)
}

func (f *Fleet) notify(nodeID string) {
	f.mu.Lock()
	subscribers := f.subscribers
	f.mu.Unlock()
	for _, changed := range subscribers {
		changed(nodeID)
	}
}
