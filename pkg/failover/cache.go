package failover

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
)

const (
	byNode   = "failover-node"
	byNodeID = "failover-node-id"

	// csi-attacher notes here the node ID that it published to. It outlives the CSINode.
	attacherNodeID = "csi.alpha.kubernetes.io/node-id"
)

// caches holds the cluster's objects, trimmed to the fields that failover reads.
type caches struct {
	driver string

	nodes    corelisters.NodeLister
	claims   corelisters.PersistentVolumeClaimLister
	volumes  corelisters.PersistentVolumeLister
	csiNodes storagelisters.CSINodeLister
	drivers  storagelisters.CSIDriverLister

	nodeIndex, csiNodeIndex, podIndex, attachmentIndex cache.Indexer

	informers []cache.SharedIndexInformer
}

func newCaches(factory informers.SharedInformerFactory, driver string) (*caches, error) {
	core, storage := factory.Core().V1(), factory.Storage().V1()
	nodes, csiNodes := core.Nodes().Informer(), storage.CSINodes().Informer()
	pods, attachments := core.Pods().Informer(), storage.VolumeAttachments().Informer()
	claims, volumes := core.PersistentVolumeClaims().Informer(), core.PersistentVolumes().Informer()
	c := &caches{
		driver: driver,
		nodes:  core.Nodes().Lister(), claims: core.PersistentVolumeClaims().Lister(), volumes: core.PersistentVolumes().Lister(),
		csiNodes: storage.CSINodes().Lister(), drivers: storage.CSIDrivers().Lister(),
		nodeIndex: nodes.GetIndexer(), csiNodeIndex: csiNodes.GetIndexer(),
		podIndex: pods.GetIndexer(), attachmentIndex: attachments.GetIndexer(),
		informers: []cache.SharedIndexInformer{nodes, csiNodes, pods, attachments, claims, volumes, storage.CSIDrivers().Informer()},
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
		nodes.SetTransform(transform(trimNode)),
		pods.SetTransform(transform(trimPod)),
		claims.SetTransform(transform(trimClaim)),
		volumes.SetTransform(transform(trimVolume)),
		attachments.SetTransform(transform(trimAttachment)),
		nodes.AddIndexers(cache.Indexers{byNodeID: index(recordedID)}),
		csiNodes.AddIndexers(cache.Indexers{byNodeID: index(c.registeredID)}),
		pods.AddIndexers(cache.Indexers{byNode: index(nodeOfPod)}),
		attachments.AddIndexers(cache.Indexers{
			byNode:   attachmentKey(func(va *storagev1.VolumeAttachment) string { return va.Spec.NodeName }),
			byNodeID: attachmentKey(publishedID),
		}),
	)
}

func (c *caches) synced() bool {
	return all(c.informers, cache.SharedIndexInformer.HasSynced)
}

func (c *caches) registeredID(n *storagev1.CSINode) string {
	for _, d := range n.Spec.Drivers {
		if d.Name == c.driver {
			return strings.ToLower(d.NodeID)
		}
	}
	return ""
}

func publishedID(va *storagev1.VolumeAttachment) string {
	return strings.ToLower(va.Annotations[attacherNodeID])
}

func recordedID(node *corev1.Node) string {
	if r, _ := readFence(node); r != nil && r.NodeID != "" {
		return r.NodeID
	}
	return node.Annotations[UnreachableAnnotation]
}

func nodeOfPod(p *corev1.Pod) string {
	if len(p.Spec.Volumes) == 0 {
		return ""
	}
	return p.Spec.NodeName
}

// nodeID returns the ID that a node registered or, once its CSINode is gone, the one that its volumes went to.
func (c *caches) nodeID(name string) string {
	if n, err := c.csiNodes.Get(name); err == nil && c.registeredID(n) != "" {
		return c.registeredID(n)
	}
	var ids []string
	for _, va := range lookUp[*storagev1.VolumeAttachment](c.attachmentIndex, byNode, name) {
		if id := publishedID(va); id != "" {
			ids = append(ids, id)
		}
	}
	if slices.Sort(ids); len(slices.Compact(ids)) == 1 {
		return ids[0]
	}
	return ""
}

