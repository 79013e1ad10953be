// Package cluster is what the controller knows of its Kubernetes cluster, failover apart: the
// informers that all its parts share, which VMs are nodes, which zones they are in, what the cluster
// is called, and which replica leads.
package cluster

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
)

// NodeIDs returns a function that lists the IDs under which the driver's node plugins have
// registered. The caller starts the factory afterwards.
func NodeIDs(factory informers.SharedInformerFactory, driverName string) func() []string {
	lister := factory.Storage().V1().CSINodes().Lister()
	return func() []string {
		nodes, _ := lister.List(labels.Everything()) // a cache has no error to give
		var ids []string
		for _, node := range nodes {
			if id := RegisteredID(node, driverName); id != "" {
				ids = append(ids, id)
			}
		}
		return ids
	}
}

// VolumeIDs returns a function that lists the disks which the driver's PersistentVolumes name. It
// leaves out those that are being deleted, whose disks go first.
func VolumeIDs(factory informers.SharedInformerFactory, driverName string) func() []string {
	lister := factory.Core().V1().PersistentVolumes().Lister()
	return func() []string {
		volumes, _ := lister.List(labels.Everything())
		var ids []string
		for _, pv := range volumes {
			if source := pv.Spec.CSI; source != nil && source.Driver == driverName && pv.DeletionTimestamp == nil {
				ids = append(ids, source.VolumeHandle)
			}
		}
		return ids
	}
}

// PersistentVolumes returns a function that gives what a volume's PersistentVolume says of its disk, or nil.
func PersistentVolumes(factory informers.SharedInformerFactory, driverName string) func(volumeID string) *corev1.CSIPersistentVolumeSource {
	lister := factory.Core().V1().PersistentVolumes().Lister()
	return func(volumeID string) *corev1.CSIPersistentVolumeSource {
		volumes, _ := lister.List(labels.Everything())
		for _, pv := range volumes {
			if source := pv.Spec.CSI; source != nil && source.Driver == driverName && strings.EqualFold(source.VolumeHandle, volumeID) {
				return source
			}
		}
		return nil
	}
}

// Homes returns a function that gives the datastore which a volume's PersistentVolume records as its home, or "".
func Homes(factory informers.SharedInformerFactory, driverName string) func(volumeID string) string {
	find := PersistentVolumes(factory, driverName)
	return func(volumeID string) string {
		if source := find(volumeID); source != nil {
			return source.VolumeAttributes[handle.HomeKey]
		}
		return ""
	}
}
