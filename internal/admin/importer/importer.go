// Package importer is `vmdk-csi import`: it makes existing disks this cluster's volumes, and prints a
// PersistentVolume and a claim for each. plan.go decides what may be done, and manifests.go builds the objects.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// catalogPatience is how long an import waits for vCenter's catalog to learn of a disk.
const catalogPatience = 3 * time.Minute

// Options say what to import, and as what. What they leave out comes from the disk's present
// PersistentVolume, if it has one.
type Options struct {
	// Sources are disk IDs, paths of VMDKs, or pv/NAME.
	Sources       []string
	DryRun, Adopt bool
	// Claim is NAMESPACE/NAME.
	Claim, StorageClass, FSType string
	Block                       bool
	// VCenter is the host of the one that has the disks. It lets an import go on while another cannot be asked.
	VCenter string
}

func (o Options) validate() error {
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
	case o.FSType != "" && !filesystem.Supported(o.FSType):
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
	// VCenter is left out if the configuration has only one.
	VCenter string `json:"vCenter,omitempty"`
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

// refusal is an error that a retry would only repeat.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// importer holds what the sources of one command share.
type importer struct {
	survey.Facts
	Options
	in       *admin.Installation
	vCenters admin.VCenters
}

// Run makes existing disks this cluster's volumes, and returns the objects by which pods can use
// them. One source's failure does not stop the others.
func Run(ctx context.Context, in *admin.Installation, opts Options) (Imports, error) {
	result := Imports{DryRun: opts.DryRun}
	if err := opts.validate(); err != nil {
		return result, err
	}
	o, err := survey.ReadObjects(ctx, in)
	if err != nil {
		return result, err
	}
	all, clusterID, err := in.Open(ctx)
	if err != nil {
		return result, err
	}
	defer all.Close()
	if _, configured := all.Named(opts.VCenter); opts.VCenter != "" && !configured {
		return result, fmt.Errorf("--vcenter is %q; give the host of a vCenter in the configuration file, without a port", opts.VCenter)
	}
	im := importer{survey.Facts{Objects: o, ClusterID: clusterID, VMs: survey.ReadNodes(ctx, in, all, o)}, opts, in, all}
	for _, source := range opts.Sources {
		in.Say("%s:", source)
		one, err := im.run(ctx, source)
		if one.Source = source; err != nil {
			one.Error, one.Refused = err.Error(), isRefusal(err)
		}
		sayImported(in, one, opts.DryRun)
		result.Imports = append(result.Imports, one)
		// A later source may be the same disk, or want the same claim.
		if one.PersistentVolume != nil && one.ID != "" {
			im.PVs, im.Claims = append(im.PVs, *one.PersistentVolume), append(im.Claims, *one.PersistentVolumeClaim)
		}
	}
	return result, ctx.Err()
}

func sayImported(in *admin.Installation, one Imported, dryRun bool) {
	verb := "done"
	if dryRun {
		verb = "to do"
	}
	for _, change := range one.Changes {
		in.Say("  %s: %s", verb, change)
	}
	switch {
	case one.Error != "":
		in.Say("  not imported: %s", one.Error)
	case len(one.Changes) == 0:
		in.Say("  volume %s needs no change in vCenter", one.ID)
	}
	for _, note := range one.Notes {
		in.Say("  note: %s", note)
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
		id, err := p.through.RegisterDisk(ctx, p.spelledThere)
		if err != nil {
			return done, err
		}
		// The disk may have been registered already, under its vSAN folder's other name. RegisterDisk then returns
		// that ID, and only a second look shows whether another cluster owns it.
		done = Imported{ID: id, Path: p.Path, VCenter: p.VCenter, Changes: []string{"register it as the First Class Disk " + id, protectChange}}
		if p, err = im.inspect(ctx, id, idOrPath); err != nil {
			return done, err
		}
	}
	if err := p.through.ClaimDisk(ctx, p.ID, p.record, p.takeFrom); err != nil {
		return done, err
	}
	p.Changes = append(done.Changes, p.Changes...)
	return p.Imported, nil
}

func (im *importer) inspect(ctx context.Context, idOrPath, given string) (importPlan, error) {
	disk, notes, err := im.locate(ctx, idOrPath)
	if err == nil && disk.Value.RecordErr != nil {
		holders := disk.Value.Holders // those of all vCenters
		disk.Value, err = im.awaitRecord(ctx, disk.From, disk.Value)
		if len(im.vCenters) > 1 {
			disk.Value.Holders = holders
		}
	}
	if err != nil {
		return importPlan{}, err
	}
	p, err := im.plan(disk.Value, given)
	if err != nil {
		return importPlan{}, err
	}
	p.through, p.spelledThere, p.VCenter, p.Notes = disk.From, idOrPath, im.vCenters.Label(disk.From.Host), append(notes, p.Notes...)
	if len(im.vCenters) > 1 {
		p.spelledThere = byURL(disk.Value)
	}
	return p, nil
}

// awaitRecord waits until vCenter's catalog can say whose a disk is. The disk is new, and may be from an import
// that was cut short, so it gets keepAfterDeleteVm first. That harms no disk, whoever turns out to own it.
func (im *importer) awaitRecord(ctx context.Context, vc admin.VCenter, d vsphere.DiskReport) (_ vsphere.DiskReport, err error) {
	id, protected := d.ID, d.OutlivesVM
	if !im.DryRun && !protected {
		if _, err := vc.RegisterDisk(ctx, id); err != nil {
			return d, err
		}
	}
	im.in.Say("  waiting for vCenter's catalog, which learns of a new disk about a minute late")
	waitErr := wait.PollUntilContextTimeout(ctx, time.Second, catalogPatience, false, func(context.Context) (bool, error) {
		d, err = vc.InspectImport(ctx, id)
		return err != nil || d.RecordErr == nil, nil
	})
	d.OutlivesVM = protected // so that the plan lists the flag among the changes
	return d, cmp.Or(err, d.RecordErr, waitErr)
}

// resolve turns pv/NAME into that PersistentVolume's ID or path.
func (im *importer) resolve(source string) (string, error) {
	kind, name, _ := strings.Cut(source, "/")
	if kind != "pv" && kind != "persistentvolume" {
		return source, nil
	}
	at := slices.IndexFunc(im.PVs, func(pv corev1.PersistentVolume) bool { return pv.Name == name })
	if at < 0 {
		return "", refuse("there is no PersistentVolume %q in the cluster of the kubeconfig", name)
	}
	switch pv := im.PVs[at]; {
	case pv.Spec.VsphereVolume != nil:
		return pv.Spec.VsphereVolume.VolumePath, nil
	case !survey.IsFileVolume(pv) && pv.Spec.CSI != nil && (im.IsOurs(pv) || pv.Spec.CSI.Driver == takeover.DriverName):
		return survey.VolumeID(pv), nil
	}
	return "", refuse("PersistentVolume %s is not a vSphere disk", name)
}
