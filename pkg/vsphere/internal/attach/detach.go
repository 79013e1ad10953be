package attach

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/reconfig"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

type detachRequest struct{ nodeID string }

func (r detachRequest) String() string {
	if r.nodeID == "" {
		return "the detach from every node"
	}
	return "the detach from node " + r.nodeID
}

// Detach returns nil once the volume is off the node's VM or abandoned on it, or the VM or the volume is proven gone.
// An empty node ID means every node.
func (svc *Service) Detach(ctx context.Context, volumeID, nodeID string) error {
	_, err := serial.OnVolume(ctx, svc.Ops, volumeID, detachRequest{nodeID}, svc.begin, func(ctx context.Context, c *call) (struct{}, error) {
		if nodeID == "" {
			return struct{}{}, c.detachEverywhere(ctx, volumeID)
		}
		return struct{}{}, c.detach(ctx, volumeID, nodeID)
	})
	return err
}

func (c *call) detach(ctx context.Context, volumeID, nodeID string) error {
	m, err := c.w.Nodes.ForChange(ctx, nodeID)
	if err == nil {
		if err = c.removeUnlessAbandoned(ctx, m, volumeID); !errors.Is(err, model.ErrUnavailable) {
			return err
		}
		// The removal may have failed because the VM was destroyed meanwhile.
		if _, lookupErr := c.w.Nodes.Find(ctx, nodeID, 0); !errors.Is(lookupErr, model.ErrVMNotFound) {
			return err
		}
	} else if !errors.Is(err, model.ErrVMNotFound) {
		return err
	}
	if _, err := c.disks.Find(ctx, volumeID); errors.Is(err, model.ErrVolumeNotFound) {
		return nil
	}
	return c.query.proveGone(ctx, nodeID, []string{volumeID})
}

// removeUnlessAbandoned also ends if the disk is abandoned meanwhile. A task that was sent to a dead host may never do so.
func (c *call) removeUnlessAbandoned(ctx context.Context, m *inventory.VM, volumeID string) error {
	if abandoned, err := c.query.hasAbandoned(ctx, m, volumeID); abandoned || err != nil {
		return err
	}
	waiting, stop := worker.CancelWhen(ctx, func(ctx context.Context) bool {
		abandoned, _ := c.query.hasAbandoned(ctx, cmp.Or(c.w.Cached(m.Ref), m), volumeID) // which is false on an error
		return abandoned
	})
	err := c.remove(waiting, m, []string{volumeID}, removal{})[volumeID]
	if stop() {
		return nil
	}
	return err
}

// detachEverywhere takes a volume off each node that lists it, and leaves other VMs alone.
func (c *call) detachEverywhere(ctx context.Context, volumeID string) error {
	copies, err := c.query.copiesOf(ctx, volumeID)
	if err != nil {
		return err
	}
	for _, d := range copies {
		nodes, err := c.query.PublishedNodes(ctx, d)
		if err != nil {
			return err
		}
		for _, nodeID := range nodes {
			if err := c.detach(ctx, volumeID, nodeID); err != nil {
				return err
			}
		}
		if err := c.query.checkVanishedHolders(ctx, d, exceptAbandoned); err != nil {
			return err
		}
	}
	return nil
}

// RemoveDisks takes volumes off a node's VM in one task, and returns the failures by volume ID.
// A volume that is not among them is confirmed to be off the VM. It does not wait for other
// operations on these volumes, which may be stuck behind the very node that is being fenced, and
// it goes ahead of the other changes that wait for the VM.
func (svc *Service) RemoveDisks(ctx context.Context, nodeID string, volumeIDs []string, onlyIfOff bool) map[string]error {
	c, err := svc.begin(ctx)
	var m *inventory.VM
	if err == nil {
		m, err = c.w.Nodes.Find(ctx, strings.ToLower(nodeID), inventory.LookupLifetime)
	}
	if err == nil {
		return c.remove(ctx, m, volumeIDs, removal{fence: true, onlyIfOff: onlyIfOff})
	}
	failures := map[string]error{}
	for _, id := range volumeIDs {
		failures[id] = err
	}
	return failures
}

// removal says how disks are to be taken off a VM.
type removal struct{ fence, onlyIfOff bool }

// remove takes volumes off a VM in one task, and returns the failures by volume ID.
func (c *call) remove(ctx context.Context, m *inventory.VM, volumeIDs []string, how removal) map[string]error {
	requests := c.locate(ctx, m, volumeIDs)
	for _, r := range requests {
		r.Fence, r.OnlyIfOff, r.Caller = how.fence, how.onlyIfOff, ctx
	}
	c.Queues.Enqueue(m.Ref, requests...)
	answers := map[*reconfig.Request]error{}
	for _, r := range requests {
		answers[r] = r.Wait(ctx)
	}
	errs := together(ctx, requests, func(ctx context.Context, r *reconfig.Request) error {
		if answers[r] != nil || r.Applied {
			return answers[r]
		}
		return c.confirmAbsent(ctx, r)
	})
	failures := map[string]error{}
	for i, id := range volumeIDs {
		if errs[i] != nil {
			failures[id] = errs[i]
		}
	}
	return failures
}

// confirmAbsent checks the answer that a VM did not list a volume.
func (c *call) confirmAbsent(ctx context.Context, r *reconfig.Request) error {
	switch {
	case r.Path != "":
		return c.checkUnmoved(ctx, r.VolumeID, r.Path, r.VM.Host)
	case c.w.History.KnowsByID(r.VM, r.VolumeID):
		return nil
	}
	// The VM may have got a device without an ID while the removal waited.
	again := c.locate(ctx, r.VM, []string{r.VolumeID})[0]
	if _, listed := r.VM.Find(again.VolumeID, again.Path); listed || again.MayBeOn(r.VM) {
		return model.Errorf(model.ErrBusy, "the disks of VM %s changed while volume %s was looked for on it", r.VM.Name, r.VolumeID)
	}
	return nil
}
