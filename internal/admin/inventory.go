package admin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const (
	parallelReads = 16
	// readTimeout keeps one VM with a stuck task from holding up the report on all others.
	readTimeout      = time.Minute
	progressInterval = 2 * time.Second
)

// nodeFacts is a Node with its VM, or with the reason why that is not known.
type nodeFacts struct {
	corev1.Node
	vm  vsphere.VMSetup
	err error
}

// diskFacts is a disk, or the reason why it is not known.
type diskFacts struct {
	vsphere.DiskReport
	err error
}

// readAll reads several things at a time, and says how far it is while that takes long.
func readAll[Key, Value any](ctx context.Context, in *Installation, noun string, keys []Key, read func(context.Context, Key) Value) []Value {
	if len(keys) > 0 {
		in.say("Reading %s", count(len(keys), noun))
	}
	values := make([]Value, len(keys))
	var mu sync.Mutex
	done, reported := 0, time.Now()
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i, key := range keys {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			values[i] = read(ctx, key)
			mu.Lock()
			defer mu.Unlock()
			if done++; time.Since(reported) > progressInterval {
				reported = time.Now()
				in.say("  %d of %d", done, len(keys))
			}
			return nil
		})
	}
	_ = group.Wait() // each value carries its own error
	return values
}

// readNodes also puts the VMs under the client's watch, by which it finds the disks that have no vDiskId.
func (in *Installation) readNodes(ctx context.Context, vc *vsphere.Client, o objects) []nodeFacts {
	return readAll(ctx, in, "node", slices.DeleteFunc(slices.Clone(o.nodes), isWindows), func(ctx context.Context, node corev1.Node) nodeFacts {
		return readNode(ctx, vc, o, node)
	})
}

func readNode(ctx context.Context, vc *vsphere.Client, o objects, node corev1.Node) nodeFacts {
	ids := cluster.VMUUIDs(&node)
	// Old releases of the official driver registered the node's name.
	if entry := o.registration(node.Name); entry != nil && entry.NodeID != node.Name {
		ids = []string{strings.ToLower(entry.NodeID)}
	}
	facts := nodeFacts{Node: node, err: vsphere.ErrVMNotFound}
	for i, id := range ids {
		vm, err := vc.InspectVM(ctx, id)
		if !errors.Is(err, vsphere.ErrVMNotFound) {
			return nodeFacts{node, vm, err}
		}
		if i == 0 {
			facts.err = err
		}
	}
	return facts
}

func (in *Installation) readDisks(ctx context.Context, vc *vsphere.Client, ids []string) map[string]diskFacts {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	disks := map[string]diskFacts{}
	for i, d := range readAll(ctx, in, "disk", ids, func(ctx context.Context, id string) diskFacts {
		report, err := vc.InspectDisk(ctx, id)
		return diskFacts{report, err}
	}) {
		disks[ids[i]] = d
	}
	return disks
}

// nodeNames maps the UUIDs of the nodes' VMs to the nodes' names.
func nodeNames(nodes []nodeFacts) map[string]string {
	names := map[string]string{}
	for _, node := range nodes {
		if node.err == nil {
			names[node.vm.NodeID] = node.Name
		}
	}
	return names
}

func (d diskFacts) isOn(nodeID string) bool {
	return slices.ContainsFunc(d.Holders, func(h vsphere.Holder) bool { return h.NodeID == nodeID })
}
