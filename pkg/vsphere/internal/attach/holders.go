package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// Query finds out who holds a disk, through one watch.
type Query struct {
	w     *inventory.Watch
	disks *fcd.Disks
	guard model.Guard
}

func newQuery(s *fcd.Store, guard model.Guard, w *inventory.Watch) *Query {
	return &Query{w: w, disks: s.On(w), guard: guard}
}

// candidates are the VMs that may list one disk, before any of them has been read.
type candidates struct {
	vms        []session.Ref
	associated []session.Ref // those of them that vCenter itself names
	consumers  []string      // as the disk lists them
	err        error
}

// unnamed returns the consumer IDs that may belong to none of the VMs. An ID need not match any name of
// its VM, so they are counted: each VM accounts for one, except those that were read and found free.
func (c candidates) unnamed(free []*inventory.VM) []string {
	left := slices.Clone(c.consumers)
	for _, m := range free {
		left = slices.DeleteFunc(left, m.Is)
	}
	if len(left) <= len(c.vms)-len(free) {
		return nil
	}
	return left
}

// mergeSources joins the three sources that name a disk's holders. Each can miss one: the watch covers
// only nodes, and vCenter keeps a disk's associations and consumers apart from the VMs' devices.
func mergeSources(watched, associated []session.Ref, consumers []string) candidates {
	c := candidates{associated: associated, consumers: consumers}
	for _, vm := range slices.Concat(watched, associated) {
		if !slices.Contains(c.vms, vm) {
			c.vms = append(c.vms, vm)
		}
	}
	return c
}

// candidatesOf is the cheap half of the query: one call, however many disks there are.
func (q *Query) candidatesOf(ctx context.Context, disks ...*fcd.Disk) ([]candidates, error) {
	// After a restart or a reconnect the watch has no node yet, and so would name no holder.
	if _, err := q.w.Nodes.All(ctx); err != nil {
		return nil, err
	}
	linked, err := q.disks.Associations(ctx, disks...)
	if err != nil {
		return nil, err
	}
	all := make([]candidates, len(disks))
	for i, d := range disks {
		all[i] = mergeSources(q.disks.VMsListing(d), linked[i].VMs, d.Consumers)
		all[i].err = linked[i].Err
	}
	return all, q.w.CheckAlive()
}

// freshness is how recent the state of each candidate must be.
type freshness int

const (
	// afterTasks waits for the VM's tasks, and then reads it. A change to the disk needs this.
	afterTasks freshness = iota
	// fromVCenter reads the VM at once, so a hung task on it delays nothing.
	fromVCenter
	// fromWatch costs no call for a node. It is for reports.
	fromWatch
)

// holdersOf answers "which VMs hold this disk?". It reads only the VMs that some source names.
func (q *Query) holdersOf(ctx context.Context, d *fcd.Disk, fresh freshness) (holders, error) {
	all, err := q.candidatesOf(ctx, d)
	if err != nil {
		return holders{}, err
	}
	return q.readCandidates(ctx, d, all[0], fresh)
}

// readCandidates is the costly half of the query: it looks at each candidate's devices.
func (q *Query) readCandidates(ctx context.Context, d *fcd.Disk, found candidates, fresh freshness) (holders, error) {
	if found.err != nil {
		return holders{}, found.err
	}
	h := holders{volumeID: d.ID, account: q.w.Settings.User}
	for _, vm := range found.vms {
		m, err := readVM(ctx, q.w, vm, fresh)
		switch {
		case session.IsHidden(err):
			h.hidden = append(h.hidden, hiddenVM{ref: vm, name: q.w.History.LastName(vm)})
		case err != nil:
			return holders{}, session.Unavailable(fmt.Sprintf("volume %s may be attached to VM %s", d.ID, vm.Value), err)
		default:
			_, listed := m.Find(d.ID, q.disks.PathOn(m, d))
			abandoned, err := q.hasAbandoned(ctx, m, d.ID)
			if err != nil {
				return holders{}, err
			}
			h.vms = append(h.vms, visibleVM{VM: m, hostName: q.w.NameOf(m.Host), listed: listed, abandoned: abandoned})
		}
	}
	h.unnamed = found.unnamed(h.free())
	for _, v := range h.vms {
		h.unnamed = slices.DeleteFunc(h.unnamed, v.Is)
	}
	return h, nil
}

