package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
	"golang.org/x/sync/singleflight"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

// Nodes finds each node's VM by its BIOS UUID, and puts it under the watch.
type Nodes struct {
	w       *Watch
	workers *worker.Group
	list    func() []string
	running singleflight.Group // the look-ups under way, by node ID

	lookups map[string]nodeLookup // by node ID; guarded by w.mu
}

// AreListed reports whether Kubernetes tells us the nodes. Otherwise they are learned from calls and
// from disks.
func (n *Nodes) AreListed() bool { return n.list != nil }

const (
	// LookupLifetime is how long an attach or detach trusts a look-up by UUID. The watch cannot
	// see a second VM get the same UUID, since it covers only nodes.
	LookupLifetime = 5 * time.Minute
	// failedLookupLifetime spaces out the look-ups of a node that has no VM, or several.
	failedLookupLifetime = 5 * time.Second
	// maxUnreadableDelay is the longest wait before a VM that vCenter shows only in part is read again.
	maxUnreadableDelay = 30 * time.Second
	// Forever, as a maximum age, accepts any earlier look-up.
	Forever = time.Duration(1<<63 - 1)
)

// nodeLookup is vCenter's answer to "which VM has this UUID?".
type nodeLookup struct {
	vm  session.Ref
	err error // ErrVMNotFound or ErrAmbiguous
	at  time.Time
	// fromList marks an answer from the list of all VMs. It serves only callers that accept any look-up.
	fromList bool
	// unreadableFor is how long to leave the VM alone, if vCenter withheld one of its properties.
	// Each look-up of such a VM wakes the subscribers, who ask for it again.
	unreadableFor time.Duration
}

// VMs returns the watched VMs that are known to be nodes.
func (n *Nodes) VMs() []*VM {
	n.w.mu.Lock()
	defer n.w.mu.Unlock()
	var all []*VM
	for nodeID, lookup := range n.lookups {
		if m := n.w.vms[lookup.vm]; m != nil && m.UUID == nodeID {
			all = append(all, m)
		}
	}
	return all
}

// Has reports whether a VM is known to be a node's.
func (n *Nodes) Has(vm session.Ref) bool {
	return slices.ContainsFunc(n.VMs(), func(m *VM) bool { return m.Ref == vm })
}

// known returns the result of a node's last look-up, if that still holds and is younger than maxAge.
func (n *Nodes) known(nodeID string, maxAge time.Duration) (_ *VM, known bool, _ error) {
	n.w.mu.Lock()
	lookup, known := n.lookups[nodeID]
	m := n.w.vms[lookup.vm]
	n.w.mu.Unlock()
	age := time.Since(lookup.at)
	switch {
	case lookup.fromList && maxAge != Forever:
	case known && lookup.err != nil && age < min(maxAge, failedLookupLifetime):
		return nil, true, lookup.err
	case m != nil && m.Unreadable:
		return m, age < min(maxAge, lookup.unreadableFor), nil
	case m != nil && m.UUID == nodeID && age < maxAge:
		return m, true, nil
	}
	return nil, false, nil
}

// Find returns a node's VM from the watch, looking it up if the last look-up is older than maxAge.
func (n *Nodes) Find(ctx context.Context, nodeID string, maxAge time.Duration) (*VM, error) {
	if m, known, err := n.known(nodeID, maxAge); known {
		return m, err
	}
	return share(ctx, n, nodeID, func(ctx context.Context) (*VM, error) { return n.lookUp(ctx, nodeID) })
}

