package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// CheckLabelKeys returns nil if each key can be the key of a label.
func CheckLabelKeys(keys []string) error {
	for _, key := range keys {
		if problems := validation.IsQualifiedName(key); len(problems) > 0 {
			return fmt.Errorf("%q is not a label key: %s", key, strings.Join(problems, "; "))
		}
	}
	return nil
}

// Zones returns a function that gives the values of these labels, by node ID, for each node that
// has them all. The caller starts the factory afterwards.
func Zones(factory informers.SharedInformerFactory, driverName string, keys []string) func() map[string]map[string]string {
	csiNodes, nodes := factory.Storage().V1().CSINodes().Lister(), factory.Core().V1().Nodes().Lister()
	return func() map[string]map[string]string {
		zones := map[string]map[string]string{}
		all, _ := csiNodes.List(labels.Everything())
		for _, csiNode := range all {
			id := RegisteredID(csiNode, driverName)
			node, err := nodes.Get(csiNode.Name)
			if id == "" || err != nil || slices.ContainsFunc(keys, func(key string) bool { return node.Labels[key] == "" }) {
				continue
			}
			segments := map[string]string{}
			for _, key := range keys {
				segments[key] = node.Labels[key]
			}
			zones[id] = segments
		}
		return zones
	}
}

// AllowedTopologies returns a function that reads that field of a claim's StorageClass. It asks the API server,
// since a cache may not have a claim that is a moment old.
func AllowedTopologies(kube kubernetes.Interface) func(ctx context.Context, namespace, claim string) ([]corev1.TopologySelectorTerm, error) {
	return func(ctx context.Context, namespace, name string) ([]corev1.TopologySelectorTerm, error) {
		claim, err := kube.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		className := cmp.Or(claim.Annotations[corev1.BetaStorageClassAnnotation], ptr.Deref(claim.Spec.StorageClassName, ""))
		if className == "" {
			return nil, nil
		}
		class, err := kube.StorageV1().StorageClasses().Get(ctx, className, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return class.AllowedTopologies, nil
	}
}
