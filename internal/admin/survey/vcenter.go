package survey

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/text"
	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/internal/fleet"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const (
	parallelReads = 16
	// readTimeout keeps one VM with a stuck task from holding up the report on all others.
	readTimeout      = time.Minute
	progressInterval = 2 * time.Second
)

// Node is a Node with its VM, or with the reason why that is not known.
type Node struct {
	corev1.Node
	VM vsphere.VMSetup
	// VCenter is the host of the one that has the VM.
	VCenter string
	Err     error
}

// Disk is a disk, or the reason why it is not known.
type Disk struct {
	vsphere.DiskReport
	Err error
	// VCenters are the hosts of those that show the disk. Unheard are those that could not say, whose VMs may hold it too.
	VCenters, Unheard []string
}

// readAll reads several things at a time, and says how far it is while that takes long.
func readAll[Key, Value any](ctx context.Context, in *admin.Installation, noun string, keys []Key, read func(context.Context, Key) Value) []Value {
	if len(keys) > 0 {
		in.Say("Reading %s", text.Count(len(keys), noun))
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
				in.Say("  %d of %d", done, len(keys))
			}
			return nil
		})
	}
	_ = group.Wait() // each value carries its own error
	return values
}

// ReadNodes reads the VM of each Linux Node. Call it before ReadDisks: the client watches these VMs from then on,
// and only on a watched VM does it see a disk whose device has no vDiskId.
func ReadNodes(ctx context.Context, in *admin.Installation, all admin.VCenters, o Objects) []Node {
	return readAll(ctx, in, "node", slices.DeleteFunc(slices.Clone(o.Nodes), IsWindows), func(ctx context.Context, node corev1.Node) Node {
		return ReadNode(ctx, all, o, node)
	})
}

// ReadNode finds a Node's VM by the ID in its CSINode, or else by the UUIDs that the Node reports.
func ReadNode(ctx context.Context, all admin.VCenters, o Objects, node corev1.Node) Node {
	ids := cluster.VMUUIDs(&node)
	// Old releases of the official driver registered the node's name as its ID, which finds no VM.
	if entry := o.Registration(node.Name); entry != nil && entry.NodeID != node.Name {
		ids = []string{strings.ToLower(entry.NodeID)}
	}
	facts := Node{Node: node, Err: vsphere.ErrVMNotFound}
	for i, id := range ids {
		vm, host, err := FindVM(ctx, all, id)
		// While one vCenter is down, another may still have the VM under the next UUID.
		if !errors.Is(err, vsphere.ErrVMNotFound) && !errors.Is(err, admin.ErrDown) {
			return Node{node, vm, host, err}
		}
		if i == 0 || errors.Is(err, admin.ErrDown) {
			facts.Err = err
		}
	}
	return facts
}

// ReadDisks reads the disks of the driver's PersistentVolumes and any others that are given, each once, and returns them by ID.
func ReadDisks(ctx context.Context, in *admin.Installation, all admin.VCenters, o Objects, others ...string) map[string]Disk {
	ids, madeIn := slices.Compact(slices.Sorted(slices.Values(append(o.VolumeIDs(), others...)))), map[string]string{}
	for _, pv := range o.Volumes() {
		if pv.Spec.CSI != nil {
			madeIn[VolumeID(pv)] = fleet.HostOfHome(pv.Spec.CSI.VolumeAttributes[handle.HomeKey])
		}
	}
	disks := map[string]Disk{}
	for i, d := range readAll(ctx, in, "disk", ids, func(ctx context.Context, id string) Disk {
		return findDisk(ctx, all, id, madeIn[id])
	}) {
		disks[ids[i]] = d
	}
	return disks
}

// Listing is what the vCenters' datastores hold of this cluster.
type Listing struct {
	IDs []string
	// Unsearched are the inaccessible datastores.
	Unsearched []string
	// Failed are the vCenters that gave no list.
	Failed admin.Answers[Listing]
}

// ListDisks lists the disks that are recorded under the cluster-id, in every vCenter.
func ListDisks(ctx context.Context, all admin.VCenters) (whole Listing) {
	for _, a := range admin.Ask(all, func(v admin.VCenter) (own Listing, err error) {
		own.IDs, own.Unsearched, err = v.OwnedDisks(ctx)
		return own, err
	}) {
		if a.Err != nil {
			whole.Failed = append(whole.Failed, a)
		}
		whole.IDs = append(whole.IDs, a.Value.IDs...)
		for _, name := range a.Value.Unsearched {
			whole.Unsearched = append(whole.Unsearched, all.Qualify(name, a.From.Host))
		}
	}
	return whole
}

// NodeNames maps the UUIDs of the nodes' VMs to the nodes' names.
func NodeNames(nodes []Node) map[string]string {
	names := map[string]string{}
	for _, node := range nodes {
		if node.Err == nil {
			names[node.VM.NodeID] = node.Name
		}
	}
	return names
}

// IsOn reports whether the disk is attached to the node's VM.
func (d Disk) IsOn(nodeID string) bool {
	return slices.ContainsFunc(d.Holders, func(h vsphere.Holder) bool { return h.NodeID == nodeID })
}

// IsForeignTo reports whether the disk is recorded under a cluster-id other than this one.
func (d Disk) IsForeignTo(clusterID string) bool { return d.Cluster != "" && d.Cluster != clusterID }
