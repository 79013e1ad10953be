package inspect

import (
	"cmp"
	"context"
	"slices"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/reconfig"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

type detachPathRequest struct{ nodeID string }

func (r detachPathRequest) String() string { return "the detach from node " + r.nodeID }

// DetachPath returns nil once the file that is at a path now is off a node's VM. It is for a VMDK that
// AdoptPath cannot take, and never removes a boot disk.
func (svc *Service) DetachPath(ctx context.Context, path, nodeID string) error {
	p, err := parseVMDKPath(path)
	if err != nil {
		return err
	}
	_, err = serial.Do(ctx, svc.Ops, serial.PathKey(p.String()), detachPathRequest{nodeID}, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, svc.detachPath(ctx, path, nodeID)
	})
	return err
}

func (svc *Service) detachPath(ctx context.Context, path, nodeID string) error {
	c, m, err := svc.beginOnNode(ctx, nodeID)
	if err != nil {
		return err
	}
	uses, err := c.usesOn(ctx, m, path)
	if err != nil || len(uses) == 0 {
		return err
	}
	device := uses[0].device
	r := &reconfig.Request{Change: reconfig.Change{Op: reconfig.Remove, VolumeID: cmp.Or(device.VolumeID, path), Path: device.Files[0]}, Caller: ctx}
	c.Queues.Enqueue(m.Ref, r)
	if err := r.Wait(ctx); err != nil {
		return err
	}
	// The removal misses a device that has been moved or registered meanwhile.
	if uses, err = c.usesOn(ctx, m, path); err == nil && len(uses) > 0 {
		return model.Errorf(model.ErrBusy, "the disks of VM %s changed while %s was removed from it", m.Name, path)
	}
	return err
}

// usesOn reads the VM before the file, so a file that has moved is reported as missing, and not as unused.
func (c *call) usesOn(ctx context.Context, m *inventory.VM, path string) ([]use, error) {
	if m.State() == model.VMUnreachable {
		return nil, inventory.UnreachableError(m, c.w.NameOf(m.Host), "cannot remove "+path+" from")
	}
	objects, err := c.readForUses(ctx, m.Ref)
	if err != nil {
		return nil, session.Unavailable("reading VM "+m.Name, err)
	}
	if len(objects) == 0 || len(objects[0].MissingSet) > 0 {
		return nil, model.Errorf(model.ErrUnavailable, "vCenter does not show the disks of VM %s", m.Name)
	}
	file, err := c.findVMDK(ctx, path)
	if err != nil {
		return nil, err
	}
	uses := usesBy(objects[0], c.namesOf(file.vmdkPath, file.datastore), file.uuid)
	// Another datacenter can have a datastore and a file of the same names.
	uses = slices.DeleteFunc(uses, func(u use) bool { return u.device.UUID != "" && u.device.UUID != file.uuid })
	return uses, refuseBootDisk(file.vmdkPath, uses)
}
