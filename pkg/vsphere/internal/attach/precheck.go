package attach

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/reconfig"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

// NewPrecheck returns the check that every attach passes just before its task is sent.
func NewPrecheck(s *fcd.Store, guard model.Guard) reconfig.Precheck {
	return func(ctx context.Context, w *inventory.Watch, m *inventory.VM, attaches []*reconfig.Request) {
		newQuery(s, guard, w).precheck(ctx, m, attaches)
	}
}

// precheck asks Kubernetes whether the node may have the disks, and then vCenter whether another VM
// holds them.
func (q *Query) precheck(ctx context.Context, m *inventory.VM, adds []*reconfig.Request) {
	adds = passing(adds, func(r *reconfig.Request) error {
		ctx, cancel := context.WithTimeout(ctx, session.CallTimeout)
		defer cancel()
		if err := q.guard.AllowAttach(ctx, r.NodeID, r.VolumeID); err != nil {
			return model.Errorf(model.ErrUnavailable, "volume %s is not attached to VM %s: %s", r.VolumeID, m.Name, err.Error())
		}
		return nil
	})
	if len(adds) == 0 {
		return
	}
	slowest := slices.MaxFunc(adds, func(a, b *reconfig.Request) int { return cmp.Compare(a.Patience, b.Patience) })
	ctx, cancel := context.WithTimeout(ctx, precheckPatience+slowest.Patience)
	defer cancel()
	// A hung or failing datastore spoils the call for every disk in it, and what was read before a wait is stale.
	switch err := q.checkHolders(ctx, m, adds); {
	case ctx.Err() != nil, err != nil && len(adds) > 1:
		reconfig.Fail(adds, errUnchecked)
	case err != nil:
		reconfig.Fail(adds, err)
	}
}

// precheckPatience is how long the question of who holds its disks may hold up a VM's queue.
const precheckPatience = 2 * time.Second

// errUnchecked sends an attach out of the queue, to find out alone whether it was its disk that did not answer.
var errUnchecked = model.Errorf(model.ErrUnavailable, "vCenter does not say in time which VMs use the volumes that are being attached; check their datastores")

// checkHolders sets Err on each attach whose disk another VM may hold. Its own error concerns them all.
func (q *Query) checkHolders(ctx context.Context, m *inventory.VM, adds []*reconfig.Request) error {
	if err := q.refuseHeld(ctx, m, adds); err != nil {
		return err
	}
	passing(adds, func(r *reconfig.Request) error { return q.checkVanishedHolders(ctx, diskOf(r), exceptAbandoned) })
	return nil
}

// heldError stops an attach because other VMs may list the disk.
type heldError struct {
	holders []session.Ref
	// unnamed are consumers that the disk lists, and that vCenter links to no VM.
	unnamed []string
}

func (e *heldError) Error() string {
	return fmt.Sprintf("the disk is held by %v %v", e.holders, e.unnamed)
}

// refuseHeld keeps out of the task each disk that another VM may list. Those VMs are read afterwards,
// outside the queue, so that a task on one of them delays only its own disk.
func (q *Query) refuseHeld(ctx context.Context, m *inventory.VM, adds []*reconfig.Request) error {
	disks := make([]*fcd.Disk, len(adds))
	for i, r := range adds {
		disks[i] = diskOf(r)
	}
	all, err := q.candidatesOf(ctx, disks...)
	if err != nil {
		return err
	}
	for i, r := range adds {
		r.Err = q.checkUnheld(ctx, m, r, all[i])
	}
	return nil
}

// checkUnheld returns a heldError if a VM other than m may list an attach's disk. A VM that was cleared on
// an earlier try is read again, since it may have got the disk back while the attach waited.
func (q *Query) checkUnheld(ctx context.Context, m *inventory.VM, r *reconfig.Request, found candidates) error {
	cleared := slices.DeleteFunc(slices.Clone(found.vms), func(vm session.Ref) bool { return !slices.Contains(r.Cleared, vm) })
	h, err := q.readCandidates(ctx, diskOf(r), candidates{vms: cleared, err: found.err}, fromVCenter)
	if err != nil {
		return err
	}
	return found.noneBut(m, h.free(), h.abandoners()...)
}

// noneBut returns a heldError unless every candidate is the attach's target, is free, or has abandoned the disk. The target
// does not list the disk either, so a stale association with it accounts for no consumer. An abandoner accounts for one
// only if vCenter names it.
func (c candidates) noneBut(target *inventory.VM, free []*inventory.VM, abandoners ...*inventory.VM) error {
	among := func(vms []*inventory.VM) func(session.Ref) bool {
		return func(vm session.Ref) bool {
			return slices.ContainsFunc(vms, func(m *inventory.VM) bool { return m.Ref == vm })
		}
	}
	if slices.Contains(c.vms, target.Ref) && !among(free)(target.Ref) {
		free = append(slices.Clip(free), target)
	}
	for _, m := range abandoners {
		if !slices.Contains(c.associated, m.Ref) {
			free = append(slices.Clip(free), m)
		}
	}
	others := slices.DeleteFunc(slices.Clone(c.vms), among(slices.Concat(free, abandoners)))
	unnamed := slices.DeleteFunc(c.unnamed(free), target.Is)
	if len(others) > 0 || len(unnamed) > 0 {
		return &heldError{others, unnamed}
	}
	return nil
}

// diskOf returns as much of an attach's disk as it takes to ask who holds it.
func diskOf(r *reconfig.Request) *fcd.Disk {
	return &fcd.Disk{ID: r.VolumeID, Path: r.Path, Datastore: r.Datastore, Consumers: r.Consumers}
}

// passing checks at once all the requests that have no error yet, and returns those that still have none.
func passing(requests []*reconfig.Request, check func(*reconfig.Request) error) []*reconfig.Request {
	refused := func(r *reconfig.Request) bool { return r.Err != nil }
	requests = slices.DeleteFunc(slices.Clone(requests), refused)
	for i, err := range worker.AtOnce(requests, check) {
		requests[i].Err = err
	}
	return slices.DeleteFunc(requests, refused)
}
