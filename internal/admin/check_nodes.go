package admin

import (
	"errors"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// oldestHardware is the oldest virtual hardware that the official driver takes.
const oldestHardware = 15

func checkNodes(f facts) (findings []Finding) {
	installed := slices.ContainsFunc(f.nodes, func(n corev1.Node) bool { return f.registration(n.Name) != nil })
	pvs := f.volumes()
	for _, node := range f.vms {
		var wrong []Finding
		registered := f.registration(node.Name) != nil
		switch {
		case errors.Is(node.err, vsphere.ErrVMNotFound) && !registered:
			level := Error
			if installed {
				level = Note // it has been left out on purpose
			}
			wrong = append(wrong, found(level, "vm-match", node.Name, "vCenter shows no VM for its providerID %q or its systemUUID %q", node.Spec.ProviderID, node.Status.NodeInfo.SystemUUID).
				fix("If it is a VM in this vCenter, give the account its role on it. If not, leave it out with the chart's node.nodeSelector."))
		case errors.Is(node.err, vsphere.ErrAmbiguous):
			wrong = append(wrong, found(Error, "duplicate-uuid", node.Name, "%v", node.err).fix("Power off the VM that is not the node, and give it a NEW-UUID.", "govc", "vm.change", "-vm", "OTHER-VM", "-uuid", "NEW-UUID"))
		case node.err != nil:
			wrong = append(wrong, found(Error, "vm-match", node.Name, "%v", node.err).fix("No volume is attached to this node or moved off it until vCenter shows its VM."))
		case node.vm.State == vsphere.VMUnreachable:
			wrong = append(wrong, found(Error, "vm-state", node.Name, "VM %s is %s on host %s, so its volumes cannot move", node.vm.Name, node.vm.Connection, node.vm.Host).
				fix("Reconnect the host, or see docs/failover.md for a host that is lost."))
		default:
			if installed && !registered {
				wrong = append(wrong, found(Warning, "node-plugin", node.Name, "the node plugin has not registered here, so the node takes no volumes").
					fix("See whether its pod runs on this node.", "kubectl", "get", "pods", "--all-namespaces", "--field-selector", "spec.nodeName="+node.Name))
			}
			wrong = slices.Concat(wrong, checkVM(node), checkSlots(f, node), checkChangeTracking(f, node), checkReach(f, node, pvs))
		}
		if len(wrong) == 0 {
			vm := node.vm
			wrong = append(wrong, found(OK, "node", node.Name, "VM %s on host %s, hardware version %d, %s and room for %d more, reaches",
				vm.Name, vm.Host, vm.HardwareVersion, count(vm.FreeSlots, "free slot"), vm.AddableSlots).listing(vm.Datastores))
		}
		findings = append(findings, wrong...)
	}
	return findings
}

func checkVM(node nodeFacts) (findings []Finding) {
	vm := node.vm
	if ids := cluster.VMUUIDs(&node.Node); len(ids) > 0 && !slices.Contains(ids, vm.NodeID) {
		findings = append(findings, found(Error, "vm-match", node.Name, "its CSINode names VM %s (%s), but the Node reports the UUID %s", vm.Name, vm.NodeID, ids[0]).
			fix("Restart the node plugin on this node, so that it registers again."))
	}
	if vm.State != vsphere.VMRunning {
		findings = append(findings, found(Warning, "vm-state", node.Name, "VM %s is %s", vm.Name, vm.State).fix("Power it on, or delete the Node.", "govc", "vm.power", "-on", "-vm.uuid", vm.NodeID))
	}
	if !vm.ShowsDiskUUIDs {
		findings = append(findings, found(Error, "enable-uuid", node.Name, "VM %s lacks disk.EnableUUID=TRUE, so every attach to it is refused", vm.Name).
			fix("Drain the node and power it off, set this, and power it on.", "govc", "vm.change", "-e", "disk.EnableUUID=TRUE", "-vm.uuid", vm.NodeID))
	}
	if vm.HardwareVersion < oldestHardware {
		findings = append(findings, found(Warning, "hardware-version", node.Name, "VM %s has hardware version %d, below %d", vm.Name, vm.HardwareVersion, oldestHardware).
			fix("Drain the node and power it off, upgrade it, and power it on.", "govc", "vm.upgrade", "-version", strconv.Itoa(oldestHardware), "-vm.uuid", vm.NodeID))
	}
	for _, name := range vm.Snapshots {
		findings = append(findings, found(Warning, "vm-snapshot", node.Name, "VM %s has the snapshot %q; the disks that it covers cannot leave the node, and a revert rolls them back", vm.Name, name).
			fix("Delete it, unless a backup is using it.", "govc", "snapshot.remove", "-vm.uuid", vm.NodeID, "--", name))
	}
	return findings
}

// checkSlots compares what the VM can take with what the scheduler has been told.
func checkSlots(f facts, node nodeFacts) []Finding {
	room, held := node.vm.FreeSlots+node.vm.AddableSlots, 0
	for _, d := range f.disks {
		if d.isOn(node.vm.NodeID) {
			held++
		}
	}
	if room == 0 && held == 0 {
		return []Finding{found(Error, "slots", node.Name, "VM %s has no free slot on a paravirtual SCSI controller, and can take no other controller", node.vm.Name).
			fix("Power it off, and make a controller paravirtual, without bus sharing.")}
	}
	if entry := f.registration(node.Name); entry != nil && entry.Allocatable != nil && entry.Allocatable.Count != nil && int(*entry.Allocatable.Count) > held+room {
		return []Finding{found(Warning, "slots", node.Name, "the scheduler may send it %d volumes, but VM %s has room for %d", *entry.Allocatable.Count, node.vm.Name, held+room).
			fix("Set the chart's node.maxVolumes to " + strconv.Itoa(held+room) + ", or make all four SCSI controllers paravirtual.")}
	}
	return nil
}

// checkChangeTracking also counts other nodes, since a disk takes the setting from its VM.
func checkChangeTracking(f facts, node nodeFacts) []Finding {
	if node.vm.ChangeTracking || f.flags["clear-changed-block-tracking"] == "true" {
		return nil
	}
	var tracked []string
	for _, other := range f.vms {
		if other.vm.ChangeTracking {
			tracked = append(tracked, "node "+other.Name)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(f.disks)) {
		if f.disks[id].ChangeTracking {
			tracked = append(tracked, "volume "+id)
		}
	}
	if len(tracked) == 0 {
		return nil
	}
	return []Finding{found(Warning, "change-tracking", node.Name, "VM %s has changed-block tracking off, so it refuses disks that have it on; it is on for", node.vm.Name).listing(tracked).
		fix("Turn it on while the VM is off, or set the chart's controller.clearChangedBlockTracking.", "govc", "vm.change", "-e", "ctkEnabled=TRUE", "-vm.uuid", node.vm.NodeID)}
}

// checkReach finds the volumes whose pods could be sent to a node that cannot attach them.
func checkReach(f facts, node nodeFacts, pvs []corev1.PersistentVolume) (findings []Finding) {
	level := Warning
	if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoSchedule }) {
		level = Note // such as a control-plane node
	}
	if len(node.vm.Datastores) == 0 {
		return []Finding{found(level, "datastore", node.Name, "host %s reaches no datastore that the account sees", node.vm.Host).fix("Mount one there, and give the account its role on it.")}
	}
	beyond := map[string][]string{}
	for i := range pvs {
		if d := f.disks[handle(pvs[i])]; d.Datastore != "" && !slices.Contains(node.vm.Datastores, d.Datastore) && volume.CheckNodeAffinity(&pvs[i], node.Labels) == nil {
			beyond[d.Datastore] = append(beyond[d.Datastore], pvs[i].Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(beyond)) {
		findings = append(findings, found(level, "datastore", node.Name, "host %s cannot reach datastore %s, so this node cannot attach", node.vm.Host, name).listing(beyond[name]).
			fix("Mount the datastore on that host, or keep those pods off this node."))
	}
	return findings
}
