package vsphere

import (
	"context"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/placement"
)

// Attach puts a volume on a node's VM and returns the UUID by which the guest knows it. It takes the
// volume from a VM that is powered off, and from no other.
func (c *Client) Attach(ctx context.Context, volumeID, nodeID string, mode DiskMode) (string, error) {
	return c.attacher.Attach(ctx, volumeID, nodeID, mode)
}

// Detach returns nil once the volume is off the node's VM or abandoned on it by failover, or the VM or the volume is proven gone.
// An empty node ID means every node.
func (c *Client) Detach(ctx context.Context, volumeID, nodeID string) error {
	return c.attacher.Detach(ctx, volumeID, nodeID)
}

// RemoveDisks takes volumes off a node's VM in one task, and returns the failures by volume ID.
// A volume that is not among them is confirmed to be off the VM. It does not wait for other
// operations on these volumes, which may be stuck behind the very node that is being fenced, and
// it goes ahead of the other changes that wait for the VM.
func (c *Client) RemoveDisks(ctx context.Context, nodeID string, volumeIDs []string, onlyIfOff bool) map[string]error {
	return c.attacher.RemoveDisks(ctx, nodeID, volumeIDs, onlyIfOff)
}

// ProveGone returns nil only if the node's VM no longer exists and cannot be using the volumes.
func (c *Client) ProveGone(ctx context.Context, nodeID string, volumeIDs []string) error {
	return c.attacher.ProveGone(ctx, nodeID, volumeIDs)
}

// ReadTags logs in to the REST endpoint for as long as use runs.
func (c *Client) ReadTags(ctx context.Context, use func(context.Context, *Tags)) error {
	return placement.ReadTags(ctx, c.conn, use)
}

// VM returns a node's VM from the watch. The first call for a node starts watching it.
func (c *Client) VM(ctx context.Context, nodeID string) (VM, error) {
	return c.attacher.VM(ctx, nodeID)
}

// CurrentVM looks a node's VM up afresh, which notices a second VM with its UUID, and reads it once its
// tasks have ended. If one of the given volumes is missing from the answer, it is off the VM, even where
// devices carry no ID.
func (c *Client) CurrentVM(ctx context.Context, nodeID string, volumeIDs ...string) (VM, error) {
	return c.attacher.CurrentVM(ctx, nodeID, volumeIDs...)
}

// PowerOff cuts the power of a node's VM, and returns nil once vCenter shows it off.
func (c *Client) PowerOff(ctx context.Context, nodeID string) error {
	return c.attacher.PowerOff(ctx, nodeID)
}

// PowerOn starts a node's VM, and returns nil once vCenter shows it running.
func (c *Client) PowerOn(ctx context.Context, nodeID string) error {
	return c.attacher.PowerOn(ctx, nodeID)
}
