package attach

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// ProveGone returns nil only if the node's VM no longer exists and cannot be using the volumes.
func (svc *Service) ProveGone(ctx context.Context, nodeID string, volumeIDs []string) error {
	c, err := svc.begin(ctx)
	if err != nil {
		return err
	}
	return c.query.proveGone(ctx, strings.ToLower(nodeID), volumeIDs)
}

func (q *Query) proveGone(ctx context.Context, nodeID string, volumeIDs []string) error {
	m, err := q.w.Nodes.Find(ctx, nodeID, 0)
	if err == nil {
		return model.Errorf(model.ErrUnavailable, "node %s has a VM again: %s", nodeID, m.Name)
	}
	if !errors.Is(err, model.ErrVMNotFound) {
		return err
	}

	// A VM that is hidden from us gives the same empty look-up as one that was destroyed.
	last := q.w.History.Last(nodeID)
	if last != nil {
		switch _, err := q.w.Read(ctx, last.Ref); {
		case session.HasFault(err, &types.ManagedObjectNotFound{}):
		case err == nil:
			return model.Errorf(model.ErrUnavailable, "VM %s (node %s) is still in the inventory, but is not found by its UUID; if it is inaccessible, restore its datastore or unregister it", last.Name, nodeID)
		default:
			return session.Unavailable(fmt.Sprintf("VM %s (node %s) is not found by its UUID, but may exist", last.Name, nodeID), err)
		}
	}
	for _, id := range volumeIDs {
		if err := q.checkHeldByOthersOnly(ctx, id, nodeID); err != nil {
			return err
		}
	}
	if err := q.guard.ConfirmGone(ctx, nodeID, last != nil && last.State() == model.VMUnreachable); err != nil {
		return model.Errorf(model.ErrUnavailable, "vCenter has no VM for node %s, but that is no proof: %s", nodeID, err.Error())
	}
	q.w.History.ForgetVolumes(nodeID, last, volumeIDs)
	return nil
}

func (q *Query) checkHeldByOthersOnly(ctx context.Context, volumeID, nodeID string) error {
	copies, err := q.copiesOf(ctx, volumeID)
	if err != nil {
		return err
	}
	for _, d := range copies {
		h, err := q.holdersOf(ctx, d, fromVCenter)
		if err != nil {
			return err
		}
		if err := h.noneCouldBe(nodeID); err != nil {
			return err
		}
	}
	return nil
}

// scope says whether a VM that has abandoned a disk counts as its holder.
type scope bool

const everyHolder, exceptAbandoned scope = false, true

// checkVanishedHolders refuses a disk that was last seen on a VM which vCenter no longer shows, or cannot
// read, unless that VM is proven gone. A VM on an isolated host keeps running after it is removed from the
// inventory, and vCenter then drops it from the disk's consumers.
//
// Call it after the holders query. In the other order, a VM that leaves between the two is missed by
// both.
func (q *Query) checkVanishedHolders(ctx context.Context, d *fcd.Disk, of scope) error {
	for _, path := range q.disks.Paths(d) {
		for _, nodeID := range q.w.History.VanishedWith(d.ID, path, q.w) {
			if err := q.checkReleased(ctx, nodeID, d, of); err != nil {
				return fmt.Errorf("volume %s was last seen on node %s: %w", d.ID, nodeID, err)
			}
		}
	}
	return nil
}

// checkReleased looks a node up afresh. It returns nil if its VM is proven gone, or is back without the disk.
func (q *Query) checkReleased(ctx context.Context, nodeID string, d *fcd.Disk, of scope) error {
	m, err := q.w.Nodes.Find(ctx, nodeID, 0)
	switch {
	case errors.Is(err, model.ErrVMNotFound):
		return q.proveGone(ctx, nodeID, []string{d.ID})
	case err != nil:
		return err
	case m.State() == model.VMUnreachable:
		if abandoned, err := q.hasAbandoned(ctx, m, d.ID); err != nil || (abandoned && of == exceptAbandoned) {
			return err
		}
		return inventory.UnreachableError(m, q.w.NameOf(m.Host), "that is")
	}
	if _, listed := m.Find(d.ID, q.disks.PathOn(m, d)); listed {
		// The VM is watched again, so a retry judges it like any other holder.
		return model.Errorf(model.ErrBusy, "VM %s is back in the inventory with it", m.Name)
	}
	return nil
}
