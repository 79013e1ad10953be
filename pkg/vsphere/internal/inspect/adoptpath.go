package inspect

import (
	"context"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

type adoptRequest struct{ path, volumeID string }

func (r adoptRequest) String() string { return "its adoption as the in-tree volume " + r.path }

// AdoptPath makes a disk the one that FindPath gives for a path from now on, sets its keepAfterDeleteVm, and returns
// its ID. Without a volume ID it takes the file at the path, and registers that. It refuses what InspectImport does.
func (svc *Service) AdoptPath(ctx context.Context, path, volumeID string) (string, error) {
	p, err := parseVMDKPath(path)
	if err != nil {
		return "", err
	}
	req := adoptRequest{p.String(), volumeID}
	return serial.Do(ctx, svc.Ops, serial.PathKey(p.String()), req, func(ctx context.Context) (_ string, err error) {
		ctx = session.InBackground(ctx)
		id := volumeID
		if id == "" {
			if id, err = svc.registerPath(ctx, path); err != nil {
				return "", err
			}
		}
		return serial.OnVolume(ctx, svc.Ops, id, req, svc.begin, func(ctx context.Context, c *call) (string, error) {
			return id, c.recordPath(session.InBackground(ctx), id, p)
		})
	})
}

// registerPath goes through the registration also for a file that has an ID. Another controller may
// have given it that a moment ago, and it counts only once it has outlasted the tasks of the disk's VMs.
func (svc *Service) registerPath(ctx context.Context, path string) (string, error) {
	c, err := svc.begin(ctx)
	if err != nil {
		return "", err
	}
	file, err := c.findVMDK(ctx, path)
	if err != nil {
		return "", err
	}
	if _, err := c.inspectFile(ctx, file); err != nil {
		return "", err
	}
	uses, err := c.usesOf(ctx, file.vmdkPath, file.datastore, file.uuid)
	if err != nil {
		return "", err
	}
	if err := c.checkHoldersAreWatched(ctx, file, uses); err != nil {
		return "", err
	}
	return c.registerFile(ctx, file, uses)
}

// checkHoldersAreWatched refuses a file that a VM may be writing to unseen. vCenter need not link a disk to a VM
// that had it before it was registered, and then only the watch of the nodes shows that holder.
func (c *call) checkHoldersAreWatched(ctx context.Context, file vmdk, uses []use) error {
	if _, err := c.w.Nodes.All(ctx); err != nil {
		return err
	}
	for _, u := range uses {
		switch {
		case u.vm.State() == model.VMUnreachable:
			return inventory.UnreachableError(u.vm, c.w.NameOf(u.vm.Host), file.String()+" is attached to")
		case u.vm.State() == model.VMPoweredOff, c.w.Nodes.Has(u.vm.Ref):
		case c.w.Nodes.AreListed():
			return model.Errorf(model.ErrRefused, "%s is attached to %s VM %s, which is not a node with this driver's plugin; it is taken over once that VM is one, releases it or is powered off", file, u.vm.State(), u.vm.Name)
		default: // without Kubernetes to list the nodes, any VM counts as one
			if _, err := c.w.Nodes.Find(ctx, u.vm.UUID, inventory.Forever); err != nil {
				return session.Unavailable("watching VM "+u.vm.Name+", which has "+file.String(), err)
			}
		}
	}
	return nil
}

// recordPath writes the record last, so a disk that bears one has passed the checks and has its flag.
func (c *call) recordPath(ctx context.Context, id string, p vmdkPath) error {
	d, err := c.disks.Find(ctx, id)
	if err != nil {
		return err
	}
	report, err := c.inspectRegistered(ctx, d)
	if err != nil {
		return err
	}
	if err := c.disks.Protect(ctx, d); err != nil {
		return err
	}
	record := model.PathRecord{Path: p.String(), Cluster: c.Conn.Config().ClusterID, Disk: d.ID}
	record.Guest = report.Cluster != "" && report.Cluster != record.Cluster
	return c.disks.AddMetadata(ctx, serial.VolumeKey(d.ID), d, record.Metadata())
}
