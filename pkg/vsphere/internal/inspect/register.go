package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

const (
	// registerTries bounds the tries of a registration, and of the flag that follows it.
	registerTries = 3
	// registerTimeout bounds those two calls, which an interrupt does not part.
	registerTimeout = 2 * time.Minute
	// settleTimeout bounds the wait for the tasks of the disk's VMs.
	settleTimeout = 5 * time.Minute
	// pauseLimit bounds how long a registration holds up the other disks of those VMs.
	pauseLimit = 30 * time.Second
)

// RegisterDisk makes a VMDK that InspectImport has accepted a First Class Disk, in place, unless it is one.
// It sets keepAfterDeleteVm at once, without asking the catalog, and returns the disk's ID.
func (svc *Service) RegisterDisk(ctx context.Context, idOrPath string) (string, error) {
	c, err := svc.begin(ctx)
	if err != nil {
		return "", err
	}
	if id, ok := handle.Disk(strings.TrimSpace(idOrPath)); ok {
		d, err := c.disks.Find(ctx, id)
		if err != nil {
			return "", err
		}
		return id, c.disks.Protect(ctx, d)
	}
	file, err := c.findVMDK(ctx, idOrPath)
	if err != nil {
		return "", err
	}
	uses, err := c.usesOf(ctx, file.vmdkPath, file.datastore, file.uuid)
	if err != nil {
		return "", err
	}
	return c.registerFile(ctx, file, uses)
}

// registerFile returns the ID that a file has got, or had. A reconfigure that runs while a disk is registered can take
// the new identity away when it ends. Other people's cannot be held back, so the identity is read back after them.
func (c *call) registerFile(ctx context.Context, file vmdk, uses []use) (string, error) {
	for range registerTries {
		if err := c.awaitTasks(ctx, uses, settleTimeout); err != nil {
			return "", err
		}
		id, err := c.registerWhilePaused(ctx, file, uses)
		if err != nil {
			return "", err
		}
		if err := c.awaitTasks(ctx, uses, settleTimeout); err != nil {
			return "", err
		}
		if d, err := c.disks.Retrieve(ctx, id, file.datastore.Ref); err != nil {
			return "", session.Unavailable("reading the new disk "+id, err)
		} else if d != nil {
			return id, nil
		}
	}
	return "", model.Errorf(model.ErrBusy, "%s lost its new ID %d times, as it can while its VM is reconfigured; try again when that VM is quiet", file, registerTries)
}

// registerWhilePaused holds back this process's own changes to the disk's VMs.
func (c *call) registerWhilePaused(ctx context.Context, file vmdk, uses []use) (string, error) {
	paused := map[session.Ref]bool{}
	for _, u := range uses {
		if paused[u.vm.Ref] {
			continue
		}
		resume, err := c.Queues.Pause(ctx, u.vm.Ref, pauseLimit)
		if err != nil {
			return "", err
		}
		defer resume()
		paused[u.vm.Ref] = true
	}
	// Someone else may have begun a task during the wait for the pause.
	if err := c.awaitTasks(ctx, uses, pauseLimit/2); err != nil {
		return "", err
	}
	return c.registerAndProtect(ctx, file)
}

func (c *call) awaitTasks(ctx context.Context, uses []use, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, u := range uses {
		if _, err := c.w.ReadSettled(ctx, u.vm.Ref, inventory.MayChangeDisks); err != nil {
			return session.Unavailable("VM "+u.vm.Name+" has the disk, and must not be reconfigured while that is registered", err)
		}
	}
	return nil
}

// registerAndProtect returns an ID whose disk has keepAfterDeleteVm, unless it has lost that ID again. Both
// steps can be repeated, so a lost request or reply is made good here, and not left to the user's next run.
func (c *call) registerAndProtect(ctx context.Context, file vmdk) (id string, err error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), registerTimeout)
	defer cancel()
	for try := 1; ; try++ {
		if id == "" {
			id, err = c.register(ctx, file)
		}
		if id != "" {
			err = c.disks.Protect(ctx, &fcd.Disk{ID: id, Datastore: file.datastore.Ref})
		}
		if err == nil || (id != "" && session.HasFault(err, &types.NotFound{})) {
			return id, nil
		}
		mayPass := id != "" || errors.Is(err, session.ErrUnknownOutcome) || errors.Is(err, model.ErrUnavailable)
		if !mayPass || try == registerTries || worker.Sleep(ctx, time.Second) != nil {
			if id != "" {
				err = fmt.Errorf("%w; until this is repeated, deleting a VM that has the disk deletes the disk", err)
			}
			return "", err
		}
	}
}

func (c *call) register(ctx context.Context, file vmdk) (string, error) {
	datacenter, err := find.InventoryPath(ctx, c.w.Vim, file.datastore.Datacenter)
	if err != nil {
		return "", session.Unavailable("reading the datacenter of "+file.String(), err)
	}
	address := c.w.Vim.URL()
	address.Path = "/folder/" + file.file
	address.RawQuery = url.Values{"dcPath": {strings.TrimPrefix(datacenter, "/")}, "dsName": {file.store}}.Encode()
	id, err := c.disks.Register(ctx, address.String(), file.name())
	var exists *types.AlreadyExists
	switch {
	case err == nil:
		c.noteRegistered(id)
		return id, nil
	case session.HasFault(err, exists):
		fault.As(err, &exists)
		return c.registeredAs(ctx, file, exists.Name)
	}
	return "", fmt.Errorf("registering %s: %w", file, session.CallError(err))
}

// registeredAs finds the ID of a file that vCenter refused to register because it has one already.
func (c *call) registeredAs(ctx context.Context, file vmdk, nameInFault string) (string, error) {
	if id, ok := handle.Disk(nameInFault); ok {
		return id, nil
	}
	disks, err := c.disksLike(ctx, file, false)
	if err != nil {
		return "", err
	}
	if at := slices.IndexFunc(disks, file.isFileOf); at >= 0 {
		return disks[at].ID, nil
	}
	// On vSAN and vVols a folder has a name and a UUID, and the disk may be recorded under the other one.
	// Its backing UUID then tells which disk is the file.
	if len(disks) > 1 {
		disks = slices.DeleteFunc(disks, func(d *fcd.Disk) bool {
			uuid, err := c.disks.BackingUUID(ctx, d)
			return err == nil && uuid != file.uuid
		})
	}
	if len(disks) != 1 {
		return "", model.Errorf(model.ErrRefused, "%s is a First Class Disk already; find its ID with `govc disk.ls -L -ds %q`, and import that", file, file.datastore.Name)
	}
	return disks[0].ID, nil
}

func (svc *Service) noteRegistered(id string) {
	svc.mu.Lock()
	defer svc.mu.Unlock()
	svc.registered = append(svc.registered, id)
}

// metadataOf is ReadMetadata, but does not wait for the catalog to learn of a disk that this process has just
// registered. That was a plain file until then, so no cluster can be using it as a volume.
func (c *call) metadataOf(ctx context.Context, d *fcd.Disk) (map[string]string, error) {
	metadata, err := c.disks.ReadMetadata(ctx, d)
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(err, model.ErrUnavailable) && slices.Contains(c.registered, d.ID) {
		return nil, nil
	}
	return metadata, err
}
