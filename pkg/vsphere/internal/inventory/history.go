package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// History has the last known state of each node's VM. It outlives watches and VMs, and so is all that
// says what a VM held once vCenter no longer shows it.
type History struct {
	mu       sync.Mutex
	lastSeen map[string]*VM          // by node ID
	named    map[string]namedVolumes // by node ID
}

// record notes that a look-up found m to be a node's VM. The watch may have a newer state by now.
func (h *History) record(nodeID string, m *VM, w *Watch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.storeLocked(nodeID, cmp.Or(w.Cached(m.Ref), m))
}

// storeLocked replaces a node's last state. If vCenter shows no disks because it cannot read the VM, the
// earlier devices stay.
func (h *History) storeLocked(nodeID string, m *VM) {
	if last := h.lastSeen[nodeID]; last != nil && m.State() == model.VMUnreachable && len(m.Disks) == 0 {
		merged := *m
		merged.Hardware = last.Hardware
		m = &merged
	}
	h.lastSeen[nodeID] = m
	h.noteNamedLocked(nodeID, m)
}

// update takes in a new state of a VM, if it is a node's, and reports whether its changeVersion has moved.
func (h *History) update(m *VM) (reconfigured bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	known := h.lastSeen[m.UUID]
	if known == nil || known.Ref != m.Ref {
		return false
	}
	h.storeLocked(m.UUID, m)
	return m.Version != known.Version
}

func (h *History) nodeIDs() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.lastSeen))
}

// Last returns the last known state of a node's VM, or nil.
func (h *History) Last(nodeID string) *VM {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastSeen[nodeID]
}

// Forget drops all that is known of a node.
func (h *History) Forget(nodeID string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.lastSeen, nodeID)
	delete(h.named, nodeID)
}

// LastName names a VM that we can no longer read.
func (h *History) LastName(vm session.Ref) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, last := range h.lastSeen {
		if last.Ref == vm {
			return fmt.Sprintf("%s (%s)", last.Name, vm.Value)
		}
	}
	return vm.Value
}

// VanishedWith returns the nodes whose VMs listed a disk when last seen, and that the watch now lacks or
// cannot vouch for.
func (h *History) VanishedWith(volumeID, path string, w *Watch) (nodeIDs []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for nodeID, last := range h.lastSeen {
		if _, listed := last.Find(volumeID, path); !listed {
			continue
		}
		if now := w.Cached(last.Ref); now == nil || now.State() == model.VMUnreachable {
			nodeIDs = append(nodeIDs, nodeID)
		}
	}
	return nodeIDs
}

// ForgetVolumes notes that a VM which is proven gone no longer counts as the holder of some volumes.
// It does nothing if the node has had another VM since.
func (h *History) ForgetVolumes(nodeID string, gone *VM, volumeIDs []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now := h.lastSeen[nodeID]; gone != nil && now != nil && now.Ref == gone.Ref {
		without := *now
		without.Disks = slices.DeleteFunc(slices.Clone(now.Disks), func(d Device) bool {
			return slices.ContainsFunc(volumeIDs, func(id string) bool { return handle.Normalize(id) == d.VolumeID })
		})
		h.lastSeen[nodeID] = &without
	}
}
