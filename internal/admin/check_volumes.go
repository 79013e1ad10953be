package admin

import (
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

func checkVolumes(f facts) (findings []Finding) {
	foreign, firstUser := map[string][]string{}, map[string]string{}
	var unprotected []string
	for _, pv := range f.volumes() {
		d, read := f.disks[handle(pv)]
		switch {
		case !read:
		case errors.Is(d.err, vsphere.ErrVolumeNotFound):
			findings = append(findings, found(Error, "missing-disk", pv.Name, "%v", d.err).
				fix("Give the account its role on the disk's datastore. If the disk has been deleted, delete the claim and the PersistentVolume."))
		case d.err != nil:
			findings = append(findings, found(Error, "unreadable-disk", pv.Name, "%v", d.err).fix("Restore the datastore, or give the account its role on it."))
		case firstUser[d.ID] != "":
			findings = append(findings, found(Error, "shared-disk", pv.Name, "it has the same disk as %s, so deleting either can delete the other's data", firstUser[d.ID]).
				fix("Set both to Retain, then delete one.", retainCommand(pv.Name, firstUser[d.ID])...))
		default:
			firstUser[d.ID] = pv.Name
			if d.Cluster != "" && d.Cluster != f.clusterID {
				foreign[d.Cluster] = append(foreign[d.Cluster], d.ID)
			} else if !d.OutlivesVM {
				unprotected = append(unprotected, d.ID)
			}
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(foreign)) {
		findings = append(findings, found(Warning, "cluster-id", owner, "disks are recorded under this cluster-id, not %q, so the driver serves but does not delete them", f.clusterID).listing(foreign[owner]).
			fix("If that is this cluster's former ID, put it in the configuration file, or adopt them. In a restore drill, do neither.", append([]string{"vmdk-csi", "import", "--adopt"}, foreign[owner]...)...))
	}
	if len(unprotected) > 0 {
		findings = append(findings, found(Warning, "keep-after-delete", "", "disks lack keepAfterDeleteVm until their next attach, and would be deleted with a VM that holds them now").listing(unprotected).
			fix("Importing them sets it.", append([]string{"vmdk-csi", "import"}, unprotected...)...))
	}
	return findings
}

func retainCommand(pvs ...string) []string {
	return slices.Concat([]string{"kubectl", "patch", "pv"}, pvs, []string{"-p", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`})
}

// link is a volume on a node.
type link struct{ volumeID, node string }

// checkAttachments compares VolumeAttachments and the Nodes' status with what the VMs hold.
func checkAttachments(f facts) (findings []Finding) {
	ids, pvNames := map[string]string{}, map[string]string{}
	for _, pv := range f.volumes() {
		ids[pv.Name], pvNames[handle(pv)] = handle(pv), pv.Name
	}
	attachments := map[link]storagev1.VolumeAttachment{}
	for _, a := range f.attachments {
		if name := a.Spec.Source.PersistentVolumeName; a.Spec.Attacher == f.driver && name != nil {
			attachments[link{ids[*name], a.Spec.NodeName}] = a
			findings = append(findings, checkAttachment(f, a)...)
		}
	}
	// What vCenter shows for a VM on a lost host is stale.
	nodes := slices.DeleteFunc(slices.Clone(f.vms), func(n nodeFacts) bool { return n.err != nil || n.vm.State == vsphere.VMUnreachable })
	for i := range nodes {
		nodes[i].Status = f.statusOf(nodes[i].Name)
	}
	names := nodeNames(f.vms)
	for _, id := range slices.Sorted(maps.Keys(pvNames)) {
		d, read := f.disks[id]
		if !read || d.err != nil {
			continue
		}
		for i := range nodes {
			a, exists := attachments[link{id, nodes[i].Name}]
			findings = append(findings, checkLink(f.driver, pvNames[id], d, &nodes[i], exists, a.Status.Attached && a.DeletionTimestamp == nil)...)
		}
		for _, holder := range d.Holders {
			if names[holder.NodeID] == "" {
				findings = append(findings, found(Warning, "foreign-holder", pvNames[id], "its disk is on %s VM %s, which is not known as a node", holder.State, holder.Name).
					fix("Unless a backup is reading it, remove the disk from that VM.", "govc", "disk.detach", "-vm", holder.Name, id))
			}
		}
	}
	return findings
}

func (o objects) statusOf(nodeName string) corev1.NodeStatus {
	if at := slices.IndexFunc(o.nodes, func(n corev1.Node) bool { return n.Name == nodeName }); at >= 0 {
		return o.nodes[at].Status
	}
	return corev1.NodeStatus{}
}

func checkAttachment(f facts, a storagev1.VolumeAttachment) (findings []Finding) {
	pv := *a.Spec.Source.PersistentVolumeName
	for _, failure := range []*storagev1.VolumeError{a.Status.AttachError, a.Status.DetachError} {
		if failure != nil {
			findings = append(findings, found(Warning, "attachment-error", pv, "on node %s: %s", a.Spec.NodeName, failure.Message).
				fix("Look the message up in docs/troubleshooting.md.", "kubectl", "describe", "volumeattachment", a.Name))
		}
	}
	if !slices.ContainsFunc(f.nodes, func(n corev1.Node) bool { return n.Name == a.Spec.NodeName }) {
		findings = append(findings, found(Warning, "attachment-node", pv, "it has a VolumeAttachment to node %s, which does not exist", a.Spec.NodeName).
			fix("Once that node's VM is off or gone, delete the attachment.", "kubectl", "delete", "volumeattachment", a.Name))
	}
	return findings
}

func checkLink(driver, pv string, d diskFacts, node *nodeFacts, hasAttachment, attached bool) []Finding {
	uniqueName := "kubernetes.io/csi/" + driver + "^" + d.ID
	isVolume := func(name corev1.UniqueVolumeName) bool { return strings.EqualFold(string(name), uniqueName) }
	inStatus := slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return isVolume(v.Name) })
	switch held := d.isOn(node.vm.NodeID); {
	case attached && !held:
		return []Finding{found(Error, "not-attached", pv, "its VolumeAttachment says that it is on node %s, but VM %s does not have the disk", node.Name, node.vm.Name).
			fix("csi-attacher puts it back within a minute, unless the node is fenced. Then delete the pod, whose mount is dead.")}
	case held && !hasAttachment:
		return []Finding{found(Warning, "stray-disk", pv, "VM %s has its disk, but node %s has no VolumeAttachment for it, so it cannot move while that VM runs", node.vm.Name, node.Name).
			fix("Make sure that the node has not mounted it, and remove it from the VM.", "govc", "disk.detach", "-vm.uuid", node.vm.NodeID, d.ID)}
	case !held && !hasAttachment && (inStatus || slices.ContainsFunc(node.Status.VolumesInUse, isVolume)):
		return []Finding{found(Warning, "node-status", pv, "the status of node %s lists it as attached or in use, but it has no VolumeAttachment there, and VM %s does not have the disk", node.Name, node.vm.Name).
			fix("If no pod there is waiting for it, restart kubelet on that node, and then kube-controller-manager.", "kubectl", "get", "node", node.Name, "-o", "jsonpath={.status.volumesAttached}{.status.volumesInUse}")}
	}
	return nil
}
