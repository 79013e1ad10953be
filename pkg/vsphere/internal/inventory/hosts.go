package inventory

import (
	"slices"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

var hostProperties = []string{"name", "runtime.connectionState", "runtime.dasHostState"}

// hostState is what vCenter and vSphere HA make of a host. Neither is proof that its VMs have stopped.
type hostState struct {
	connection types.HostSystemConnectionState
	ha         types.ClusterDasFdmAvailabilityState // empty with HA off
}

// down comes most of a minute before vCenter stops showing the host and its VMs as connected.
func (h hostState) down() bool { return h.ha == types.ClusterDasFdmAvailabilityStateHostDown }

func (h hostState) lost() bool {
	disconnected := h.connection != "" && h.connection != types.HostSystemConnectionStateConnected
	return disconnected || h.down() || h.ha == types.ClusterDasFdmAvailabilityStateNetworkIsolated
}

// applyHost returns the watched VMs on a host whose state has changed for the worse or the better.
func (w *Watch) applyHost(update types.ObjectUpdate) (touched []*VM) {
	old := w.hosts[update.Obj]
	now := old
	for _, change := range update.ChangeSet {
		switch change.Name {
		case "name":
			w.names[update.Obj], _ = change.Val.(string)
		case "runtime.connectionState":
			now.connection, _ = change.Val.(types.HostSystemConnectionState)
		case "runtime.dasHostState":
			state, _ := change.Val.(types.ClusterDasFdmHostState)
			now.ha = types.ClusterDasFdmAvailabilityState(state.State)
		}
	}
	if w.hosts[update.Obj] = now; update.Kind == types.ObjectUpdateKindLeave {
		delete(w.hosts, update.Obj)
	}
	for _, m := range w.vms {
		if m.Host == update.Obj && now.down() != old.down() {
			touched = append(touched, m)
		}
	}
	return touched
}

// HostDown reports that vSphere HA has declared a host dead.
func (w *Watch) HostDown(host session.Ref) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.hosts[host].down()
}

// LostHosts names the hosts that are not connected, or that vSphere HA has declared dead or isolated.
func (w *Watch) LostHosts() (names []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for host, state := range w.hosts {
		if state.lost() {
			names = append(names, w.names[host])
		}
	}
	slices.Sort(names)
	return names
}
