package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// objects is Kubernetes at one moment. It is empty without a cluster.
type objects struct {
	driver      string
	nodes       []corev1.Node
	csiNodes    []storagev1.CSINode
	pvs         []corev1.PersistentVolume
	claims      []corev1.PersistentVolumeClaim
	attachments []storagev1.VolumeAttachment
	classes     []storagev1.StorageClass
}

func (in *Installation) readObjects(ctx context.Context) (objects, error) {
	o := objects{driver: in.DriverName}
	if in.Kube == nil {
		return o, nil
	}
	core, storage := in.Kube.CoreV1(), in.Kube.StorageV1()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(listInto(ctx, core.Nodes().List, func(l *corev1.NodeList) { o.nodes = l.Items }))
	group.Go(listInto(ctx, storage.CSINodes().List, func(l *storagev1.CSINodeList) { o.csiNodes = l.Items }))
	group.Go(listInto(ctx, core.PersistentVolumes().List, func(l *corev1.PersistentVolumeList) { o.pvs = l.Items }))
	group.Go(listInto(ctx, core.PersistentVolumeClaims("").List, func(l *corev1.PersistentVolumeClaimList) { o.claims = l.Items }))
	group.Go(listInto(ctx, storage.VolumeAttachments().List, func(l *storagev1.VolumeAttachmentList) { o.attachments = l.Items }))
	group.Go(listInto(ctx, storage.StorageClasses().List, func(l *storagev1.StorageClassList) { o.classes = l.Items }))
	if err := group.Wait(); err != nil {
		return objects{driver: in.DriverName}, fmt.Errorf("reading from Kubernetes: %w", err)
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

// handle returns the volume ID in a CSI PersistentVolume of any driver, or "".
func handle(pv corev1.PersistentVolume) string {
	if pv.Spec.CSI == nil {
		return ""
	}
	return strings.ToLower(pv.Spec.CSI.VolumeHandle)
}

func isFileVolume(pv corev1.PersistentVolume) bool { return strings.HasPrefix(handle(pv), "file:") }

func (o objects) isOurs(pv corev1.PersistentVolume) bool {
	return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == o.driver
}

// volumes are the driver's PersistentVolumes that should have a disk.
func (o objects) volumes() []corev1.PersistentVolume {
	return slices.DeleteFunc(slices.Clone(o.pvs), func(pv corev1.PersistentVolume) bool { return !o.isOurs(pv) || isFileVolume(pv) })
}

func (o objects) volumeIDs() (ids []string) {
	for _, pv := range o.volumes() {
		ids = append(ids, handle(pv))
	}
	return ids
}

func (o objects) takesOver() bool { return o.driver == takeover.DriverName }

// users returns the PersistentVolumes of any driver that lead to a disk. One of the in-tree plugin
// has only a path. If the disk has moved since, the name that CNS recorded still finds it.
func (o objects) users(d vsphere.DiskReport) (pvs []corev1.PersistentVolume) {
	for i := range o.pvs {
		pv := &o.pvs[i]
		if csi, inTree := pv.Spec.CSI, pv.Spec.VsphereVolume; csi != nil && d.ID != "" && strings.EqualFold(csi.VolumeHandle, d.ID) ||
			inTree != nil && (pv.Name == d.PV || vsphere.MayBeSameVMDK(inTree.VolumePath, d.Path)) {
			pvs = append(pvs, *pv)
		}
	}
	return pvs
}

// registration returns the driver's entry in a node's CSINode, or nil.
func (o objects) registration(nodeName string) *storagev1.CSINodeDriver {
	for i := range o.csiNodes {
		for j, d := range o.csiNodes[i].Spec.Drivers {
			if o.csiNodes[i].Name == nodeName && d.Name == o.driver {
				return &o.csiNodes[i].Spec.Drivers[j]
			}
		}
	}
	return nil
}

func claimOf(pv corev1.PersistentVolume) string {
	if ref := pv.Spec.ClaimRef; ref != nil {
		return ref.Namespace + "/" + ref.Name
	}
	return ""
}

func isWindows(node corev1.Node) bool { return node.Status.NodeInfo.OperatingSystem == "windows" }
