package attach

import (
	"context"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// Describe returns what callers outside pkg/vsphere may know of a VM.
func (svc *Service) Describe(w *inventory.Watch, m *inventory.VM) model.VM {
	vm := model.VM{
		NodeID: m.UUID, Name: m.Name, Host: w.NameOf(m.Host), State: m.State(), Connection: m.ConnectionText(),
		BootTime: m.BootTime, HasSnapshots: len(m.Snapshots) > 0, WasSuspended: m.Power == types.VirtualMachinePowerStateSuspended,
		HAProtected: m.HAProtected, HostDown: w.HostDown(m.Host), LostHosts: w.LostHosts(),
	}
	for _, d := range m.Disks {
		if id := svc.Store.Cache.VolumeOf(d); id != "" {
			vm.Volumes = append(vm.Volumes, id)
		}
	}
	return vm
}

// VM returns a node's VM from the watch. The first call for a node starts watching it.
func (svc *Service) VM(ctx context.Context, nodeID string) (model.VM, error) {
	c, err := svc.begin(ctx)
	if err != nil {
		return model.VM{}, err
	}
	m, err := c.w.Nodes.Find(ctx, strings.ToLower(nodeID), inventory.Forever)
	if err != nil {
		return model.VM{}, err
	}
	return svc.Describe(c.w, m), nil
}

// CurrentVM looks a node's VM up afresh, which notices a second VM with its UUID, and reads it once its
// tasks have ended. If one of the given volumes is missing from the answer, it is off the VM, even where
// devices carry no ID, unless the VM is unreachable or HostDown.
func (svc *Service) CurrentVM(ctx context.Context, nodeID string, volumeIDs ...string) (model.VM, error) {
	c, m, err := svc.beginOnNode(ctx, nodeID)
	if err != nil {
		return model.VM{}, err
	}
	vm := svc.Describe(c.w, m)
	needsPath := func(id string) bool {
		return !slices.Contains(vm.Volumes, handle.Normalize(id)) && !c.w.History.KnowsByID(m, handle.Normalize(id))
	}
	if !slices.ContainsFunc(volumeIDs, needsPath) || vm.State == model.VMUnreachable {
		return vm, nil
	}
	removals := c.locate(ctx, m, volumeIDs)
	// Storage vMotion may have moved a disk since the VM was read, and only a second read shows its new path.
	again, err := c.w.Read(ctx, m.Ref)
	if err != nil {
		return model.VM{}, session.Unavailable("reading VM "+m.Name, err)
	}
	vm = svc.Describe(c.w, again)
	for _, r := range removals {
		d, listed := again.Find(r.VolumeID, r.Path)
		if listed {
			svc.Store.Cache.SetUUID(r.VolumeID, d.UUID)
		}
		_, wasListed := m.Find(r.VolumeID, r.Path)
		if (listed || wasListed || r.MayBeOn(again)) && !slices.Contains(vm.Volumes, r.VolumeID) {
			vm.Volumes = append(vm.Volumes, r.VolumeID)
		}
	}
	return vm, nil
}
