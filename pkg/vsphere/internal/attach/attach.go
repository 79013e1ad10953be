package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/reconfig"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// maxAttachTries bounds how often one attach starts over because the disk's holders or path changed.
const maxAttachTries = 4

type attachRequest struct {
	nodeID string
	mode   model.DiskMode
}

func (r attachRequest) String() string {
	return fmt.Sprintf("the %s attach to node %s", r.mode, r.nodeID)
}

// Attach puts a volume on a node's VM and returns the UUID by which the guest knows it. It takes the
// volume from a VM that is powered off, and from no other.
func (svc *Service) Attach(ctx context.Context, volumeID, nodeID string, mode model.DiskMode) (string, error) {
	return serial.OnVolume(ctx, svc.Ops, volumeID, attachRequest{nodeID, mode}, svc.begin, func(ctx context.Context, c *call) (string, error) {
		return c.query.attachPastAbandoned(ctx, volumeID, nodeID, func() (string, error) { return c.findAndAttach(ctx, volumeID, nodeID, mode) })
	})
}

func (c *call) findAndAttach(ctx context.Context, volumeID, nodeID string, mode model.DiskMode) (string, error) {
	if err := c.Tasks.AwaitForeignVMTasks(ctx, c.w); err != nil {
		return "", err
	}
	// Watch every node first. The cache then knows where attached disks are, and the precheck, which holds
	// up the VM's queue, has no node left to look up.
	if _, err := c.w.Nodes.All(ctx); err != nil {
		return "", err
	}
	d, err := c.disks.Find(ctx, volumeID)
	if err != nil {
		return "", err
	}
	m, err := c.w.Nodes.ForChange(ctx, nodeID)
	if err != nil {
		return "", err
	}
	if d, err = c.disks.Through(ctx, d, m.Host); err != nil {
		return "", err
	}
	return c.attach(ctx, d, m, mode)
}

// attach queues the change until it succeeds or is refused. It starts over when the precheck finds
// another VM that can be made to give the disk up, or when the disk has moved.
func (c *call) attach(ctx context.Context, d *fcd.Disk, m *inventory.VM, mode model.DiskMode) (string, error) {
	if err := c.prepare(ctx, d, m); err != nil {
		return "", err
	}
	uuid := c.uuidBeforeAttach(ctx, d, m)
	var cleared []session.Ref
	for try := 1; ; try++ {
		r := &reconfig.Request{
			Change: reconfig.Change{
				Op: reconfig.Attach, VolumeID: d.ID, Path: d.Path,
				Datastore: d.Datastore, ChangeTracking: d.ChangeTracking, Mode: mode, UUID: uuid,
			},
			Caller: ctx, NodeID: m.UUID, Consumers: d.Consumers, Cleared: cleared,
		}
		err := c.send(ctx, m, r)
		if err == nil {
			if err := c.undoIfSnapshotted(ctx, r); err != nil {
				return "", err
			}
			return c.checkIdentity(ctx, r)
		}

		var held *heldError
		if errors.As(err, &held) {
			if err := c.takeFrom(ctx, d, m.Host, held.holders); err != nil {
				return "", err
			}
			cleared = append(cleared, held.holders...)
		}
		// Storage vMotion may have moved the disk while it waited, and its consumers may have changed.
		before := d
		var findErr error
		if d, findErr = c.disks.Find(ctx, d.ID); findErr != nil {
			return "", findErr
		}
		if d, findErr = c.disks.Through(ctx, d, m.Host); findErr != nil {
			return "", findErr
		}
		switch {
		case held != nil && len(held.holders) == 0 && slices.Equal(d.Consumers, before.Consumers):
			// A second read of the disk shows the same consumers, so they were not merely out of date.
			return "", holders{volumeID: d.ID, account: c.w.Settings.User, unnamed: held.unnamed}.checkVisible()
		case held != nil && try == maxAttachTries:
			return "", model.Errorf(model.ErrBusy, "the VMs that use volume %s keep changing", d.ID)
		case held == nil && (d.Path == before.Path || try == maxAttachTries):
			return "", err
		}
	}
}

// send queues an attach and waits for its answer. If its precheck could not be made in the queue, it is tried
// outside, where it holds up nobody. A disk that passes there returns to the queue, with the time that it needs.
func (c *call) send(ctx context.Context, m *inventory.VM, r *reconfig.Request) error {
	for try := 1; ; try++ {
		c.Queues.Enqueue(m.Ref, r)
		if err := r.Wait(ctx); !errors.Is(err, errUnchecked) || try == maxAttachTries {
			return err
		}
		started := time.Now()
		r.Err = nil
		if err := c.query.checkHolders(ctx, m, []*reconfig.Request{r}); err != nil || r.Err != nil {
			return cmp.Or(err, r.Err)
		}
		r.Patience = 2 * time.Since(started)
	}
}

