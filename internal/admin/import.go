package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// ImportOptions say what to import, and as what. What they leave out comes from the disk's present
// PersistentVolume, if it has one.
type ImportOptions struct {
	// Sources are disk IDs, paths of VMDKs, or pv/NAME.
	Sources       []string
	DryRun, Adopt bool
	// Claim is NAMESPACE/NAME.
	Claim, StorageClass, FSType string
	Block                       bool
}

func (o ImportOptions) validate() error {
	namespace, name, _ := strings.Cut(o.Claim, "/")
	switch {
	case o.Claim != "" && len(o.Sources) > 1:
		return errors.New("--pvc names one claim, so give one disk; put a path with spaces in quotes")
	case o.Claim != "" && len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0:
		return fmt.Errorf("--pvc is %q; write NAMESPACE/NAME, in lower-case letters, digits and dashes", o.Claim)
	case o.StorageClass != "" && len(validation.IsDNS1123Subdomain(o.StorageClass)) > 0:
		return fmt.Errorf("--storage-class is %q, which cannot be the name of one", o.StorageClass)
	case o.Block && o.FSType != "":
		return errors.New("a raw block volume has no file system; give --block or --fs-type")
	case !slices.Contains([]string{"", "ext4", "ext3", "xfs"}, o.FSType):
		return fmt.Errorf("--fs-type is %q; use ext4, ext3 or xfs", o.FSType)
	}
	return nil
}

