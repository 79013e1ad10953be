package peer

import (
	"context"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/reconfig"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

// Others asks the other vCenters whether their VMs hold a disk. Its zero value has none to ask.
type Others struct {
	// CheckFree calls Service.CheckFree in each of them that mounts the datastore. It is set before the connection runs.
	CheckFree func(ctx context.Context, volumeID, datastoreURL, path string) error
}

// Check returns nil if no VM of another vCenter holds the disk. Call it within the operation on the volume.
func (o *Others) Check(ctx context.Context, w *inventory.Watch, d *fcd.Disk) error {
	if url := urlOf(w, d.Datastore); o.CheckFree != nil && url != "" {
		return o.CheckFree(ctx, d.ID, url, d.Path)
	}
	return nil
}

// After returns a precheck that also asks the other vCenters, about the attaches that have passed this one's.
func (o *Others) After(own reconfig.Precheck) reconfig.Precheck {
	return func(ctx context.Context, w *inventory.Watch, m *inventory.VM, attaches []*reconfig.Request) {
		own(ctx, w, m, attaches)
		passed := slices.DeleteFunc(slices.Clone(attaches), func(r *reconfig.Request) bool { return r.Err != nil })
		for i, err := range worker.AtOnce(passed, func(r *reconfig.Request) error {
			return o.Check(ctx, w, &fcd.Disk{ID: r.VolumeID, Path: r.Path, Datastore: r.Datastore})
		}) {
			passed[i].Err = err
		}
	}
}

func urlOf(w *inventory.Watch, datastore session.Ref) string {
	if d := w.Datastore(datastore); d != nil {
		return inventory.NormalURL(d.URL)
	}
	return ""
}

type freeRequest struct{ datastoreURL, path string }

func (freeRequest) String() string { return "another vCenter's question who holds it" }

// CheckFree returns nil only if no VM of this vCenter holds a disk that another vCenter has found at this path.
//
// It is an operation on the volume, as is the attach or delete that asks. So it waits for an attach that is under
// way here, and one that begins here afterwards waits in turn for the asker.
func (s *Service) CheckFree(ctx context.Context, volumeID, datastoreURL, path string) error {
	a := s.attacher
	_, err := serial.OnVolume(ctx, a.Ops, volumeID, freeRequest{datastoreURL, path}, a.Conn.Connected, func(ctx context.Context, w *inventory.Watch) (struct{}, error) {
		return struct{}{}, s.checkFree(ctx, w, volumeID, datastoreURL, path)
	})
	return err
}

func (s *Service) checkFree(ctx context.Context, w *inventory.Watch, volumeID, datastoreURL, path string) error {
	if err := s.attacher.Tasks.AwaitForeignVMTasks(ctx, w); err != nil {
		return err
	}
	query := s.attacher.QueryOn(w)
	for _, store := range w.AllDatastores() {
		if inventory.NormalURL(store.URL) != datastoreURL {
			continue
		}
		d, err := s.attacher.Store.On(w).Retrieve(ctx, volumeID, store.Ref)
		switch {
		case d != nil:
			return query.CheckUnheld(ctx, d)
		case err != nil && store.Accessible && !session.HasFault(err, &types.NoPermission{}):
			return session.Unavailable("reading volume "+volumeID+" on datastore "+store.Name, err)
		}
		// This vCenter does not show the disk to the account, but a node may list it all the same.
		_, file, _ := strings.Cut(path, "]")
		if err := query.CheckOnNoNode(ctx, &fcd.Disk{ID: volumeID, Path: "[" + store.Name + "]" + file, Datastore: store.Ref}); err != nil {
			return err
		}
	}
	return w.CheckAlive()
}
