package placement

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/vmware/govmomi/vapi/tags"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

const (
	// preferredCategory is the official driver's. A tag of it bears a zone's name, and is on the datastores which that zone prefers.
	preferredCategory = "cns.vmware.topology-preferred-datastores"

	preferenceLifetime = 5 * time.Minute
	preferenceRetry    = 30 * time.Second
	// preferencePatience is how long creates wait for one reading. The REST endpoint can hang while all else works.
	preferencePatience = 10 * time.Second
)

// preferences has, by datastore, the names of the zones that prefer it.
type preferences map[session.Ref][]string

func (p preferences) of(storage inventory.Storage) (zones []string) {
	for _, d := range storage {
		zones = append(zones, p[d.Ref]...)
	}
	return zones
}

// preferenceCache reads the tags when a create needs them, and keeps the last that it could read.
type preferenceCache struct {
	conn    *inventory.Connection
	workers *worker.Group

	mu      sync.Mutex
	known   preferences
	expires time.Time
	reading <-chan struct{} // nil unless a reading runs; closed once it has ended or outlasted the patience
}

// get asks vCenter nothing unless the zones come from tags. A zone that was only labelled by hand has no preference.
func (c *preferenceCache) get(ctx context.Context, want model.Placement) preferences {
	if len(want.Zones) == 0 || len(c.conn.Config().TopologyCategories) == 0 {
		return nil
	}
	if reading := c.refresh(); reading != nil {
		select {
		case <-reading:
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.known
}

// refresh starts a reading if one is due, and returns the one that runs, or nil.
func (c *preferenceCache) refresh() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reading != nil || time.Now().Before(c.expires) {
		return c.reading
	}
	patience, ended := context.WithTimeout(context.Background(), preferencePatience)
	c.reading = patience.Done()
	c.workers.Go(func(life context.Context) {
		defer ended()
		var found preferences
		err := worker.Recover(func() (err error) {
			found, err = readPreferences(life, c.conn)
			return err
		})
		c.keep(found, err)
	})
	return c.reading
}

func (c *preferenceCache) keep(found preferences, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading = nil
	if err != nil {
		klog.ErrorS(err, "Cannot read which datastores the zones prefer, so new volumes go by what was last read", "host", c.conn.Config().VCenter.Host)
		c.expires = time.Now().Add(preferenceRetry)
		return
	}
	c.known, c.expires = found, time.Now().Add(preferenceLifetime)
}

func readPreferences(ctx context.Context, conn *inventory.Connection) (found preferences, err error) {
	if loginErr := ReadTags(ctx, conn, func(ctx context.Context, t *Tags) { found, err = t.preferences(ctx) }); loginErr != nil {
		return nil, loginErr
	}
	return found, err
}

func (t *Tags) preferences(ctx context.Context) (preferences, error) {
	ctx, cancel := context.WithTimeout(ctx, session.CallTimeout)
	defer cancel()
	categories, err := t.manager.GetCategories(ctx)
	at := slices.IndexFunc(categories, func(c tags.Category) bool { return c.Name == preferredCategory })
	if err != nil || at < 0 {
		return nil, err
	}
	ids, err := t.manager.ListTagsForCategory(ctx, categories[at].ID)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	attached, err := t.manager.GetAttachedObjectsOnTags(ctx, ids)
	found := preferences{}
	for _, a := range attached {
		for _, object := range a.ObjectIDs {
			found[object.Reference()] = append(found[object.Reference()], a.Tag.Name)
		}
	}
	return found, err
}
