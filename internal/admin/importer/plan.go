package importer

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const protectChange = "set keepAfterDeleteVm"

// importPlan is an import before it is carried out.
type importPlan struct {
	Imported
	// through is the vCenter that does the work, and spelledThere is the disk's path for it.
	through      admin.VCenter
	spelledThere string
	record       vsphere.Record
	// takeFrom is the cluster-id from which the disk is adopted, or "".
	takeFrom string
}

// plan refuses a disk, or says what importing it takes. given is the ID or path as the user spelled it.
func (im *importer) plan(d vsphere.DiskReport, given string) (importPlan, error) {
	p := importPlan{Imported: Imported{ID: d.ID, Path: d.Path}}
	nodes := survey.NodeNames(im.VMs)
	foreign := d.Cluster != "" && d.Cluster != im.ClusterID
	if foreign && !im.Adopt {
		return importPlan{}, refuse("volume %s belongs to cluster-id %q, not to %q; if that cluster has given it up, add --adopt, after which this cluster can delete it", d.ID, d.Cluster, im.ClusterID)
	}
	for _, holder := range d.Holders {
		switch {
		case nodes[holder.NodeID] != "":
		case foreign && holder.State != vsphere.VMPoweredOff:
			return importPlan{}, refuse("volume %s is attached to %s VM %s, which is not a node here, so cluster-id %q may still be using it; detach it or power that VM off first", d.ID, holder.State, holder.Name, d.Cluster)
		default:
			p.Notes = append(p.Notes, fmt.Sprintf("it is on %s VM %s; a pod gets it once that VM has released it or is powered off, and it is then removed from that VM", holder.State, holder.Name))
		}
	}
	if err := im.planObjects(&p, d, given); err != nil {
		return importPlan{}, err
	}
	if d.ID == "" {
		p.Changes = append(p.Changes, "register "+d.Path+" as a First Class Disk, in place")
	}
	if !d.OutlivesVM {
		p.Changes = append(p.Changes, protectChange)
	}
	switch p.record.Cluster = im.ClusterID; {
	case foreign:
		p.takeFrom, p.Changes = d.Cluster, append(p.Changes, fmt.Sprintf("adopt it from cluster-id %q into %q", d.Cluster, im.ClusterID))
	case d.Record != p.record:
		p.Changes = append(p.Changes, fmt.Sprintf("record it as %s of cluster-id %q", p.record.PV, im.ClusterID))
	}
	return p, nil
}

// planObjects adds the PersistentVolume and the claim to a plan. It never gives a disk a second
// PersistentVolume of this driver, since two pods could then mount it.
func (im *importer) planObjects(p *importPlan, d vsphere.DiskReport, given string) (err error) {
	users := im.Users(d)
	var old corev1.PersistentVolume
	// After a takeover this driver serves an in-tree volume as it is, so its adoption needs no new objects.
	adoptsInTree := func(pv corev1.PersistentVolume) bool {
		return im.Adopt && im.Claim == "" && im.Driver == takeover.DriverName && survey.IsRecordedPath(d, survey.PathOf(pv))
	}
	if at := slices.IndexFunc(users, func(pv corev1.PersistentVolume) bool { return im.IsOurs(pv) || adoptsInTree(pv) }); at >= 0 {
		old = users[at]
		if im.Claim != "" && im.Claim != survey.ClaimOf(old) {
			return refuse("PersistentVolume %s already has this disk, for the claim %q; to give it another, set it to Retain and delete it first", old.Name, survey.ClaimOf(old))
		}
		// A PersistentVolume from an earlier import is printed again, so that `import | kubectl apply` can be
		// repeated. Any other is left as it is.
		if old.Name != pvName(d.ID) {
			p.record = recordFor(old)
			p.Notes = append(p.Notes, "PersistentVolume "+old.Name+" already has this disk, so no objects are printed")
			return nil
		}
	} else if old, err = im.toReplace(users, d, given); err != nil {
		return err
	} else if old.Name != "" {
		p.Notes = append(p.Notes, "before you apply the objects, stop the pod, wait until the disk is detached, and run: "+im.deleteCommand(old))
	}
	if !survey.IsSingleNode(old.Spec.AccessModes) {
		p.Notes = append(p.Notes, "the new volume is ReadWriteOnce, since a disk serves one node at a time")
	}
	pv, claim := im.manifests(d, old)
	if fsType := pv.Spec.CSI.FSType; filesystem.Check(fsType) != nil {
		return refuse("PersistentVolume %s says that it holds %q, which this driver does not mount; copy its files to a new volume, or import it with --block", old.Name, fsType)
	}
	for _, other := range im.Claims {
		if other.Namespace == claim.Namespace && other.Name == claim.Name && other.Spec.VolumeName != pv.Name && survey.ClaimOf(old) != survey.ClaimOf(*pv) {
			return refuse("the claim %s exists for another volume; name another with --pvc", survey.ClaimOf(*pv))
		}
	}
	p.PersistentVolume, p.PersistentVolumeClaim, p.record = pv, claim, recordFor(*pv)
	return nil
}

// toReplace returns the other driver's PersistentVolume whose claim the disk takes over, or the zero
// one. A vSAN folder has two names, so an in-tree path with the same file name in another folder may or may
// not be this disk. That is refused, since a wrong guess would give a pod another's data.
func (im *importer) toReplace(users []corev1.PersistentVolume, d vsphere.DiskReport, given string) (old corev1.PersistentVolume, _ error) {
	doubtful := ""
	for _, pv := range users {
		switch inTree := pv.Spec.VsphereVolume; {
		case inTree != nil && pv.Name != d.PV && !survey.IsRecordedPath(d, inTree.VolumePath) && !vsphere.SameVMDK(inTree.VolumePath, given) && !vsphere.SameVMDK(inTree.VolumePath, d.Path):
			doubtful = pv.Name
		case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
			return old, refuse("PersistentVolume %s has this disk, and would delete it when you replace its claim; first run: %s", pv.Name, im.in.Suggest(admin.RetainCommand(pv.Name)...))
		case old.Name == "":
			old = pv
		}
	}
	if old.Name == "" && doubtful != "" && im.Claim == "" {
		return old, refuse("PersistentVolume %s may have this disk, under its folder's other name; if so, import pv/%[1]s, and if not, name a claim with --pvc", doubtful)
	}
	return old, nil
}

func (im *importer) deleteCommand(old corev1.PersistentVolume) string {
	deletePV := im.in.Suggest("kubectl", "delete", "pv", old.Name)
	if ref := old.Spec.ClaimRef; ref != nil && old.Status.Phase == corev1.VolumeBound {
		return im.in.Suggest("kubectl", "delete", "pvc", "-n", ref.Namespace, ref.Name) + " && " + deletePV
	}
	return deletePV
}

func recordFor(pv corev1.PersistentVolume) vsphere.Record {
	ref := cmp.Or(pv.Spec.ClaimRef, &corev1.ObjectReference{})
	return vsphere.Record{PV: pv.Name, PVC: ref.Name, PVCNamespace: ref.Namespace}
}