// Imported is the outcome for one source.
type Imported struct {
	Source string `json:"source"`
	// Error is why it was not imported. Refused is false if a retry may get further.
	Error   string `json:"error,omitempty"`
	Refused bool   `json:"refused,omitempty"`
	// ID is empty in a dry run for a VMDK that is not registered.
	ID   string `json:"id,omitempty"`
	Path string `json:"path,omitempty"`
	// Changes are what was done in vCenter, or in a dry run would be.
	Changes []string `json:"changes,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	// The objects are left out if the cluster has a PersistentVolume of its own for the disk.
	PersistentVolume      *corev1.PersistentVolume      `json:"persistentVolume,omitempty"`
	PersistentVolumeClaim *corev1.PersistentVolumeClaim `json:"persistentVolumeClaim,omitempty"`
}

// Imports is the result of the import command.
type Imports struct {
	DryRun  bool       `json:"dryRun"`
	Imports []Imported `json:"imports"`
}

// refusal is an error that no retry mends.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// importer holds what the sources of one command share.
type importer struct {
	facts
	ImportOptions
	in *Installation
	vc *vsphere.Client
}

// Import makes existing disks this cluster's volumes, and returns the objects by which pods can use
// them. One source's failure does not stop the others.
func (in *Installation) Import(ctx context.Context, opts ImportOptions) (Imports, error) {
	result := Imports{DryRun: opts.DryRun}
	if err := opts.validate(); err != nil {
		return result, err
	}
	o, err := in.readObjects(ctx)
	if err != nil {
		return result, err
	}
	vc, logout, err := in.open(ctx)
	if err != nil {
		return result, err
	}
	defer logout()
	im := importer{facts{objects: o, clusterID: vc.Config().ClusterID, vms: in.readNodes(ctx, vc, o)}, opts, in, vc}
	for _, source := range opts.Sources {
		in.say("%s:", source)
		one, err := im.run(ctx, source)
		if one.Source = source; err != nil {
			one.Error = err.Error()
			one.Refused = errors.As(err, new(refusal)) || errors.Is(err, vsphere.ErrRefused) || errors.Is(err, vsphere.ErrInvalid) || errors.Is(err, vsphere.ErrVolumeNotFound)
		}
		in.sayImported(one, opts.DryRun)
		result.Imports = append(result.Imports, one)
		// A later source may be the same disk, or want the same claim.
		if one.PersistentVolume != nil && one.ID != "" {
			im.pvs, im.claims = append(im.pvs, *one.PersistentVolume), append(im.claims, *one.PersistentVolumeClaim)
		}
	}
	return result, ctx.Err()
}

func (in *Installation) sayImported(one Imported, dryRun bool) {
	verb := "done"
	if dryRun {
		verb = "to do"
	}
	for _, change := range one.Changes {
		in.say("  %s: %s", verb, change)
	}
	switch {
	case one.Error != "":
		in.say("  not imported: %s", one.Error)
	case len(one.Changes) == 0:
		in.say("  volume %s needs no change in vCenter", one.ID)
	}
	for _, note := range one.Notes {
		in.say("  note: %s", note)
	}
}

func (im *importer) run(ctx context.Context, source string) (done Imported, _ error) {
	idOrPath, err := im.resolve(source)
	if err != nil {
		return done, err
	}
	p, err := im.inspect(ctx, idOrPath, idOrPath)
	if err != nil || im.DryRun {
		return p.Imported, err
	}
	if p.ID == "" {
		id, err := im.vc.RegisterDisk(ctx, idOrPath)
		if err != nil {
			return done, err
		}
		// Only now does it show whose it is, if it was registered under another spelling of its path.
		done = Imported{ID: id, Path: p.Path, Changes: []string{"register it as the First Class Disk " + id}}
		if p, err = im.inspect(ctx, id, idOrPath); err != nil {
			return done, err
		}
	}
	if err := im.vc.ClaimDisk(ctx, p.ID, p.record, p.takeFrom); err != nil {
		return done, err
	}
	p.Changes = append(done.Changes, p.Changes...)
	return p.Imported, nil
}

func (im *importer) inspect(ctx context.Context, idOrPath, given string) (importPlan, error) {
	d, err := im.vc.InspectImport(ctx, idOrPath)
	if err != nil {
		return importPlan{}, err
	}
	return im.plan(d, given)
}

// resolve turns pv/NAME into that PersistentVolume's ID or path.
func (im *importer) resolve(source string) (string, error) {
	kind, name, _ := strings.Cut(source, "/")
	if kind != "pv" && kind != "persistentvolume" {
		return source, nil
	}
	at := slices.IndexFunc(im.pvs, func(pv corev1.PersistentVolume) bool { return pv.Name == name })
	if at < 0 {
		return "", refuse("there is no PersistentVolume %q in the cluster of the kubeconfig", name)
	}
	switch pv := im.pvs[at]; {
	case pv.Spec.VsphereVolume != nil:
		return pv.Spec.VsphereVolume.VolumePath, nil
	case !isFileVolume(pv) && (im.isOurs(pv) || pv.Spec.CSI != nil && pv.Spec.CSI.Driver == takeover.DriverName):
		return handle(pv), nil
	}
	return "", refuse("PersistentVolume %s is not a vSphere disk", name)
}

// importPlan is an import before it is carried out.
type importPlan struct {
	Imported
	record   vsphere.Record
	takeFrom string
}

// plan decides about a disk, for which the user has given this ID or path.
func (im *importer) plan(d vsphere.DiskReport, given string) (importPlan, error) {
	p := importPlan{Imported: Imported{ID: d.ID, Path: d.Path}}
	nodes := nodeNames(im.vms)
	foreign := d.Cluster != "" && d.Cluster != im.clusterID
	if foreign && !im.Adopt {
		return importPlan{}, refuse("volume %s belongs to cluster-id %q, not to %q; if that cluster has given it up, add --adopt, after which this cluster can delete it", d.ID, d.Cluster, im.clusterID)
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
		p.Changes = append(p.Changes, "set keepAfterDeleteVm")
	}
	switch p.record.Cluster = im.clusterID; {
	case foreign:
		p.takeFrom, p.Changes = d.Cluster, append(p.Changes, fmt.Sprintf("adopt it from cluster-id %q into %q", d.Cluster, im.clusterID))
	case d.Record != p.record:
		p.Changes = append(p.Changes, fmt.Sprintf("record it as %s of cluster-id %q", p.record.PV, im.clusterID))
	}
	return p, nil
}

// planObjects never gives a disk a second PersistentVolume of this driver: two pods could then mount it.
func (im *importer) planObjects(p *importPlan, d vsphere.DiskReport, given string) (err error) {
	users := im.users(d)
	var old corev1.PersistentVolume
	if at := slices.IndexFunc(users, im.isOurs); at >= 0 {
		old = users[at]
		if im.Claim != "" && im.Claim != claimOf(old) {
			return refuse("PersistentVolume %s already has this disk, for the claim %q; to give it another, set it to Retain and delete it first", old.Name, claimOf(old))
		}
		// One that an earlier import printed is printed again, so that a pipe to kubectl can be repeated.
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
	if !isSingleNode(old.Spec.AccessModes) {
		p.Notes = append(p.Notes, "the new volume is ReadWriteOnce, since a disk serves one node at a time")
	}
	pv, claim := im.manifests(d, old)
	for _, other := range im.claims {
		if other.Namespace == claim.Namespace && other.Name == claim.Name && other.Spec.VolumeName != pv.Name && claimOf(old) != claimOf(*pv) {
			return refuse("the claim %s exists for another volume; name another with --pvc", claimOf(*pv))
		}
	}
	p.PersistentVolume, p.PersistentVolumeClaim, p.record = pv, claim, recordFor(*pv)
	return nil
}

// toReplace returns the other driver's PersistentVolume whose claim the disk takes over, or the zero
// one. It does not guess between vSAN folders: a wrong guess would give a pod another's data.
func (im *importer) toReplace(users []corev1.PersistentVolume, d vsphere.DiskReport, given string) (old corev1.PersistentVolume, _ error) {
	doubtful := ""
	for _, pv := range users {
		switch inTree := pv.Spec.VsphereVolume; {
		case inTree != nil && pv.Name != d.PV && !vsphere.SameVMDK(inTree.VolumePath, given) && !vsphere.SameVMDK(inTree.VolumePath, d.Path):
			doubtful = pv.Name
		case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
			return old, refuse("PersistentVolume %s has this disk, and would delete it when you replace its claim; first run: %s", pv.Name, im.in.suggest(retainCommand(pv.Name)...))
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
	deletePV := im.in.suggest("kubectl", "delete", "pv", old.Name)
	if ref := old.Spec.ClaimRef; ref != nil && old.Status.Phase == corev1.VolumeBound {
		return im.in.suggest("kubectl", "delete", "pvc", "-n", ref.Namespace, ref.Name) + " && " + deletePV
	}
	return deletePV
}

func recordFor(pv corev1.PersistentVolume) vsphere.Record {
	ref := cmp.Or(pv.Spec.ClaimRef, &corev1.ObjectReference{})
	return vsphere.Record{PV: pv.Name, PVC: ref.Name, PVCNamespace: ref.Namespace}
}

// WriteText writes the objects as YAML. Those of a dry run are comments, which nobody can apply by mistake.
func (r Imports) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, one := range r.Imports {
		if one.PersistentVolume == nil {
			continue
		}
		pv, pvErr := yaml.Marshal(one.PersistentVolume)
		claim, claimErr := yaml.Marshal(one.PersistentVolumeClaim)
		if err := errors.Join(pvErr, claimErr); err != nil {
			return err
		}
		for line := range strings.Lines(fmt.Sprintf("---\n%s---\n%s", pv, claim)) {
			if line == "status: {}\n" {
				continue
			}
			if r.DryRun {
				text.WriteString("# ")
			}
			text.WriteString(line)
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