// prepare gives the disk the flags that it needs on this VM, and checks that the VM can reach it.
func (c *call) prepare(ctx context.Context, d *fcd.Disk, m *inventory.VM) error {
	if err := c.disks.Protect(ctx, d); err != nil {
		return err
	}
	if _, listed := m.Find(d.ID, d.Path); listed || m.State() == model.VMUnreachable {
		return nil
	}
	if store := c.w.Datastore(d.Datastore); store != nil && !slices.Contains(store.Hosts, m.Host) {
		return model.Errorf(model.ErrRefused, "volume %s is on datastore %s, which host %s of VM %s cannot reach; mount it there, or run the pod on another node", d.ID, store.Name, c.w.NameOf(m.Host), m.Name)
	}
	if !c.ClearChangeTracking || !d.ChangeTracking || m.ChangeTracking {
		return nil
	}
	if err := c.disks.StopChangeTracking(ctx, d); err != nil {
		return err
	}
	klog.InfoS("Turned off changed-block tracking", "volume", d.ID, "vm", m.Name)
	return nil
}

// uuidBeforeAttach returns the disk's backing UUID, so that the plan can refuse a VM which has another
// disk with the same one. It returns "" for a blank disk of ours, whose UUID is new, and if vCenter
// cannot say. checkIdentity checks again after the attach.
func (c *call) uuidBeforeAttach(ctx context.Context, d *fcd.Disk, m *inventory.VM) string {
	known := c.Store.Cache.HintOf(d.ID)
	_, clash := m.WithUUID(known.UUID, d.ID)
	knownToDiffer := !clash && (known.UUID != "" || known.MadeBlank)
	if _, listed := m.Find(d.ID, d.Path); listed || knownToDiffer {
		return known.UUID
	}
	uuid, err := c.disks.BackingUUID(ctx, d)
	if err != nil {
		klog.V(2).InfoS("Cannot read a backing UUID before the attach", "volume", d.ID, "cause", session.Describe(err))
		return known.UUID
	}
	return uuid
}

// checkIdentity returns an attached disk's backing UUID. If another disk on the VM has the same one, the
// guest could mount the wrong disk, so it undoes the attach.
func (c *call) checkIdentity(ctx context.Context, r *reconfig.Request) (string, error) {
	uuid := r.Device.UUID
	if uuid == "" {
		return "", model.Errorf(model.ErrUnavailable, "volume %s is on VM %s, but vCenter shows no backing UUID for it", r.VolumeID, r.VM.Name)
	}
	c.Store.Cache.SetUUID(r.VolumeID, uuid)
	at := slices.IndexFunc(r.VM.Disks, func(d inventory.Device) bool { return d.UUID == uuid && d.Key != r.Device.Key })
	if at < 0 {
		return uuid, nil
	}
	refusal := reconfig.DuplicateUUIDError(r.VM, r.VolumeID, r.VM.Disks[at])
	if !r.Changed {
		return "", refusal // an earlier call attached it, so the guest may be using it
	}
	undo := &reconfig.Request{Change: reconfig.Change{Op: reconfig.Remove, VolumeID: r.VolumeID, Path: r.Path}}
	c.Queues.Enqueue(r.VM.Ref, undo)
	return "", errors.Join(refusal, undo.Wait(ctx))
}

// takeFrom returns nil once each of the VMs has lost or abandoned the disk, which was read through the given host.
func (c *call) takeFrom(ctx context.Context, d *fcd.Disk, host session.Ref, vms []session.Ref) error {
	h, err := c.query.readCandidates(ctx, d, candidates{vms: vms}, afterTasks)
	if err != nil {
		return err
	}
	poweredOff, err := h.mayAttach()
	if err != nil {
		return err
	}
	removed := 0
	for _, m := range poweredOff {
		klog.InfoS("Taking a volume from a powered-off VM", "volume", d.ID, "vm", m.Name)
		r := &reconfig.Request{Change: reconfig.Change{Op: reconfig.Remove, VolumeID: d.ID, Path: c.disks.PathOn(m, d), OnlyIfOff: true}, Caller: ctx}
		c.Queues.Enqueue(m.Ref, r)
		if err := r.Wait(ctx); err != nil {
			return err
		}
		if r.Applied {
			removed++
		}
	}
	if removed == len(vms) {
		return nil
	}
	return c.checkUnmoved(ctx, d.ID, d.Path, host)
}