func readVM(ctx context.Context, w *inventory.Watch, vm session.Ref, fresh freshness) (*inventory.VM, error) {
	if fresh == afterTasks {
		return w.ReadSettled(ctx, vm, inventory.MayChangeDisks)
	}
	if m := w.Cached(vm); fresh == fromWatch && m != nil && !m.Unreadable {
		return m, nil
	}
	return w.Read(ctx, vm)
}

// CheckDeletable returns nil only if it is certain that no VM holds the disk.
func (q *Query) CheckDeletable(ctx context.Context, d *fcd.Disk) error {
	if err := q.checkNotAbandoned(ctx, d.ID); err != nil {
		return err
	}
	return q.CheckUnheld(ctx, d)
}

// CheckUnheld is CheckDeletable for the VMs of this vCenter alone. It leaves out failover's records, which cover every vCenter.
func (q *Query) CheckUnheld(ctx context.Context, d *fcd.Disk) error {
	h, err := q.holdersOf(ctx, d, afterTasks)
	if err != nil {
		return err
	}
	if err := h.mayDelete(); err != nil {
		return err
	}
	return q.checkVanishedHolders(ctx, d, everyHolder)
}

// WhereToGrow returns the node's VM through which a disk must grow, or nil if no VM holds it.
func (q *Query) WhereToGrow(ctx context.Context, d *fcd.Disk) (*inventory.VM, error) {
	if err := q.checkNotAbandoned(ctx, d.ID); err != nil {
		return nil, err
	}
	h, err := q.holdersOf(ctx, d, afterTasks)
	if err != nil {
		return nil, err
	}
	// Without Kubernetes to list the nodes, any VM counts as one.
	m, err := h.mayGrow(func(vm session.Ref) bool { return !q.w.Nodes.AreListed() || q.w.Nodes.Has(vm) })
	if m != nil || err != nil {
		return m, err
	}
	return nil, q.checkVanishedHolders(ctx, d, everyHolder)
}

// PublishedNodes returns the IDs of the nodes whose VMs list a disk.
func (q *Query) PublishedNodes(ctx context.Context, d *fcd.Disk) ([]string, error) {
	if err := q.LearnNodes(ctx, []*fcd.Disk{d}); err != nil {
		return nil, err
	}
	h, err := q.holdersOf(ctx, d, fromVCenter)
	if err != nil {
		return nil, err
	}
	return h.nodeIDs(q.w.Nodes.Has)
}

// DescribeHolders names a disk's holders for an administrator.
func (q *Query) DescribeHolders(ctx context.Context, d *fcd.Disk) ([]model.Holder, error) {
	h, err := q.holdersOf(ctx, d, fromWatch)
	return h.describe(), err
}

// LearnNodes starts watching the VMs that hold these disks, as nodes. It does nothing where Kubernetes
// lists the nodes.
func (q *Query) LearnNodes(ctx context.Context, disks []*fcd.Disk) error {
	if q.w.Nodes.AreListed() {
		return nil
	}
	for page := range slices.Chunk(disks, fcd.PageSize) {
		all, err := q.candidatesOf(ctx, page...)
		if err != nil {
			return err
		}
		for _, held := range all {
			for _, vm := range held.vms {
				if q.w.Cached(vm) != nil {
					continue
				}
				m, err := q.w.Read(ctx, vm)
				if err == nil {
					_, err = q.w.Nodes.Find(ctx, m.UUID, inventory.Forever)
				}
				if err != nil && !errors.Is(err, model.ErrAmbiguous) {
					return session.Unavailable("reading VM "+vm.Value+", which holds a volume", err)
				}
			}
		}
	}
	return nil
}
