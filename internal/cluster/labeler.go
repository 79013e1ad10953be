package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/internal/fleet"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const (
	minLabelDelay = 500 * time.Millisecond
	maxLabelDelay = time.Minute
)

// Labeler gives Nodes the zone labels that they lack, from vSphere tags. It never changes a label:
// kubelet refuses to register a plugin whose zone has changed, and volumes are bound to the old one.
// Every replica runs one, since they write the same values.
type Labeler struct {
	kube  kubernetes.Interface
	nodes corelisters.NodeLister
	added chan struct{}
}

// NewLabeler returns a Labeler. The caller starts the factory afterwards.
func NewLabeler(kube kubernetes.Interface, factory informers.SharedInformerFactory) (*Labeler, error) {
	nodes := factory.Core().V1().Nodes()
	l := &Labeler{kube: kube, nodes: nodes.Lister(), added: make(chan struct{}, 1)}
	_, err := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) {
		select {
		case l.added <- struct{}{}:
		default:
		}
	}})
	return l, err
}

// Run labels Nodes until ctx ends. While every Node has its labels, it asks vCenter nothing.
func (l *Labeler) Run(ctx context.Context, vc *fleet.Fleet) {
	for delay := minLabelDelay; ctx.Err() == nil; delay = min(2*delay, maxLabelDelay) {
		wait := maxLabelDelay // for a label that is removed, or a category that is added
		if err := l.labelAll(ctx, vc); err != nil && ctx.Err() == nil {
			wait = delay
			klog.ErrorS(err, "Cannot give every Node its zone labels", "retryIn", wait)
		}
		select {
		case <-l.added:
			delay = minLabelDelay
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

func (l *Labeler) labelAll(ctx context.Context, vc *fleet.Fleet) error {
	cfg := vc.Config()
	nodes, _ := l.nodes.List(labels.Everything())
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return len(lacking(node, cfg)) == 0 })
	var failures []error
	byVCenter := map[*vsphere.Client][]*corev1.Node{}
	for _, node := range nodes {
		if client, err := vc.ClientOf(ctx, VMUUIDs(node)...); err != nil {
			failures = append(failures, fmt.Errorf("node %s: %w", node.Name, err))
		} else {
			byVCenter[client] = append(byVCenter[client], node)
		}
	}
	results := make(chan error)
	for client, own := range byVCenter {
		go func() { results <- l.labelIn(ctx, client, own, cfg) }()
	}
	for range byVCenter {
		failures = append(failures, <-results)
	}
	return errors.Join(failures...)
}

// labelIn labels the nodes of one vCenter.
func (l *Labeler) labelIn(ctx context.Context, vc *vsphere.Client, nodes []*corev1.Node, cfg *config.Config) error {
	var failures []error
	err := vc.ReadTags(ctx, func(ctx context.Context, tags *vsphere.Tags) {
		for _, node := range nodes {
			if err := l.label(ctx, tags, node, cfg); err != nil {
				failures = append(failures, fmt.Errorf("node %s: %w", node.Name, err))
			}
		}
	})
	return errors.Join(append(failures, err)...)
}

// TagLabels returns the keys of the labels that a configuration takes from tags.
func TagLabels(cfg *config.Config) (keys []string) {
	for _, category := range cfg.TopologyCategories {
		keys = append(keys, cfg.LabelOf(category))
	}
	return keys
}

// lacking returns the labels that a Node has yet to get, by category.
func lacking(node *corev1.Node, cfg *config.Config) map[string]string {
	keys := map[string]string{}
	for _, category := range cfg.TopologyCategories {
		if key := cfg.LabelOf(category); node.Labels[key] == "" {
			keys[category] = key
		}
	}
	return keys
}

func (l *Labeler) label(ctx context.Context, tags *vsphere.Tags, node *corev1.Node, cfg *config.Config) error {
	found, err := tags.Around(ctx, VMUUIDs(node))
	if err != nil {
		return err
	}
	values, err := zoneLabels(found, lacking(node, cfg))
	if err != nil {
		return err
	}
	// The version keeps the patch off a label that was set meanwhile, and off a new Node of that name.
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: node.ResourceVersion, Labels: values}})
	if err != nil {
		return err
	}
	if _, err := l.kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	klog.InfoS("Labelled a Node from vSphere tags", "node", node.Name, "labels", values)
	return nil
}

func zoneLabels(tags map[string][]string, keys map[string]string) (map[string]string, error) {
	values := map[string]string{}
	for _, category := range slices.Sorted(maps.Keys(keys)) {
		names := tags[category]
		switch {
		case len(names) == 0:
			return nil, fmt.Errorf("no tag of category %q is on its VM's host, cluster, folder or datacenter; attach one", category)
		case len(names) > 1:
			return nil, fmt.Errorf("one object above its VM has the tags %q of category %q; keep one", names, category)
		}
		if problems := validation.IsValidLabelValue(names[0]); len(problems) > 0 {
			return nil, fmt.Errorf("the tag %q of category %q cannot be a label, so rename it: %s", names[0], category, strings.Join(problems, "; "))
		}
		values[keys[category]] = names[0]
	}
	return values, nil
}