// nodeNames returns every name under which the cluster knows a VM.
func (c *caches) nodeNames(nodeID string) []string {
	nodeID = strings.ToLower(nodeID)
	var names []string
	for _, n := range lookUp[*storagev1.CSINode](c.csiNodeIndex, byNodeID, nodeID) {
		names = append(names, n.Name)
	}
	for _, n := range lookUp[*corev1.Node](c.nodeIndex, byNodeID, nodeID) {
		names = append(names, n.Name)
	}
	for _, va := range lookUp[*storagev1.VolumeAttachment](c.attachmentIndex, byNodeID, nodeID) {
		names = append(names, va.Spec.NodeName)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// volumeID returns "" for another driver's PersistentVolume, or an unknown one.
func (c *caches) volumeID(pvName string) string {
	pv, err := c.volumes.Get(pvName)
	if err != nil || pv.Spec.CSI == nil || pv.Spec.CSI.Driver != c.driver {
		return ""
	}
	return strings.ToLower(pv.Spec.CSI.VolumeHandle) // as pkg/vsphere has it; a static one may have capitals
}

func (c *caches) paused() bool {
	d, err := c.drivers.Get(c.driver)
	return err == nil && d.Annotations[SettingKey] == "paused"
}

func index[T any](key func(T) string) cache.IndexFunc {
	return func(obj any) ([]string, error) {
		if typed, ok := obj.(T); ok {
			if k := key(typed); k != "" {
				return []string{k}, nil
			}
		}
		return nil, nil
	}
}

func lookUp[T any](indexer cache.Indexer, name, key string) []T {
	objects, _ := indexer.ByIndex(name, key) // fails only for an index that was never added
	typed := make([]T, 0, len(objects))
	for _, obj := range objects {
		typed = append(typed, obj.(T))
	}
	return typed
}

func transform[T any](trim func(T) T) cache.TransformFunc {
	return func(obj any) (any, error) {
		if typed, ok := obj.(T); ok {
			return trim(typed), nil
		}
		return obj, nil
	}
}

func trimMeta(m metav1.ObjectMeta, annotation string) metav1.ObjectMeta {
	kept := metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion, CreationTimestamp: m.CreationTimestamp,
		DeletionTimestamp: m.DeletionTimestamp, DeletionGracePeriodSeconds: m.DeletionGracePeriodSeconds,
	}
	if value, ok := m.Annotations[annotation]; ok {
		kept.Annotations = map[string]string{annotation: value}
	}
	return kept
}

func trimNode(n *corev1.Node) *corev1.Node {
	n.ManagedFields, n.Status.Images = nil, nil
	return n
}

func trimPod(p *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{ObjectMeta: trimMeta(p.ObjectMeta, SettingKey)}
	if !slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return claimName(p, v) != "" }) {
		return kept
	}
	if owner := metav1.GetControllerOf(p); owner != nil {
		kept.OwnerReferences = []metav1.OwnerReference{*owner}
	}
	kept.Spec.NodeName, kept.Spec.Tolerations, kept.Status.Phase = p.Spec.NodeName, p.Spec.Tolerations, p.Status.Phase
	for _, v := range p.Spec.Volumes {
		if v.Ephemeral != nil {
			v.Ephemeral = &corev1.EphemeralVolumeSource{}
		}
		if !nodeLocal(v) {
			kept.Spec.Volumes = append(kept.Spec.Volumes, v)
		}
	}
	return kept
}

func trimClaim(c *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: trimMeta(c.ObjectMeta, ""), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: c.Spec.VolumeName}}
}

func trimVolume(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	kept := &corev1.PersistentVolume{ObjectMeta: trimMeta(pv.ObjectMeta, "")}
	if csi := pv.Spec.CSI; csi != nil {
		kept.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: csi.Driver, VolumeHandle: csi.VolumeHandle}
	}
	return kept
}

func trimAttachment(va *storagev1.VolumeAttachment) *storagev1.VolumeAttachment {
	va.ObjectMeta = trimMeta(va.ObjectMeta, attacherNodeID)
	va.Spec.Source.InlineVolumeSpec = nil
	va.Status = storagev1.VolumeAttachmentStatus{Attached: va.Status.Attached}
	return va
}
