package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"
)

// NodeGetter is the part of a Kubernetes client that TopologyFromLabels needs.
type NodeGetter interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Node, error)
}

// TopologyFromLabels returns an Options.Topology that waits until the Node has all the labels.
// Kubelet records a node's topology once, at registration, and the controller may not have set the labels by then.
func TopologyFromLabels(nodes NodeGetter, nodeName string, keys []string) (func(context.Context) (map[string]string, error), error) {
	for _, key := range keys {
		if problems := validation.IsQualifiedName(key); len(problems) > 0 {
			return nil, fmt.Errorf("%q is not a label key: %s", key, strings.Join(problems, "; "))
		}
	}
	return func(ctx context.Context) (map[string]string, error) {
		for attempt := 0; ; attempt++ {
			segments, err := readLabels(ctx, nodes, nodeName, keys)
			if err == nil {
				return segments, nil
			}
			if attempt == 0 {
				klog.InfoS("Waiting for the node's topology", "cause", err)
			}
			select {
			case <-ctx.Done():
				return nil, err
			case <-time.After(min(time.Duration(attempt+1)*100*time.Millisecond, 5*time.Second)):
			}
		}
	}, nil
}

func readLabels(ctx context.Context, nodes NodeGetter, nodeName string, keys []string) (map[string]string, error) {
	node, err := nodes.Get(ctx, nodeName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading Node %s: %w", nodeName, err)
	}
	segments := map[string]string{}
	for _, key := range keys {
		if segments[key] = node.Labels[key]; segments[key] == "" {
			return nil, fmt.Errorf("node %s has no label %s; set it, or tag its host, cluster or datacenter in vSphere", nodeName, key)
		}
	}
	return segments, nil
}
