package cluster

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
)

// InTreeHandle returns the handle under which Kubernetes gives a driver an in-tree volume, or "" if it does not.
// Its translation leaves the path as it is, and knows only the official driver's name.
func InTreeHandle(source *corev1.VsphereVirtualDiskVolumeSource, driver string) string {
	if source == nil || driver != takeover.DriverName {
		return ""
	}
	return source.VolumePath
}

// HandleOf returns the handle under which Kubernetes gives a driver a PersistentVolume, or "" if it does not.
func HandleOf(spec *corev1.PersistentVolumeSpec, driver string) string {
	switch {
	case spec == nil:
		return ""
	case spec.CSI != nil && spec.CSI.Driver == driver:
		return spec.CSI.VolumeHandle
	}
	return InTreeHandle(spec.VsphereVolume, driver)
}

// AttachedHandle is HandleOf for a VolumeAttachment's volume, which may be one from a pod's own spec.
func AttachedHandle(va *storagev1.VolumeAttachment, volumes corelisters.PersistentVolumeLister, driver string) string {
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		if pv, err := volumes.Get(*name); err == nil {
			return HandleOf(&pv.Spec, driver)
		}
	}
	return HandleOf(va.Spec.Source.InlineVolumeSpec, driver)
}
