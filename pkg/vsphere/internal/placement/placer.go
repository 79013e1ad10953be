package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

// Placer picks datastores. It counts the space of volumes that are still being made, so that a burst
// spreads out.
type Placer struct {
	conn        *inventory.Connection
	store       *fcd.Store
	preferences *preferenceCache

	mu       sync.Mutex
	reserved map[session.Ref]int64 // bytes by datastore
}

// New returns a placer with nothing reserved.
func New(conn *inventory.Connection, s *fcd.Store, workers *worker.Group) *Placer {
	return &Placer{conn: conn, store: s, preferences: &preferenceCache{conn: conn, workers: workers}, reserved: map[session.Ref]int64{}}
}

func (p *Placer) survey(ctx context.Context, w *inventory.Watch, want model.Placement) (survey, error) {
	found, err := FindPolicy(ctx, w, want.Policy)
	if err != nil {
		return survey{}, err
	}
	disks := p.store.On(w)
	if err := disks.Scan(ctx, time.Time{}); err != nil {
		return survey{}, err
	}
	nodes, err := w.Nodes.All(ctx)
	if !w.Nodes.AreListed() {
		nodes = nil // only the nodes that calls have named are known, and they may not be typical
	}
	s, sizes := survey{policy: found, nodes: nodes}, p.store.Cache.BytesByDatastore()
	for _, m := range w.Nodes.VMs() {
		for _, d := range m.Disks {
			if d.VolumeID != "" {
				sizes[d.Datastore] -= d.Bytes
			}
		}
	}
	world, _ := w.World()
	for _, storage := range world {
		standing := disks.StandingOf(storage)
		c := candidate{Datastore: storage.Whole(standing.Through), storage: storage, denied: standing.Denied, silent: standing.Silent}
		for _, d := range storage {
			c.names, c.idle, c.fitsPolicy = append(c.names, d.Name), c.idle+sizes[d.Ref], c.fitsPolicy || found.Admits(d.Ref)
			if d.Parent.Type == "StoragePod" {
				c.names = append(c.names, w.NameOf(d.Parent))
			}
		}
		s.stores = append(s.stores, c)
	}
	return s, err
}

// Site is where a volume goes. Its space is reserved until Release is called.
type Site struct {
	*inventory.Datastore
	Policy  *Policy
	Release func()
	storage inventory.Storage
}

// Is reports whether a datastore is the site, in whichever datacenter.
func (s *Site) Is(datastore session.Ref) bool { return s.storage.Has(datastore) }

// Target returns how to store a disk at the site. An unset format is left to the policy, and is thin
// without one.
func (s *Site) Target(format model.DiskFormat) fcd.Target {
	if s.Policy == nil {
		format = cmp.Or(format, model.Thin)
	}
	return fcd.Target{Datastore: s.Ref, Format: format, PolicyID: s.Policy.IDOrNone()}
}

// Place picks a datastore for a volume, and reserves the space. Before it says that there is no room, it
// asks again what vCenter is slow to tell: the free space, and on which datastores the account has its role.
func (p *Placer) Place(ctx context.Context, w *inventory.Watch, spec model.VolumeSpec, n Need) (*Site, error) {
	at, err := p.place(ctx, w, spec, n)
	if !errors.Is(err, model.ErrExhausted) {
		return at, err
	}
	s, surveyErr := p.survey(ctx, w, spec.Placement)
	if surveyErr != nil {
		return nil, err
	}
	var denied []inventory.Storage
	var full []session.Ref
	for _, c := range s.stores {
		switch {
		case !admits(spec.Placement, c) || !c.fitsPolicy || c.silent:
		case c.denied:
			denied = append(denied, c.storage)
		case c.Free < n.on(c.storage):
			full = append(full, c.Ref)
		}
	}
	disks := p.store.On(w)
	disks.ForgetDenials(denied)
	worker.AtOnce(full, func(datastore session.Ref) error {
		disks.FreeNow(ctx, datastore)
		return nil
	})
	return p.place(ctx, w, spec, n)
}

func (p *Placer) place(ctx context.Context, w *inventory.Watch, spec model.VolumeSpec, n Need) (*Site, error) {
	preferred := p.preferences.get(ctx, spec.Placement)
	s, err := p.survey(ctx, w, spec.Placement)
	if err != nil {
		return nil, err
	}
	s.preferences = preferred
	p.mu.Lock()
	defer p.mu.Unlock()
	store, err := s.choose(spec.Placement, n, p.reserved)
	if err != nil {
		return nil, fmt.Errorf("placing volume %q: %w", spec.Name, err)
	}
	p.reserved[store.Ref] += n.on(store.storage)
	return &Site{Datastore: store.Datastore, storage: store.storage, Policy: s.policy, Release: func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.reserved[store.Ref] -= n.on(store.storage)
	}}, nil
}

// Capacity returns the bytes that new volumes could have in all, and that the largest could have.
// It looks at the first zone only.
func (p *Placer) Capacity(ctx context.Context, want model.Placement) (total, largest int64, _ error) {
	ctx = session.InBackground(ctx)
	w, err := p.conn.Connected(ctx)
	if err != nil {
		return 0, 0, err
	}
	s, err := p.survey(ctx, w, want)
	if err != nil {
		return 0, 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	fit, _, err := filter(s.candidates(zonesOrAll(want)[0], p.reserved), want, Need{})
	for _, store := range fit {
		free := (store.Free - store.reserved) >> 20 << 20
		total, largest = total+free, max(largest, free)
	}
	return total, largest, err
}

// PreferredBy returns the label values of the zones that prefer the datastore of a volume which was placed so.
func (p *Placer) PreferredBy(ctx context.Context, w *inventory.Watch, want model.Placement, datastore session.Ref) []string {
	return p.preferences.get(ctx, want).of(w.StorageOf(datastore))
}

// ReachOf says, by node ID, whether a node can use a datastore. It leaves out a node whose host is lost,
// since vCenter does not know what that host reaches.
func ReachOf(ctx context.Context, w *inventory.Watch, datastore session.Ref) (map[string]bool, error) {
	nodes, err := w.Nodes.All(ctx)
	if err != nil {
		return nil, err
	}
	reach := map[string]bool{}
	if storage := w.StorageOf(datastore); storage != nil {
		for _, m := range nodes {
			if m.State() != model.VMUnreachable {
				reach[m.UUID] = storage.On(m.Host) != nil
			}
		}
	}
	return reach, nil
}
