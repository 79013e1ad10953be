package doctor

import (
	"errors"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/vmdk-csi/vmdk-csi/internal/admin/report"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/text"
	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// oldestHardware is the oldest virtual hardware that the official driver takes.
const oldestHardware = 15

func checkNodes(f facts) (findings []report.Finding) {
	installed := slices.ContainsFunc(f.Nodes, func(n corev1.Node) bool { return f.Registration(n.Name) != nil })
	pvs := f.Volumes()
	for _, node := range f.VMs {
		var wrong []report.Finding
		registered := f.Registration(node.Name) != nil
		switch {
		case errors.Is(node.Err, vsphere.ErrVMNotFound) && !registered:
			level := report.Error
			if installed {
				level = report.Note // other nodes run the plugin, so this one was probably left out on purpose
			}
			wrong = append(wrong, report.Found(level, "vm-match", node.Name, "vCenter shows no VM for its providerID %q or its systemUUID %q", node.Spec.ProviderID, node.Status.NodeInfo.SystemUUID).
				Fix("If it is a VM in this vCenter, give the account its role on it. If not, leave it out with the chart's node.nodeSelector."))
		case errors.Is(node.Err, vsphere.ErrAmbiguous):
			wrong = append(wrong, report.Found(report.Error, "duplicate-uuid", node.Name, "%v", node.Err).Fix("Power off the VM that is not the node, and give it a NEW-UUID.", "govc", "vm.change", "-vm", "OTHER-VM", "-uuid", "NEW-UUID"))
		case node.Err != nil:
			wrong = append(wrong, report.Found(report.Error, "vm-match", node.Name, "%v", node.Err).Fix("No volume is attached to this node or moved off it until vCenter shows its VM."))
		case node.VM.State == vsphere.VMUnreachable:
			wrong = append(wrong, report.Found(report.Error, "vm-state", node.Name, "VM %s is %s on host %s, so its volumes cannot move", node.VM.Name, node.VM.Connection, node.VM.Host).
				Fix("Reconnect the host, or see docs/host-down.md for a host that is lost."))
		default:
			if installed && !registered {
				wrong = append(wrong, report.Found(report.Warning, "node-plugin", node.Name, "the node plugin has not registered here, so the node takes no volumes").
					Fix("See whether its pod runs on this node.", "kubectl", "get", "pods", "--all-namespaces", "--field-selector", "spec.nodeName="+node.Name))
			}
			wrong = slices.Concat(wrong, checkVM(node), checkSlots(f, node), checkChangeTracking(f, node), checkReach(f, node, pvs))
		}
		if len(wrong) == 0 {
			vm := node.VM
			wrong = append(wrong, report.Found(report.OK, "node", node.Name, "VM %s on host %s, hardware version %d, %s and room for %d more, reaches",
				vm.Name, vm.Host, vm.HardwareVersion, text.Count(vm.FreeSlots, "free slot"), vm.AddableSlots).Listing(vm.Datastores))
		}
		findings = append(findings, wrong...)
	}
	return findings
}

// checkHA names the nodes whose pods would wait for an operator if their host died.
func checkHA(f facts) []report.Finding {
	var unprotected []string
	for _, node := range f.VMs {
		if node.Err == nil && node.VM.State == vsphere.VMRunning && !node.VM.HAProtected {
			unprotected = append(unprotected, node.Name)
		}
	}
	if len(unprotected) == 0 {
		return nil
	}
	return []report.Finding{report.Found(report.Note, "ha", "", "vSphere HA does not protect these nodes, so their pods wait for you if their host dies").
		Listing(unprotected).Fix("Turn HA on in their cluster, and give their VMs a restart priority other than Disabled.")}
}

func checkVM(node survey.Node) (findings []report.Finding) {
	vm := node.VM
	if ids := cluster.VMUUIDs(&node.Node); len(ids) > 0 && !slices.Contains(ids, vm.NodeID) {
		findings = append(findings, report.Found(report.Error, "vm-match", node.Name, "its CSINode names VM %s (%s), but the Node reports the UUID %s", vm.Name, vm.NodeID, ids[0]).
			Fix("Restart the node plugin on this node, so that it registers again."))
	}
	if vm.State != vsphere.VMRunning {
		findings = append(findings, report.Found(report.Warning, "vm-state", node.Name, "VM %s is %s", vm.Name, vm.State).Fix("Power it on, or delete the Node.", "govc", "vm.power", "-on", "-vm.uuid", vm.NodeID))
	}
	if !vm.ShowsDiskUUIDs {
		findings = append(findings, report.Found(report.Error, "enable-uuid", node.Name, "VM %s lacks disk.EnableUUID=TRUE, so every attach to it is refused", vm.Name).
			Fix("Drain the node and power it off, set this, and power it on.", "govc", "vm.change", "-e", "disk.EnableUUID=TRUE", "-vm.uuid", vm.NodeID))
	}
	if vm.HardwareVersion < oldestHardware {
		findings = append(findings, report.Found(report.Warning, "hardware-version", node.Name, "VM %s has hardware version %d, below %d", vm.Name, vm.HardwareVersion, oldestHardware).
			Fix("Drain the node and power it off, upgrade it, and power it on.", "govc", "vm.upgrade", "-version", strconv.Itoa(oldestHardware), "-vm.uuid", vm.NodeID))
	}
	for _, name := range vm.Snapshots {
		findings = append(findings, report.Found(report.Warning, "vm-snapshot", node.Name, "VM %s has the snapshot %q; the disks that it covers cannot leave the node, and a revert rolls them back", vm.Name, name).
			Fix("Delete it, unless a backup is using it.", "govc", "snapshot.remove", "-vm.uuid", vm.NodeID, "--", name))
	}
	return findings
}

// checkSlots compares what the VM can take with what the scheduler has been told.
func checkSlots(f facts, node survey.Node) []report.Finding {
	room, held := node.VM.FreeSlots+node.VM.AddableSlots, 0
	for _, d := range f.Disks {
		if d.IsOn(node.VM.NodeID) {
			held++
		}
	}
	if room == 0 && held == 0 {
		return []report.Finding{report.Found(report.Error, "slots", node.Name, "VM %s has no free slot on a paravirtual SCSI controller, and can take no other controller", node.VM.Name).
			Fix("Power it off, and make a controller paravirtual, without bus sharing.")}
	}
	entry := f.Registration(node.Name)
	hasLimit := entry != nil && entry.Allocatable != nil && entry.Allocatable.Count != nil
	if hasLimit && int(*entry.Allocatable.Count) > held+room {
		return []report.Finding{report.Found(report.Warning, "slots", node.Name, "the scheduler may send it %d volumes, but VM %s has room for %d", *entry.Allocatable.Count, node.VM.Name, held+room).
			Fix("Set the chart's node.maxVolumes to " + strconv.Itoa(held+room) + ", or make all four SCSI controllers paravirtual.")}
	}
	return nil
}

// checkChangeTracking warns of a VM without changed-block tracking, which refuses disks that have it. Other
// nodes count too, since a disk gains tracking on a VM that has it, and may come here next.
func checkChangeTracking(f facts, node survey.Node) []report.Finding {
	if node.VM.ChangeTracking || f.flags["clear-changed-block-tracking"] == "true" {
		return nil
	}
	var tracked []string
	for _, other := range f.VMs {
		if other.VM.ChangeTracking {
			tracked = append(tracked, "node "+other.Name)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(f.Disks)) {
		if f.Disks[id].ChangeTracking {
			tracked = append(tracked, "volume "+id)
		}
	}
	if len(tracked) == 0 {
		return nil
	}
	return []report.Finding{report.Found(report.Warning, "change-tracking", node.Name, "VM %s has changed-block tracking off, so it refuses disks that have it on; it is on for", node.VM.Name).Listing(tracked).
		Fix("Turn it on while the VM is off, or set the chart's controller.clearChangedBlockTracking.", "govc", "vm.change", "-e", "ctkEnabled=TRUE", "-vm.uuid", node.VM.NodeID)}
}

// checkReach finds the volumes whose pods could be sent to a node that cannot attach them.
func checkReach(f facts, node survey.Node, pvs []corev1.PersistentVolume) (findings []report.Finding) {
	level := report.Warning
	if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoSchedule }) {
		level = report.Note // few pods come to a tainted node, such as one of the control plane
	}
	if len(node.VM.Datastores) == 0 {
		return []report.Finding{report.Found(level, "datastore", node.Name, "host %s reaches no datastore on which the account has its role", node.VM.Host).Fix("Mount one there, and give the account its role on it.")}
	}
	beyond := map[string][]string{}
	for i := range pvs {
		if d := f.Disks[survey.VolumeID(pvs[i])]; d.DatastoreURL != "" && !slices.Contains(node.VM.DatastoreURLs, d.DatastoreURL) && volume.CheckNodeAffinity(&pvs[i], node.Labels) == nil {
			beyond[d.Datastore] = append(beyond[d.Datastore], pvs[i].Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(beyond)) {
		findings = append(findings, report.Found(level, "datastore", node.Name, "host %s cannot reach datastore %s, so this node cannot attach", node.VM.Host, name).Listing(beyond[name]).
			Fix("Mount the datastore on that host, or keep those pods off this node."))
	}
	return findings
}
