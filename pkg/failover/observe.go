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
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// source is where the facts about a VM come from.
type source int

const (
	fromWatch source = iota
	fromFreshRead
)

// observe gathers the facts about a node, which is nil if it was deleted.
func (t *term) observe(ctx context.Context, name string, node *corev1.Node, m *memory, from source) facts {
	f := facts{nodeID: t.caches.nodeID(name), deleted: node == nil, attachments: map[string]attachment{}}
	if node != nil {
		t.readNode(&f, node)
	}
	for _, va := range lookUp[*storagev1.VolumeAttachment](t.caches.attachmentIndex, byNode, name) {
		pv := va.Spec.Source.PersistentVolumeName
		if pv == nil || m.deleted.Has(va.UID) {
			continue
		}
		if id := t.caches.volumeID(*pv); id != "" {
			f.attachments[id] = attachment{name: va.Name, uid: va.UID, deleting: va.DeletionTimestamp != nil}
		}
	}
	if f.fence == nil && !f.markedUnreachable && (len(f.attachments) == 0 || f.nodeID == "") {
		return facts{deleted: f.deleted}
	}
	pods, tolerations := t.caches.podsOn(name)
	f.pods, _ = split(pods, func(p pod) bool { return !m.deleted.Has(p.uid) })

	switch {
	case f.nodeID == "":
		f.detail = "the node has not registered its VM"
	case node != nil && isAnotherMachine(node, f.nodeID), f.fence != nil && f.fence.NodeID != "" && f.fence.NodeID != f.nodeID:
		f.vm = vmReplaced
	case from == fromWatch:
		vm, err := t.vc.VM(ctx, f.nodeID)
		describeVM(&f, vm, err)
	default:
		vm, err := t.vc.CurrentVM(ctx, f.nodeID, f.volumes()...)
		describeVM(&f, vm, err)
	}
	f.now = time.Now()
	if f.back() && f.fence == nil {
		return f
	}

	switch {
	case node == nil:
		f.lease = leaseStopped
	case f.vm == vmMissing || f.outOfService == ours && !f.vm.known():
		f.lease = t.readLease(ctx, node, &m.lease)
	default:
		m.lease = leaseWatch{}
	}
	if f.vm == vmMissing {
		t.proveGone(ctx, &f)
	}
	if f.now.Before(m.retryAt) {
		f.stuck = m.stuck
	}
	f.paused = t.caches.paused()
	if f.vm.known() && len(f.attachments)+len(f.pods) > 0 {
		t.readCluster(ctx, &f, name, tolerations)
	}
	return f
}

func (t *term) readNode(f *facts, node *corev1.Node) {
	ready := readiness(node)
	f.ready, f.notReadySince = ready.Status == corev1.ConditionTrue, ready.LastTransitionTime.Time
	if ready.Status == corev1.ConditionUnknown {
		f.silentSince = ready.LastHeartbeatTime.Time
	}
	f.optedOut = node.Labels[SettingKey] == "false"
	f.fence, _ = readFence(node) // a damaged record is empty, and so gets removed
	f.outOfService = outOfServiceOwner(node, f.fence)
	if f.nodeID == "" {
		f.nodeID = recordedID(node)
	}
	f.markedUnreachable = f.nodeID != "" && node.Annotations[UnreachableAnnotation] == f.nodeID
	f.inUse = sets.New[string]()
	for _, name := range node.Status.VolumesInUse {
		if id, ok := strings.CutPrefix(string(name), string(t.inUseName(""))); ok {
			f.inUse.Insert(strings.ToLower(id))
		}
	}
	f.awaitingKubelet = f.inUse.Has(awaitingKubelet)
}

// inUseName is kubelet's name for a volume in status.volumesInUse.
func (c *Controller) inUseName(volumeID string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + c.options.DriverName + "^" + volumeID)
}

func describeVM(f *facts, vm vsphere.VM, err error) {
	if err != nil {
		f.detail = err.Error()
		switch {
		case errors.Is(err, vsphere.ErrVMNotFound):
			f.vm = vmMissing
		case errors.Is(err, vsphere.ErrAmbiguous):
			f.vm = vmAmbiguous
		}
		return
	}
	state := vm.Connection
	switch vm.State {
	case vsphere.VMRunning:
		f.vm, state = vmRunning, "running"
	case vsphere.VMSuspended:
		f.vm, state = vmSuspended, "suspended"
	case vsphere.VMPoweredOff:
		f.vm, state = vmOff, "powered off"
	default:
		f.vm = vmUnreachable
	}
	f.detail = fmt.Sprintf("VM %s on host %s is %s", vm.Name, vm.Host, state)
	f.bootTime, f.listed = vm.BootTime, sets.New(vm.Volumes...)
}

func (t *term) proveGone(ctx context.Context, f *facts) {
	if len(f.pods)+len(f.attachments) == 0 {
		return
	}
	if f.lease != leaseStopped {
		f.detail = "the node's Lease has not stopped; if the VM exists, check the vCenter account's permissions on it"
		return
	}
	if err := t.vc.ProveGone(ctx, f.nodeID, f.volumes()); err != nil {
		f.detail = err.Error()
		return
	}
	f.vm, f.detail = vmGone, fmt.Sprintf("VM %s no longer exists", f.nodeID)
}

func (t *term) readCluster(ctx context.Context, f *facts, name string, tolerations [][]corev1.Toleration) {
	nodes, _ := t.caches.nodes.List(labels.Everything()) // a lister cannot fail
	ready, notReady := split(nodes, func(n *corev1.Node) bool { return readiness(n).Status == corev1.ConditionTrue })
	t.mu.Lock()
	if len(notReady) > len(ready) {
		t.partitionedAt = f.now
	}
	f.partitionedAt = t.partitionedAt
	t.mu.Unlock()

	f.spare = slices.ContainsFunc(ready, func(n *corev1.Node) bool {
		if n.Name == name || !schedulable(n, tolerations) {
			return false
		}
		// A node stays Ready for most of a minute after its power-off.
		id := t.caches.nodeID(n.Name)
		if id == "" {
			return true
		}
		vm, err := t.vc.VM(ctx, id)
		if err != nil {
			return !errors.Is(err, vsphere.ErrVMNotFound)
		}
		return vm.State == vsphere.VMRunning
	})
}

// schedulable reports that the node's taints admit at least one of the pods with these tolerations.
func schedulable(node *corev1.Node, pods [][]corev1.Toleration) bool {
	if node.Spec.Unschedulable || slices.ContainsFunc(node.Spec.Taints, isFencedTaint) || slices.ContainsFunc(node.Spec.Taints, isOutOfServiceTaint) {
		return false
	}
	return len(pods) == 0 || slices.ContainsFunc(pods, func(tolerations []corev1.Toleration) bool {
		return all(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Effect == corev1.TaintEffectPreferNoSchedule ||
				slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool { return tolerates(t, taint) })
		})
	})
}

func readiness(node *corev1.Node) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c
		}
	}
	return corev1.NodeCondition{LastTransitionTime: node.CreationTimestamp}
}

// isAnotherMachine catches a new VM under an old name, whose CSINode gives the old VM's ID until
// the node plugin has registered.
func isAnotherMachine(node *corev1.Node, nodeID string) bool {
	reported := cluster.FirmwareUUIDs(node)
	return len(reported) > 0 && !slices.Contains(reported, nodeID)
}
