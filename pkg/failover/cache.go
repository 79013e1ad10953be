package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/internal/intree"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover/internal/decision"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover/internal/lists"
)

const (
	byNode         = "failover-node"
	byNodeID       = "failover-node-id"
	byFencedVolume = "failover-fenced-volume"
	byAbandonedOn  = "failover-abandoned-on"
)

// caches holds the cluster's objects. cluster.Trim says which of their fields are there.
type caches struct {
	driver string
	paths  *intree.Book

	nodes    corelisters.NodeLister
	claims   corelisters.PersistentVolumeClaimLister
	volumes  corelisters.PersistentVolumeLister
	csiNodes storagelisters.CSINodeLister
	drivers  storagelisters.CSIDriverLister
	classes  storagelisters.StorageClassLister

	namespaces *namespaces

	nodeIndex, csiNodeIndex, podIndex, attachmentIndex, volumeIndex cache.Indexer

	informers []cache.SharedIndexInformer
}

func newCaches(kube kubernetes.Interface, factory informers.SharedInformerFactory, driver string) (*caches, error) {
	namespaces, err := newNamespaces(kube)
	if err != nil {
		return nil, err
	}
	core, storage := factory.Core().V1(), factory.Storage().V1()
	nodes, csiNodes := core.Nodes().Informer(), storage.CSINodes().Informer()
	pods, attachments := core.Pods().Informer(), storage.VolumeAttachments().Informer()
	claims, volumes := core.PersistentVolumeClaims().Informer(), core.PersistentVolumes().Informer()
	c := &caches{
		driver: driver, paths: &intree.Book{}, namespaces: namespaces, classes: storage.StorageClasses().Lister(),
		nodes: core.Nodes().Lister(), claims: core.PersistentVolumeClaims().Lister(), volumes: core.PersistentVolumes().Lister(),
		csiNodes: storage.CSINodes().Lister(), drivers: storage.CSIDrivers().Lister(),
		nodeIndex: nodes.GetIndexer(), csiNodeIndex: csiNodes.GetIndexer(),
		podIndex: pods.GetIndexer(), attachmentIndex: attachments.GetIndexer(), volumeIndex: volumes.GetIndexer(),
		informers: []cache.SharedIndexInformer{
			nodes, csiNodes, pods, attachments, claims, volumes, storage.CSIDrivers().Informer(), storage.StorageClasses().Informer(),
		},
	}
	attachmentKey := func(key func(*storagev1.VolumeAttachment) string) cache.IndexFunc {
		return index(func(va *storagev1.VolumeAttachment) string {
			if va.Spec.Attacher != driver {
				return ""
			}
			return key(va)
		})
	}
	return c, errors.Join(
		nodes.AddIndexers(cache.Indexers{
			byNodeID:       indexMany(func(n *corev1.Node) []string { return append(cluster.FirmwareUUIDs(n), recordedID(n)) }),
			byFencedVolume: indexMany(decision.FencedVolumes),
		}),
		csiNodes.AddIndexers(cache.Indexers{byNodeID: index(c.registeredID)}),
		volumes.AddIndexers(cache.Indexers{byAbandonedOn: indexMany(abandonedOn)}),
		pods.AddIndexers(cache.Indexers{byNode: index(nodeOfPod)}),
		attachments.AddIndexers(cache.Indexers{
			byNode:   attachmentKey(func(va *storagev1.VolumeAttachment) string { return va.Spec.NodeName }),
			byNodeID: attachmentKey(publishedID),
		}),
	)
}

func (c *caches) synced() bool {
	return lists.All(c.informers, cache.SharedIndexInformer.HasSynced)
}

// node returns nil for a Node that does not exist.
func (c *caches) node(name string) *corev1.Node {
	node, _ := c.nodes.Get(name) // the only error is NotFound
	return node
}

// allNodeNames includes the deleted Nodes that still have VolumeAttachments.
func (c *caches) allNodeNames() []string {
	return append(c.nodeIndex.ListKeys(), c.attachmentIndex.ListIndexFuncValues(byNode)...)
}

func nodeOfPod(p *corev1.Pod) string {
	if len(p.Spec.Volumes) == 0 {
		return ""
	}
	return p.Spec.NodeName
}

// attachmentsOn returns a node's VolumeAttachments by volume ID.
func (c *caches) attachmentsOn(name, nodeID string) map[string]decision.Attachment {
	found := map[string]decision.Attachment{}
	attachments := lookUp[*storagev1.VolumeAttachment](c.attachmentIndex, byNode, name)
	slices.SortFunc(attachments, func(a, b *storagev1.VolumeAttachment) int { return strings.Compare(a.Name, b.Name) })
	for _, va := range attachments {
		id := c.diskOf(name, cluster.AttachedHandle(va, c.volumes, c.driver))
		// A disk has two if it goes by its path and by its ID. The one that is not yet being deleted counts.
		if twin, two := found[id]; id != "" && (!two || twin.Deleting) {
			found[id] = decision.Attachment{
				Name: va.Name, UID: va.UID, Version: va.ResourceVersion, Deleting: va.DeletionTimestamp != nil,
				OtherVM: publishedID(va) != nodeID, MarkedUnreachable: nodeID != "" && va.Annotations[UnreachableAnnotation] == nodeID,
				SaidOff: va.Annotations[decision.VMOffAnnotation] == "true",
			}
		}
	}
	return found
}

func (c *caches) paused() bool {
	d, err := c.drivers.Get(c.driver)
	return err == nil && d.Annotations[SettingKey] == "paused"
}

// Arriving lists the volumes that have been fenced from one node, and are used by a pod on the node with this ID.
// It is for vsphere.Options.
func (c *Controller) Arriving(nodeID string) (volumeIDs []string) {
	for _, name := range c.caches.claimants(strings.ToLower(nodeID)) {
		elsewhere := func(n *corev1.Node) bool { return n.Name != name }
		live, _ := c.caches.podsOn(name)
		for volume := range decision.VolumesOf(live) {
			if slices.ContainsFunc(lookUp[*corev1.Node](c.caches.nodeIndex, byFencedVolume, volume), elsewhere) {
				volumeIDs = append(volumeIDs, volume)
			}
		}
	}
	return volumeIDs
}

// awaitChange waits until a cache no longer has this version of an object. After a write, that keeps
// the next decision from taking the same step again.
func awaitChange(ctx context.Context, store cache.Store, key, version string) error {
	err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, decision.Recheck, true, func(context.Context) (bool, error) {
		object, _, _ := store.GetByKey(key) // a cache has no error to give
		cached, exists := object.(metav1.Object)
		return !exists || cached.GetResourceVersion() != version, nil
	})
	if err != nil {
		return fmt.Errorf("the API server's watch does not show the change to %s: %w", key, err)
	}
	return nil
}

func index[T metav1.Object](key func(T) string) cache.IndexFunc {
	return indexMany(func(object T) []string { return []string{key(object)} })
}

func indexMany[T metav1.Object](keys func(T) []string) cache.IndexFunc {
	return func(obj any) ([]string, error) {
		if typed, ok := obj.(T); ok {
			return slices.DeleteFunc(keys(typed), func(key string) bool { return key == "" }), nil
		}
		return nil, nil
	}
}

func lookUp[T metav1.Object](indexer cache.Indexer, name, key string) []T {
	objects, _ := indexer.ByIndex(name, key) // fails only for an index that was never added
	typed := make([]T, 0, len(objects))
	for _, obj := range objects {
		typed = append(typed, obj.(T))
	}
	return typed
}
