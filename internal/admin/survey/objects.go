package survey

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// Objects is Kubernetes at one moment. It is empty without a cluster.
type Objects struct {
	Driver      string
	Nodes       []corev1.Node
	csiNodes    []storagev1.CSINode
	PVs         []corev1.PersistentVolume
	Claims      []corev1.PersistentVolumeClaim
	Attachments []storagev1.VolumeAttachment
	Classes     []storagev1.StorageClass
}

// ReadObjects lists all that the commands need from Kubernetes.
func ReadObjects(ctx context.Context, in *admin.Installation) (Objects, error) {
	o := Objects{Driver: in.DriverName}
	if in.Kube == nil {
		return o, nil
	}
	core, storage := in.Kube.CoreV1(), in.Kube.StorageV1()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(listInto(ctx, core.Nodes().List, func(l *corev1.NodeList) { o.Nodes = l.Items }))
	group.Go(listInto(ctx, storage.CSINodes().List, func(l *storagev1.CSINodeList) { o.csiNodes = l.Items }))
	group.Go(listInto(ctx, core.PersistentVolumes().List, func(l *corev1.PersistentVolumeList) { o.PVs = l.Items }))
	group.Go(listInto(ctx, core.PersistentVolumeClaims("").List, func(l *corev1.PersistentVolumeClaimList) { o.Claims = l.Items }))
	group.Go(listInto(ctx, storage.VolumeAttachments().List, func(l *storagev1.VolumeAttachmentList) { o.Attachments = l.Items }))
	group.Go(listInto(ctx, storage.StorageClasses().List, func(l *storagev1.StorageClassList) { o.Classes = l.Items }))
	if err := group.Wait(); err != nil {
		return Objects{Driver: in.DriverName}, fmt.Errorf("reading from Kubernetes: %w", err)
	}
	return o, nil
}

func listInto[List any](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), keep func(List)) func() error {
	return func() error {
		l, err := list(ctx, metav1.ListOptions{})
		if err == nil {
			keep(l)
		}
		return err
	}
}

// VolumeID returns the volume ID in a CSI PersistentVolume of any driver, or "". A disk's is spelled as vCenter has it.
func VolumeID(pv corev1.PersistentVolume) string {
	if pv.Spec.CSI == nil {
		return ""
	}
	return handle.Normalize(pv.Spec.CSI.VolumeHandle)
}

// PathOf returns the VMDK's path by which a PersistentVolume names its disk, or "".
func PathOf(pv corev1.PersistentVolume) string {
	if inTree := pv.Spec.VsphereVolume; inTree != nil {
		return inTree.VolumePath
	}
	if handle.IsPath(VolumeID(pv)) {
		return VolumeID(pv)
	}
	return ""
}

// IsRecordedPath reports whether the controller has recorded on a disk that a path stands for it.
func IsRecordedPath(d vsphere.DiskReport, path string) bool {
	return slices.ContainsFunc(d.InTreePaths, func(recorded string) bool { return vsphere.SameVMDK(recorded, path) })
}

// IsFileVolume reports whether a PersistentVolume is one of the official driver's vSAN file shares.
func IsFileVolume(pv corev1.PersistentVolume) bool { return handle.IsShare(VolumeID(pv)) }

// IsOurs reports whether a PersistentVolume names this driver.
func (o Objects) IsOurs(pv corev1.PersistentVolume) bool {
	return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == o.Driver
}

// Volumes returns the driver's PersistentVolumes that name a disk by its ID.
func (o Objects) Volumes() []corev1.PersistentVolume {
	return slices.DeleteFunc(slices.Clone(o.PVs), func(pv corev1.PersistentVolume) bool { return !o.IsOurs(pv) || IsFileVolume(pv) || PathOf(pv) != "" })
}

// VolumeIDs returns the IDs of Volumes.
func (o Objects) VolumeIDs() (ids []string) {
	for _, pv := range o.Volumes() {
		ids = append(ids, VolumeID(pv))
	}
	return ids
}

// Users returns the PersistentVolumes of any driver that may name a disk. A volume of the in-tree plugin has
// only a path, which Storage vMotion makes stale, so it also matches by the paths and the PersistentVolume name on the disk.
func (o Objects) Users(d vsphere.DiskReport) (pvs []corev1.PersistentVolume) {
	for i := range o.PVs {
		pv := &o.PVs[i]
		path := PathOf(*pv)
		byID := d.ID != "" && VolumeID(*pv) == d.ID
		byPath := path != "" && (pv.Name == d.PV || vsphere.MayBeSameVMDK(path, d.Path) || IsRecordedPath(d, path))
		if byID || byPath {
			pvs = append(pvs, *pv)
		}
	}
	return pvs
}

// Registration returns the driver's entry in a node's CSINode, or nil.
func (o Objects) Registration(nodeName string) *storagev1.CSINodeDriver {
	for i := range o.csiNodes {
		for j, d := range o.csiNodes[i].Spec.Drivers {
			if o.csiNodes[i].Name == nodeName && d.Name == o.Driver {
				return &o.csiNodes[i].Spec.Drivers[j]
			}
		}
	}
	return nil
}

// ClaimOf returns a PersistentVolume's claim as NAMESPACE/NAME, or "".
func ClaimOf(pv corev1.PersistentVolume) string {
	if ref := pv.Spec.ClaimRef; ref != nil {
		return ref.Namespace + "/" + ref.Name
	}
	return ""
}

// IsWindows reports whether a Node runs Windows, which the driver does not serve.
func IsWindows(node corev1.Node) bool { return node.Status.NodeInfo.OperatingSystem == "windows" }

// IsSingleNode reports whether the access modes let only one node use a volume at a time.
func IsSingleNode(modes []corev1.PersistentVolumeAccessMode) bool {
	return !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany)
}
