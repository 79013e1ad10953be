package chaos

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// sharedDatastore is mounted in both vCenters. A class that named it would fit both, so it has only static volumes and their copies.
const sharedDatastore = "both"

// site is one vCenter. Two sites have the same references, hosts and policies. The suite has no
// Kubernetes, and so no zones: the names of the datastores differ, and a class names one of them.
type site struct {
	name string
	sim  *simulator.Sim
	// datastores never hang, and make up the datastore cluster.
	datastores       []string
	datastoreCluster string
	// lines has one for each replica.
	lines []*line
	// adminDisks come and go on the nodes. othersVolume and othersShare belong to another cluster.
	adminDisks                []string
	othersVolume, othersShare string
	// strandedSessions are those that no process can log out. vCenter drops them when they have been idle.
	strandedSessions atomic.Int64
}

// chooseSites gives the even seeds two vCenters.
func (w *world) chooseSites() {
	names := []string{"east", "west"}[:2-w.seed%2]
	for _, name := range names {
		w.sites = append(w.sites, &site{name: name, datastores: []string{name + "-1", name + "-2"}, datastoreCluster: name + "-healthy"})
	}
	w.tally.add("Seeds", fmt.Sprint("with vCenters: ", len(names)))
}

func (w *world) startSites() {
	var each []simulator.Options
	for i, s := range w.sites {
		board, err := newSwitchboard(net.IPv4(127, 0, 0, byte(1+i)), len(w.control.replicas))
		require.NoError(w.t, err)
		o := w.optionsOf(s)
		o.Listener, s.lines = board, board.lines
		w.trace.Printf("%s: vSphere %s, tasks of %s, %+v", s.name, o.APIVersion, o.TaskLatency, w.assume)
		each = append(each, o)
	}
	w.truth = simulator.NewGroup(w.t, each...)
	for i, s := range w.sites {
		s.sim = w.truth.Sims[i]
	}
}

func (w *world) optionsOf(s *site) simulator.Options {
	o := simulator.Options{
		Dir: filepath.Join(w.memory, s.name), Nodes: 4 - len(w.sites), GuestDisks: true, Assumptions: w.assume,
		APIVersion:  pick(w.dice, simulator.VSphere7, simulator.VSphere8),
		TaskLatency: w.dice.upTo(40 * time.Millisecond), RTT: w.dice.upTo(4 * time.Millisecond),
	}
	for i := range o.Nodes {
		o.Hosts = append(o.Hosts, simulator.HostSpec{Name: fmt.Sprint("host-", i+1)})
	}
	o.Hosts = append(o.Hosts, simulator.HostSpec{Name: spareHost})
	for _, name := range s.datastores {
		o.Datastores = append(o.Datastores, simulator.DatastoreSpec{Name: name, Cluster: s.datastoreCluster})
	}
	if s == w.hang.site && w.hang.takesDatastore() {
		o.Datastores = append(o.Datastores, simulator.DatastoreSpec{Name: sickDatastore})
	}
	if w.spansSites() {
		o.Datastores = append(o.Datastores, simulator.DatastoreSpec{Name: sharedDatastore, Shared: true})
	}
	o.Datastores = append(o.Datastores, simulator.DatastoreSpec{Name: s.vsan(), FileService: true})
	var all []string
	for _, d := range o.Datastores {
		all = append(all, d.Name)
	}
	for _, name := range policies {
		o.Policies = append(o.Policies, simulator.PolicySpec{Name: name, Datastores: all})
	}
	return o
}

// claimsSites leaves out a vCenter that is to hang as a whole.
func (w *world) claimsSites() []*site {
	return slices.DeleteFunc(slices.Clone(w.sites), func(s *site) bool { return w.hang.on == aVCenter && s == w.hang.site })
}

// spansSites reports whether the claims use two vCenters.
func (w *world) spansSites() bool { return len(w.claimsSites()) > 1 }

func (w *world) isShared(v *volume) bool {
	d, _ := w.disk(v.id)
	return d.Datastore == sharedDatastore
}

func (s *site) has(v *volume) bool {
	_, found := s.sim.Disk(v.id)
	return found
}

// disk is the truth about a disk, whichever site has it.
func (w *world) disk(idOrPath string) (simulator.Disk, bool) {
	w.moving.RLock()
	defer w.moving.RUnlock()
	return w.truth.Disk(idOrPath)
}

// together reports whether the node is in a site of the volume just now.
func (w *world) together(v *volume, n *node) bool {
	w.moving.RLock()
	defer w.moving.RUnlock()
	return cmp.Or(n.visits, n.home).has(v)
}

// siteOf is where the volume is just now. It is the first site for one that is nowhere.
func (w *world) siteOf(v *volume) *site {
	w.moving.RLock()
	defer w.moving.RUnlock()
	return w.sites[max(0, slices.IndexFunc(w.sites, func(s *site) bool { return s.has(v) }))]
}

// visitOtherSite moves a node to the other vCenter, with the volumes that it has, and later back with those that it has then.
func (f fault) visitOtherSite() {
	if !f.spansSites() {
		f.moveDisks()
		return
	}
	n := pick(f.dice, slices.DeleteFunc(slices.Clone(f.nodes), func(n *node) bool { return !n.roams })...)
	n.ailing.Lock()
	defer n.ailing.Unlock()
	away := f.sites[1-slices.Index(f.sites, n.home)]
	ctx, cancel := context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	if wait.Poll(ctx, func() error { return f.moveVM(n, n.home, away) }) != nil {
		return
	}
	f.count("VM that moves to the other vCenter, and back", n.name)
	pause(f.ctx, f.dice.upTo(2*time.Second))
	ctx, cancel = context.WithTimeout(f.ctx, patience)
	defer cancel()
	f.must(wait.Poll(ctx, func() error { return f.moveVM(n, away, n.home) }))
}

func (f fault) moveVM(n *node, from, to *site) error {
	f.ledger.mu.Lock()
	defer f.ledger.mu.Unlock()
	for disk, vm := range f.ledger.foreign {
		if vm != n.name {
			continue
		}
		if err := from.sim.Detach(vm, disk); err != nil {
			return err
		}
		f.ledger.foreign[disk] = ""
	}
	// A copy that is cut short is finished in its source's vCenter, so the source must stay there.
	for _, id := range from.sim.VM(n.name).DiskIDs() {
		if e := f.ledger.volumes[id]; e.copies > 0 {
			return fmt.Errorf("%s is being copied", e.name)
		}
	}
	// A visitor stays off the hosts of that site's own nodes, since a fault that kills one expects a single VM on it.
	host := spareHost
	if to == n.home {
		host = n.host
	}
	f.moving.Lock()
	defer f.moving.Unlock()
	err := from.sim.MoveVM(n.name, simulator.Destination{Sim: to.sim, Host: host})
	if err == nil {
		n.visits = to
		f.trace.Printf("%s is in %s, with %v", n.name, to.name, to.sim.VM(n.name).DiskIDs())
	}
	return err
}
