package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// pollWait is how long vCenter holds the long poll. The poll also keeps the session alive, and its
// replies are what shows that the connection works.
const pollWait = 5 * time.Second

// Watch is one property collector and the cache that it feeds. When its context ends the cache is
// dead, and a new watch starts from nothing.
type Watch struct {
	*session.Session
	ctx    context.Context
	cancel context.CancelCauseFunc

	collector     session.Ref
	list          session.Ref // a ListView of the node VMs and the tasks that we wait for
	version       string
	serverObjects []session.Ref
	datacenters   map[session.Ref]session.Ref // by the filter that watches each
	// onVM is told of each node VM that changed or left.
	onVM func(m *VM)

	// Nodes finds the VMs of nodes, and History remembers them beyond this watch.
	Nodes   *Nodes
	History *History

	mu         sync.Mutex
	changed    broadcast
	vms        map[session.Ref]*VM
	tasks      map[session.Ref]*watchedTask
	datastores map[session.Ref]*Datastore
	hosts      map[session.Ref]hostState
	names      map[session.Ref]string // of hosts and datastore clusters
}

func newWatch(ctx context.Context, s *session.Session, c *Connection) *Watch {
	w := &Watch{
		Session:     s,
		onVM:        c.publish,
		History:     c.history,
		datacenters: map[session.Ref]session.Ref{},
		vms:         map[session.Ref]*VM{},
		tasks:       map[session.Ref]*watchedTask{},
		datastores:  map[session.Ref]*Datastore{},
		hosts:       map[session.Ref]hostState{},
		names:       map[session.Ref]string{},
	}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.Nodes = &Nodes{w: w, workers: c.workers, list: c.listNodes, lookups: map[string]nodeLookup{}}
	return w
}

// start builds the collector and reads the first state in full.
func (w *Watch) start() error {
	content := w.Vim.ServiceContent
	datacenters, err := w.findDatacenters(w.ctx)
	if err != nil {
		return err
	}
	collector, err := methods.CreatePropertyCollector(w.ctx, w.Lookout, &types.CreatePropertyCollector{This: content.PropertyCollector})
	if err != nil {
		return err
	}
	w.collector = w.own(collector.Returnval)
	list, err := methods.CreateListView(w.ctx, w.Lookout, &types.CreateListView{This: *content.ViewManager})
	if err != nil {
		return err
	}
	w.list = w.own(list.Returnval)
	_, err = w.addFilter(w.list,
		types.PropertySpec{Type: "VirtualMachine", PathSet: VMProperties},
		types.PropertySpec{Type: "Task", PathSet: []string{"info"}})
	if err != nil {
		return err
	}
	for _, datacenter := range datacenters {
		if err := w.watchStorage(datacenter); err != nil {
			return err
		}
	}
	for more := true; more; {
		if more, err = w.poll(0); err != nil {
			return err
		}
	}
	return nil
}

func (w *Watch) watchStorage(datacenter session.Ref) error {
	view, err := methods.CreateContainerView(w.ctx, w.Lookout, &types.CreateContainerView{
		This: *w.Vim.ServiceContent.ViewManager, Container: datacenter, Recursive: true,
		Type: []string{"Datastore", "HostSystem", "StoragePod"},
	})
	if err != nil {
		return err
	}
	filter, err := w.addFilter(w.own(view.Returnval),
		types.PropertySpec{Type: "Datastore", PathSet: []string{"summary", "host", "parent"}},
		types.PropertySpec{Type: "HostSystem", PathSet: hostProperties},
		types.PropertySpec{Type: "StoragePod", PathSet: []string{"name"}})
	w.datacenters[filter] = datacenter
	return err
}

// findDatacenters resolves the configured names or paths. None configured means all.
func (w *Watch) findDatacenters(ctx context.Context) ([]session.Ref, error) {
	all, err := find.NewFinder(w.Lookout).DatacenterList(ctx, "*")
	if err != nil {
		return nil, fmt.Errorf("listing datacenters: %w", err)
	}
	var found []session.Ref
	var paths, spellings []string
	for _, dc := range all {
		paths = append(paths, dc.InventoryPath)
		spellings = append(spellings, dc.Name(), dc.InventoryPath, strings.TrimPrefix(dc.InventoryPath, "/"))
		if len(w.Settings.Datacenters) == 0 {
			found = append(found, dc.Reference())
		}
	}
	for _, want := range model.ListedNames(w.Settings.Datacenters, spellings) {
		matched := false
		for _, dc := range all {
			if dc.InventoryPath == "/"+strings.Trim(want, "/") || dc.Name() == want {
				matched = true
				if !slices.Contains(found, dc.Reference()) {
					found = append(found, dc.Reference())
				}
			}
		}
		if !matched {
			return nil, fmt.Errorf("no datacenter %q is visible to %s; correct datacenters in the configuration file to one of %q", want, w.Settings.User, paths)
		}
	}
	return found, nil
}

