package vsphere

import (
	"context"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inspect"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// Linkage reads the link between a volume and a node's VM from both ends.
func (c *Client) Linkage(ctx context.Context, volumeID, nodeID string) (Linkage, error) {
	return c.inspector.Linkage(ctx, volumeID, nodeID)
}

// RejectsStaleVersion asks for a scratch volume's removal under an old changeVersion, and reports
// whether vCenter refused for that reason. If it did not, the volume may be off the VM.
func (c *Client) RejectsStaleVersion(ctx context.Context, volumeID, nodeID, stale string) (bool, error) {
	return c.inspector.RejectsStaleVersion(ctx, volumeID, nodeID, stale)
}

// EmptyChangeMovesVersion reports whether a reconfigure that changes nothing gives the VM a new
// changeVersion.
func (c *Client) EmptyChangeMovesVersion(ctx context.Context, nodeID string) (bool, error) {
	return c.inspector.EmptyChangeMovesVersion(ctx, nodeID)
}

// ShowsTaskTag reports whether vCenter's recent tasks show which of them made the volume of this name.
func (c *Client) ShowsTaskTag(ctx context.Context, name string) (bool, error) {
	return c.inspector.ShowsTaskTag(ctx, name)
}

// MadeFor returns the ID of the disk that CreateVolume has made for a spec, finished or not, or "".
// It waits for a create that is still running.
func (c *Client) MadeFor(ctx context.Context, spec VolumeSpec) (string, error) {
	return c.volumes.MadeFor(ctx, spec)
}

// Certificate reads vCenter's certificate whether or not it is trusted, and so sends no credentials.
// It works without Run.
func (c *Client) Certificate(ctx context.Context) (Certificate, error) {
	return session.ReadCertificate(ctx, c.conn.Config().VCenter)
}

// Version returns vCenter's product name with its version, and whether the driver supports that.
// It verifies TLS as the configuration says, does not log in, and works without Run.
func (c *Client) Version(ctx context.Context) (product string, supported bool, _ error) {
	return c.dialer.Version(ctx, c.conn.Config().VCenter)
}

// InspectImport describes the disk with this ID or path, and changes nothing. It refuses one that
// must not become a volume.
func (c *Client) InspectImport(ctx context.Context, idOrPath string) (DiskReport, error) {
	return c.inspector.InspectImport(ctx, idOrPath)
}

// RegisterDisk makes a VMDK that InspectImport has accepted a First Class Disk, in place, unless it
// is one. It sets keepAfterDeleteVm, and returns the disk's ID.
func (c *Client) RegisterDisk(ctx context.Context, idOrPath string) (string, error) {
	return c.inspector.RegisterDisk(ctx, idOrPath)
}

// ClaimDisk sets keepAfterDeleteVm on a disk, and records it as this cluster's. It refuses a disk
// that is recorded under a cluster-id other than this one and takeFrom.
func (c *Client) ClaimDisk(ctx context.Context, volumeID string, names Record, takeFrom string) error {
	return c.inspector.ClaimDisk(ctx, volumeID, names, takeFrom)
}

// InspectDisk describes a First Class Disk as it is now. ErrVolumeNotFound is proof that it is gone.
func (c *Client) InspectDisk(ctx context.Context, volumeID string) (DiskReport, error) {
	return c.inspector.InspectDisk(ctx, volumeID)
}

// OwnedDisks returns the IDs of the disks that are recorded under this cluster-id, and of unfinished
// copies that are recorded under none. It also names the inaccessible datastores, which may hold more.
func (c *Client) OwnedDisks(ctx context.Context) (ids, unsearched []string, _ error) {
	return c.inspector.OwnedDisks(ctx)
}

// Lacking asks vCenter on which objects of a scope the account lacks a privilege. It returns their
// names, and how many objects it asked about. The nodes are those that have been looked up.
func (c *Client) Lacking(ctx context.Context, privilege string, scope Scope) (names []string, of int, _ error) {
	return c.inspector.Lacking(ctx, privilege, scope)
}

// InspectVM looks a node's VM up afresh, and describes it in full.
func (c *Client) InspectVM(ctx context.Context, nodeID string) (VMSetup, error) {
	return c.inspector.InspectVM(ctx, nodeID)
}

// NodeIDOf returns the BIOS UUID of the one VM that has this name.
func (c *Client) NodeIDOf(ctx context.Context, vmName string) (string, error) {
	return c.inspector.NodeIDOf(ctx, vmName)
}

// SameVMDK reports whether two paths, in any form that InspectImport takes, are known to lead to one disk.
// The second may be a snapshot's delta of the first.
func SameVMDK(a, b string) bool { return inspect.SameVMDK(a, b) }

// MayBeSameVMDK is true also if one path has a folder's name where the other has a folder's UUID.
func MayBeSameVMDK(a, b string) bool { return inspect.MayBeSameVMDK(a, b) }
