package attach

import (
	"slices"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// holders is the answer to "which VMs hold this disk?". Its methods are the rules, and make no calls.
type holders struct {
	volumeID string
	account  string // the vCenter user, for messages

	vms     []visibleVM
	hidden  []hiddenVM
	unnamed []string // consumer IDs on the disk that belong to no VM in vms
}

// visibleVM is a VM that some source names as a holder, and that could be read.
type visibleVM struct {
	*inventory.VM
	hostName string
	// listed says that its devices have the disk. If it is unreachable, they are stale either way.
	listed bool
	// abandoned says that it is unreachable, and that failover has given the disk up on it.
	abandoned bool
}

func (v visibleVM) mayHold() bool { return v.listed || v.State() == model.VMUnreachable }

// hiddenVM is a VM that some source names as a holder, and that vCenter does not show to the account.
type hiddenVM struct {
	ref  session.Ref
	name string
}

// free returns the VMs that some source names, but that certainly do not list the disk.
func (h holders) free() (vms []*inventory.VM) {
	for _, v := range h.vms {
		if !v.mayHold() {
			vms = append(vms, v.VM)
		}
	}
	return vms
}

// abandoners returns the unreachable VMs on which the disk is abandoned.
func (h holders) abandoners() (vms []*inventory.VM) {
	for _, v := range h.vms {
		if v.abandoned {
			vms = append(vms, v.VM)
		}
	}
	return vms
}

// checkVisible refuses a disk with a holder that we cannot look at. Every rule begins with it.
func (h holders) checkVisible() error {
	switch {
	case len(h.unnamed) > 0:
		return h.hiddenError(strings.Join(h.unnamed, ", "))
	case len(h.hidden) > 0:
		return h.hiddenError(h.hidden[0].name)
	}
	return nil
}

func (h holders) hiddenError(vm string) error {
	return model.Errorf(model.ErrUnavailable, "volume %s is in use by VM %s, which vCenter does not show to %s; give that account its role on the VM, or remove the disk from it by hand", h.volumeID, vm, h.account)
}

// mayAttach judges the holders other than the VM that is to get the disk. It returns the powered-off
// VMs that must lose the disk first.
func (h holders) mayAttach() (takeFrom []*inventory.VM, _ error) {
	if err := h.checkVisible(); err != nil {
		return nil, err
	}
	for _, v := range h.vms {
		switch {
		case v.abandoned:
		case v.State() == model.VMUnreachable:
			return nil, inventory.UnreachableError(v.VM, v.hostName, "volume "+h.volumeID+" is attached to")
		case !v.listed:
		case v.State() == model.VMPoweredOff:
			takeFrom = append(takeFrom, v.VM)
		default:
			return nil, model.Errorf(model.ErrRefused, "volume %s is attached to %s VM %s (node %s); it moves when that VM releases it or is powered off", h.volumeID, v.State(), v.Name, v.UUID)
		}
	}
	return takeFrom, nil
}

// mayDelete allows no holder, not even one that is powered off.
func (h holders) mayDelete() error {
	if err := h.checkVisible(); err != nil {
		return err
	}
	for _, v := range h.vms {
		if v.mayHold() {
			return model.Errorf(model.ErrRefused, "volume %s is attached to %s VM %s; detach it first", h.volumeID, v.State(), v.Name)
		}
	}
	return nil
}

// mayGrow returns the node's VM that lists the disk, or nil if no VM does.
func (h holders) mayGrow(isNode func(session.Ref) bool) (through *inventory.VM, _ error) {
	if err := h.checkVisible(); err != nil {
		return nil, err
	}
	for _, v := range h.vms {
		switch {
		case v.listed && !isNode(v.Ref):
			return nil, model.Errorf(model.ErrRefused, "volume %s is attached to VM %s, which is not a node of this cluster; it grows once that VM releases it", h.volumeID, v.Name)
		case v.State() == model.VMUnreachable:
			return nil, inventory.UnreachableError(v.VM, v.hostName, "cannot grow volume "+h.volumeID+" on")
		case v.listed && through == nil:
			through = v.VM
		}
	}
	return through, nil
}

// noneCouldBe returns nil if every holder shows a UUID other than a node's. It checks a look-up of that
// node which came back empty. The official driver named nodes by their names before 2.5, and any holder
// could be such a node.
func (h holders) noneCouldBe(nodeID string) error {
	if err := h.checkVisible(); err != nil {
		return err
	}
	for _, v := range h.vms {
		if !model.IsUUID(nodeID) && v.mayHold() {
			return model.Errorf(model.ErrRefused, "node ID %q is not a BIOS UUID, so it may mean VM %s, which has volume %s; if it does, set the VolumeAttachment's annotation csi.alpha.kubernetes.io/node-id to %s, or remove the disk from that VM once its pod has stopped", nodeID, v.Name, h.volumeID, v.UUID)
		}
		switch v.UUID {
		case "":
			return inventory.UnreachableError(v.VM, v.hostName, "volume "+h.volumeID+" is attached to")
		case nodeID:
			return model.Errorf(model.ErrUnavailable, "node %s has a VM again: %s", nodeID, v.Name)
		}
	}
	return nil
}

// nodeIDs returns the nodes that list the disk, in order. Other VMs do not count, hidden or not.
func (h holders) nodeIDs(isNode func(session.Ref) bool) ([]string, error) {
	for _, v := range h.hidden {
		if isNode(v.ref) {
			return nil, h.hiddenError(v.name)
		}
	}
	var ids []string
	for _, v := range h.vms {
		if v.listed && isNode(v.Ref) {
			ids = append(ids, v.UUID)
		}
	}
	slices.Sort(ids)
	return ids, nil
}

func (h holders) describe() (named []model.Holder) {
	for _, v := range h.vms {
		if v.mayHold() {
			named = append(named, v.Holder())
		}
	}
	for _, v := range h.hidden {
		named = append(named, model.Holder{Name: v.ref.Value})
	}
	for _, consumer := range h.unnamed {
		named = append(named, model.Holder{Name: consumer})
	}
	return named
}
