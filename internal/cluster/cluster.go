// Package cluster is what the controller knows of its Kubernetes cluster, failover apart: the
// informers that all its parts share, which VMs are nodes, which zones they are in, what the cluster
// is called, and which replica leads.
package cluster

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
)

// CompleteID fills in a cluster-id that the configuration from source leaves out. It takes the UID
// of the kube-system namespace, which lasts as long as the cluster does. kube may be nil.
func CompleteID(ctx context.Context, kube kubernetes.Interface, cfg *config.Config, source string) error {
	if cfg.ClusterID != "" {
		return nil
	}
	if kube == nil {
		return fmt.Errorf("%s: cluster-id in [Global] is required without Kubernetes", source)
	}
	namespace, err := kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("the configuration file has no cluster-id, and the stand-in for it cannot be read: %w", err)
	}
	cfg.ClusterID = string(namespace.UID)
	return nil
}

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