// share runs work, or joins the run that has the same key. The work belongs to the watch, since several
// callers may share it and the first may give up.
func share[T any](ctx context.Context, n *Nodes, key string, work func(context.Context) (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	n.workers.Go(func(context.Context) {
		done <- worker.Recover(func() error {
			found, err, _ := n.running.Do(key, func() (any, error) { return work(n.w.ctx) })
			result, _ = found.(T)
			return err
		})
	})
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// ForChange returns the VM that an attach or detach is meant for. It looks the node up again unless its
// VM is running, since a VM that is off may have been replaced by a restored one with the same UUID.
func (n *Nodes) ForChange(ctx context.Context, nodeID string) (*VM, error) {
	started := time.Now()
	m, err := n.Find(ctx, nodeID, LookupLifetime)
	if (err == nil && m.State() == model.VMRunning) || errors.Is(err, model.ErrUnavailable) {
		return m, err
	}
	return n.Find(ctx, nodeID, time.Since(started))
}

func (n *Nodes) lookUp(ctx context.Context, nodeID string) (*VM, error) {
	vm, err := n.Search(ctx, nodeID)
	if errors.Is(err, model.ErrUnavailable) {
		return nil, err
	}
	return n.adopt(ctx, nodeID, nodeLookup{vm: vm, err: err})
}

// adopt records the answer to a look-up, and watches the VM that it names.
func (n *Nodes) adopt(ctx context.Context, nodeID string, lookup nodeLookup) (m *VM, err error) {
	if lookup.err == nil {
		if m, err = n.startWatching(ctx, lookup.vm); err != nil {
			return nil, session.Unavailable("watching the VM of node "+nodeID, err)
		}
		n.w.History.record(nodeID, m, n.w)
	}
	n.w.mu.Lock()
	lookup.at = time.Now()
	if m != nil && m.Unreadable {
		lookup.unreadableFor = min(max(2*n.lookups[nodeID].unreadableFor, failedLookupLifetime), maxUnreadableDelay)
	}
	n.lookups[nodeID] = lookup
	n.w.mu.Unlock()
	return m, lookup.err
}

// startWatching puts a VM under the watch, and returns its state.
func (n *Nodes) startWatching(ctx context.Context, vm session.Ref) (*VM, error) {
	m := n.w.Cached(vm)
	if m != nil && m.Unreadable {
		// Take the VM out of the view first, so that vCenter sends all of its properties when it enters again.
		if _, err := methods.ModifyListView(ctx, n.w.Vim, &types.ModifyListView{This: n.w.list, Remove: []session.Ref{vm}}); err != nil {
			return nil, err
		}
		if err := n.w.until(ctx, session.ConnectPatience, func() bool { return n.w.vms[vm] == nil }); err != nil {
			return nil, err
		}
	} else if m != nil {
		return m, nil
	}
	known, err := n.w.include(ctx, vm)
	if err != nil {
		return nil, err
	}
	if !known {
		return nil, errors.New("it vanished during the look-up")
	}
	err = n.w.until(ctx, session.CallTimeout, func() bool {
		m = n.w.vms[vm]
		return m != nil
	})
	return m, err
}

// Search asks vCenter for the one VM with a BIOS UUID, in any datacenter.
func (n *Nodes) Search(ctx context.Context, nodeID string) (session.Ref, error) {
	if !model.IsUUID(nodeID) {
		return session.Ref{}, model.Errorf(model.ErrVMNotFound, "node ID %q is not a VM's BIOS UUID", nodeID)
	}
	res, err := methods.FindAllByUuid(ctx, n.w.Vim, &types.FindAllByUuid{
		This: *n.w.Vim.ServiceContent.SearchIndex, Uuid: nodeID, VmSearch: true, InstanceUuid: new(false),
	})
	if err != nil {
		return session.Ref{}, session.Unavailable("looking up the VM of node "+nodeID, err)
	}
	return n.onlyVM(ctx, nodeID, res.Returnval)
}

// onlyVM judges the VMs that have a node's UUID.
func (n *Nodes) onlyVM(ctx context.Context, nodeID string, vms []session.Ref) (session.Ref, error) {
	switch len(vms) {
	case 0:
		return session.Ref{}, model.Errorf(model.ErrVMNotFound, "vCenter shows %s no VM with the BIOS UUID %s; if the VM exists, give that account its role on it", n.w.Settings.User, nodeID)
	case 1:
		return vms[0], nil
	}
	var names []string
	for _, vm := range vms {
		name := vm.Value
		if m, err := n.w.Read(ctx, vm); err == nil {
			name = fmt.Sprintf("%s (%s, %s)", m.Name, vm.Value, m.Power)
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return session.Ref{}, model.Errorf(model.ErrAmbiguous, "the VMs %s share the BIOS UUID %s; give the one that is not the node another UUID, or remove it from the inventory", strings.Join(names, " and "), nodeID)
}

// Settled looks a node's VM up afresh, which finds a second VM with its UUID, and reads it once its
// tasks have ended, or its host is lost or has been declared dead.
func (n *Nodes) Settled(ctx context.Context, nodeID string) (*VM, error) {
	known, err := n.Find(ctx, strings.ToLower(nodeID), 0)
	if err != nil {
		return nil, err
	}
	m, err := n.w.readSettled(ctx, known.Ref, MayChangeDisks, func(m *VM) bool {
		return m.State() == model.VMUnreachable || (m.State() == model.VMRunning && n.w.HostDown(m.Host))
	})
	if err != nil {
		return nil, session.Unavailable("reading VM "+known.Name, err)
	}
	return m, nil
}
