package inventory

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

// Connection keeps one session and one watch alive, and hands the watch to callers.
type Connection struct {
	logins    logins // only Run uses it
	metrics   *session.Metrics
	workers   *worker.Group
	listNodes func() []string
	history   *History

	reconfigured chan struct{}

	mu            sync.Mutex
	cfg           *config.Config
	watch         *Watch // nil while there is none
	lastWatch     *Watch // the latest, live or not
	down          error  // why there is no watch; nil while an attempt is under way
	connChanged   broadcast
	subscribers   []func(nodeID string)
	vmSubscribers []func(m *VM, reconfigured bool)
}

// NewConnection returns a connection that Run is yet to make. listNodes gives the cluster's node IDs.
// If it is nil, the nodes are those that have been looked up.
func NewConnection(cfg *config.Config, d *session.Dialer, m *session.Metrics, workers *worker.Group, listNodes func() []string) *Connection {
	return &Connection{
		logins: logins{send: d.Login}, metrics: m, workers: workers, listNodes: listNodes, cfg: cfg,
		history: &History{lastSeen: map[string]*VM{}}, reconfigured: make(chan struct{}, 1),
	}
}

// OnVMChange registers a function that gets each new state of a watched VM, before those of Subscribe
// are called. reconfigured is true for a node's VM with a new changeVersion. The function must not
// block.
func (c *Connection) OnVMChange(changed func(m *VM, reconfigured bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.vmSubscribers = append(c.vmSubscribers, changed)
}

// Cached returns a VM from the watch without waiting for a connection, or nil.
func (c *Connection) Cached(vm session.Ref) *VM {
	c.mu.Lock()
	w := c.watch
	c.mu.Unlock()
	if w == nil {
		return nil
	}
	return w.Cached(vm)
}

// LastWatch returns the latest watch, or nil. It may be dead, and so says only what vCenter once showed.
func (c *Connection) LastWatch() *Watch {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastWatch
}

// History returns what all watches have seen of the nodes.
func (c *Connection) History() *History { return c.history }

// Config returns the configuration in force.
func (c *Connection) Config() *config.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cfg
}

// Ready returns nil while the client has a session and a live watch.
func (c *Connection) Ready() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.watch != nil:
		return nil
	case c.down != nil:
		return c.down
	}
	return model.Errorf(model.ErrUnavailable, "still connecting to vCenter %s", c.cfg.VCenter.Host)
}

// Subscribe registers a function that is called with a node's ID whenever its VM changes, and with ""
// when any may have. The function must not block.
func (c *Connection) Subscribe(changed func(nodeID string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscribers = append(c.subscribers, changed)
}

func (c *Connection) notify(nodeID string) {
	c.mu.Lock()
	subscribers := c.subscribers
	c.mu.Unlock()
	for _, changed := range subscribers {
		changed(nodeID)
	}
}

// publish passes on a VM's new state.
func (c *Connection) publish(m *VM) {
	reconfigured := c.history.update(m)
	c.mu.Lock()
	subscribers := c.vmSubscribers
	c.mu.Unlock()
	for _, changed := range subscribers {
		changed(m, reconfigured)
	}
	c.notify(m.UUID)
}

// Connected returns the live watch. It waits for a connection attempt that is under way, and fails at
// once between attempts.
func (c *Connection) Connected(ctx context.Context) (*Watch, error) {
	patience := time.NewTimer(session.ConnectPatience)
	defer patience.Stop()
	for {
		c.mu.Lock()
		w, down, changed := c.watch, c.down, c.connChanged.next()
		c.mu.Unlock()
		if w != nil && w.ctx.Err() == nil {
			return w, nil
		}
		if down != nil {
			return nil, down
		}
		select {
		case <-changed:
		case <-patience.C:
			return nil, model.Errorf(model.ErrUnavailable, "still connecting to vCenter %s", c.Config().VCenter.Host)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// WaitConnected returns the outcome of Run's first attempt to connect, however long that takes.
func (c *Connection) WaitConnected(ctx context.Context) error {
	for {
		_, err := c.Connected(ctx)
		c.mu.Lock()
		failed := c.down != nil
		c.mu.Unlock()
		if err == nil || failed || ctx.Err() != nil {
			return err
		}
	}
}

func (c *Connection) setConnection(w *Watch, down error) {
	c.mu.Lock()
	changed := c.watch != w
	c.watch, c.down, c.lastWatch = w, down, cmp.Or(w, c.lastWatch)
	c.connChanged.wake()
	c.mu.Unlock()
	if !changed {
		return
	}
	if w != nil {
		c.metrics.SessionUp.Set(1)
	} else {
		c.metrics.SessionUp.Set(0)
	}
	c.notify("")
}