func (w *Watch) own(object session.Ref) session.Ref {
	w.serverObjects = append(w.serverObjects, object)
	return object
}

func (w *Watch) addFilter(view session.Ref, props ...types.PropertySpec) (session.Ref, error) {
	res, err := methods.CreateFilter(w.ctx, w.Lookout, &types.CreateFilter{This: w.collector, Spec: session.Through(view, "view", props...)})
	if err != nil {
		return session.Ref{}, err
	}
	return res.Returnval, nil
}

// follow applies updates until the watch fails or is cancelled.
func (w *Watch) follow() error {
	for {
		if _, err := w.poll(pollWait); err != nil {
			w.cancel(err)
			return context.Cause(w.ctx)
		}
	}
}

// poll applies one set of updates, and reports whether vCenter cut it short.
func (w *Watch) poll(wait time.Duration) (truncated bool, err error) {
	res, err := methods.WaitForUpdatesEx(w.ctx, w.Lookout, &types.WaitForUpdatesEx{
		This: w.collector, Version: w.version,
		Options: &types.WaitOptions{MaxWaitSeconds: new(int32(wait.Seconds())), MaxObjectUpdates: 50},
	})
	if session.HasFault(err, &types.NotAuthenticated{}) {
		w.Expire()
	}
	if err != nil || res.Returnval == nil {
		return false, err
	}
	w.version = res.Returnval.Version
	return session.IsTrue(res.Returnval.Truncated), w.apply(res.Returnval.FilterSet)
}

func (w *Watch) apply(filters []types.PropertyFilterUpdate) error {
	var touched []*VM
	var hosts []types.ObjectUpdate
	w.mu.Lock()
	for _, filter := range filters {
		for _, update := range filter.ObjectSet {
			if err := session.MissingError(update.MissingSet); session.HasFault(err, &types.NotAuthenticated{}) {
				w.mu.Unlock()
				w.Expire()
				return err
			}
			switch update.Obj.Type {
			case "VirtualMachine":
				if m := w.applyVM(update); m != nil {
					touched = append(touched, m)
				}
			case "Task":
				w.applyTask(update)
			case "Datastore":
				w.applyDatastore(update, w.datacenters[filter.Filter])
			case "HostSystem":
				hosts = append(hosts, update)
			default:
				w.applyName(update)
			}
		}
	}
	// Hosts come last, so that the VMs which they touch are in their newest state.
	for _, update := range hosts {
		touched = append(touched, w.applyHost(update)...)
	}
	w.changed.wake()
	w.mu.Unlock()
	for _, m := range touched {
		w.onVM(m)
	}
	return nil
}

func (w *Watch) applyName(update types.ObjectUpdate) {
	for _, change := range update.ChangeSet {
		if name, ok := change.Val.(string); ok {
			w.names[update.Obj] = name
		}
	}
}

var errWatchLost = model.Errorf(model.ErrUnavailable, "the connection to vCenter was lost")

// until waits for a condition over the cache, which it checks with the mutex held.
func (w *Watch) until(ctx context.Context, limit time.Duration, holds func() bool) error {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		w.mu.Lock()
		done, changed := holds(), w.changed.next()
		w.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-timer.C:
			return errNoUpdate
		case <-w.ctx.Done():
			return errWatchLost
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

var errNoUpdate = errors.New("vCenter sent no update in time")

// include adds an object to the watch, and reports whether vCenter knew it.
func (w *Watch) include(ctx context.Context, object session.Ref) (bool, error) {
	res, err := methods.ModifyListView(ctx, w.Vim, &types.ModifyListView{This: w.list, Add: []session.Ref{object}, Remove: w.forgetOldTasks()})
	if err != nil {
		return false, err
	}
	return !slices.Contains(res.Returnval, object), nil
}

// CheckAlive fails once the watch is lost. Call it after reading the cache: a dead cache answers nothing.
func (w *Watch) CheckAlive() error {
	if w.ctx.Err() != nil {
		return errWatchLost
	}
	return nil
}

// NameOf returns the name of a host or a datastore cluster, or else its reference.
func (w *Watch) NameOf(object session.Ref) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if name, ok := w.names[object]; ok {
		return name
	}
	return object.Value
}
