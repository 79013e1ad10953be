package doctor

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/admin/report"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// link is a volume on a node.
type link struct{ volumeID, node string }

// checkAttachments compares VolumeAttachments and the Nodes' status with what the VMs hold.
func checkAttachments(f facts) (findings []report.Finding) {
	ids, pvNames := map[string]string{}, map[string]string{}
	for _, pv := range f.Volumes() {
		ids[pv.Name], pvNames[survey.VolumeID(pv)] = survey.VolumeID(pv), pv.Name
	}
	attachments := map[link]storagev1.VolumeAttachment{}
	for _, a := range f.Attachments {
		if name := a.Spec.Source.PersistentVolumeName; a.Spec.Attacher == f.Driver && name != nil {
			attachments[link{ids[*name], a.Spec.NodeName}] = a
			findings = append(findings, checkAttachment(f, a)...)
		}
	}
	// What vCenter shows for a VM on a lost host is stale.
	nodes := slices.DeleteFunc(slices.Clone(f.VMs), func(n survey.Node) bool { return n.Err != nil || n.VM.State == vsphere.VMUnreachable })
	for i := range nodes {
		nodes[i].Status = statusOf(f.Objects, nodes[i].Name)
	}
	names := survey.NodeNames(f.VMs)
	for _, id := range slices.Sorted(maps.Keys(pvNames)) {
		d, read := f.Disks[id]
		if !read || d.Err != nil {
			continue
		}
		for i := range nodes {
			if slices.Contains(d.Unheard, nodes[i].VCenter) {
				continue
			}
			a, exists := attachments[link{id, nodes[i].Name}]
			findings = append(findings, checkLink(f.Driver, pvNames[id], d, &nodes[i], exists, a.Status.Attached && a.DeletionTimestamp == nil)...)
		}
		for _, holder := range d.Holders {
			if names[holder.NodeID] == "" {
				findings = append(findings, report.Found(report.Warning, "foreign-holder", pvNames[id], "its disk is on %s VM %s, which is not known as a node", holder.State, holder.Name).
					Fix("Unless a backup is reading it, remove the disk from that VM.", "govc", "disk.detach", "-vm", holder.Name, id))
			}
		}
	}
	return findings
}

func statusOf(o survey.Objects, nodeName string) corev1.NodeStatus {
	if at := slices.IndexFunc(o.Nodes, func(n corev1.Node) bool { return n.Name == nodeName }); at >= 0 {
		return o.Nodes[at].Status
	}
	return corev1.NodeStatus{}
}

func checkAttachment(f facts, a storagev1.VolumeAttachment) (findings []report.Finding) {
	pv := *a.Spec.Source.PersistentVolumeName
	for _, failure := range []*storagev1.VolumeError{a.Status.AttachError, a.Status.DetachError} {
		if failure != nil {
			findings = append(findings, report.Found(report.Warning, "attachment-error", pv, "on node %s: %s", a.Spec.NodeName, failure.Message).
				Fix("Look the message up in docs/troubleshooting.md.", "kubectl", "describe", "volumeattachment", a.Name))
		}
	}
	if !slices.ContainsFunc(f.Nodes, func(n corev1.Node) bool { return n.Name == a.Spec.NodeName }) {
		findings = append(findings, report.Found(report.Warning, "attachment-node", pv, "it has a VolumeAttachment to node %s, which does not exist", a.Spec.NodeName).
			Fix("Once that node's VM is off or gone, delete the attachment.", "kubectl", "delete", "volumeattachment", a.Name))
	}
	return findings
}

// checkLink compares one volume on one node: its VolumeAttachment, the Node's status and the VM's devices.
func checkLink(driver, pv string, d survey.Disk, node *survey.Node, hasAttachment, attached bool) []report.Finding {
	uniqueName := "kubernetes.io/csi/" + driver + "^" + d.ID
	isVolume := func(name corev1.UniqueVolumeName) bool { return strings.EqualFold(string(name), uniqueName) }
	inStatus := slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return isVolume(v.Name) })
	switch held := d.IsOn(node.VM.NodeID); {
	case attached && !held:
		return []report.Finding{report.Found(report.Error, "not-attached", pv, "its VolumeAttachment says that it is on node %s, but VM %s does not have the disk", node.Name, node.VM.Name).
			Fix("csi-attacher puts it back within a minute, unless the node is fenced. Then delete the pod, whose mount is dead.")}
	case held && !hasAttachment:
		return []report.Finding{report.Found(report.Warning, "stray-disk", pv, "VM %s has its disk, but node %s has no VolumeAttachment for it, so it cannot move while that VM runs", node.VM.Name, node.Name).
			Fix("Make sure that the node has not mounted it, and remove it from the VM.", "govc", "disk.detach", "-vm.uuid", node.VM.NodeID, d.ID)}
	case !held && !hasAttachment && (inStatus || slices.ContainsFunc(node.Status.VolumesInUse, isVolume)):
		return []report.Finding{report.Found(report.Warning, "node-status", pv, "the status of node %s lists it as attached or in use, but it has no VolumeAttachment there, and VM %s does not have the disk", node.Name, node.VM.Name).
			Fix("If no pod there is waiting for it, restart kubelet on that node, and then kube-controller-manager.", "kubectl", "get", "node", node.Name, "-o", "jsonpath={.status.volumesAttached}{.status.volumesInUse}")}
	}
	return nil
}
