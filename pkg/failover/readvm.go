package failover

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover/internal/decision"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// source is where a reading comes from.
type source int

const (
	fromWatch source = iota
	fromFreshRead
)

// readVM can take minutes, since a fresh read waits for the VM's running tasks. node is nil if it was deleted.
func (t *term) readVM(ctx context.Context, node *corev1.Node, f decision.Facts, from source) (r decision.Reading) {
	recordedForAnother := f.Fence != nil && f.Fence.NodeID != "" && f.Fence.NodeID != f.NodeID
	switch {
	case f.NodeID == "":
		r.Detail = "the node has not registered its VM"
	case recordedForAnother, node != nil && isAnotherMachine(node, f.NodeID):
		r.State = decision.VMReplaced
	case from == fromWatch:
		r = describeVM(t.vc.VM(ctx, f.NodeID))
	default:
		r = describeVM(t.vc.CurrentVM(ctx, f.NodeID, f.Volumes()...))
	}
	awaitsTaint := f.Fence.HasVolumes() && f.OutOfService == decision.Nobody && !f.Ready
	if r.State == decision.VMMissing && (len(f.Pods)+len(f.Attachments) > 0 || awaitsTaint) {
		r.State, r.Detail = t.proveGone(ctx, node, f)
	}
	r.At, r.Asked = time.Now(), f
	return doubtUnresolved(r, f)
}

func (t *term) proveGone(ctx context.Context, node *corev1.Node, f decision.Facts) (_ decision.VMState, detail string) {
	if node != nil && !t.heartbeats.stopped(ctx, node.Name) {
		return decision.VMMissing, "the node's Lease has not stopped; if the VM exists, check the vCenter account's permissions on it"
	}
	if err := t.vc.ProveGone(ctx, f.NodeID, f.Volumes()); err != nil {
		return decision.VMMissing, err.Error()
	}
	return decision.VMGone, fmt.Sprintf("VM %s no longer exists", f.NodeID)
}

func describeVM(vm vsphere.VM, err error) decision.Reading {
	switch {
	case errors.Is(err, vsphere.ErrVMNotFound):
		return decision.Reading{State: decision.VMMissing, Detail: err.Error()}
	case errors.Is(err, vsphere.ErrAmbiguous):
		return decision.Reading{State: decision.VMAmbiguous, Detail: err.Error()}
	case err != nil:
		return decision.Reading{State: decision.VMUnknown, Detail: err.Error()}
	}
	state, word := decision.VMUnreachable, vm.Connection
	switch vm.State {
	case vsphere.VMRunning:
		state, word = decision.VMRunning, "running"
	case vsphere.VMSuspended:
		state, word = decision.VMSuspended, "suspended"
	case vsphere.VMPoweredOff:
		state, word = decision.VMOff, "powered off"
	}
	// vCenter has yet to notice. Taking a disk now would fail, or break the restart.
	if state == decision.VMRunning && vm.HostDown {
		state, word = decision.VMUnreachable, "lost, since vSphere HA has declared that host dead"
	}
	return decision.Reading{
		Host: vm.Host, LostHosts: sets.New(vm.LostHosts...),
		State: state, Detail: fmt.Sprintf("VM %s on host %s is %s", vm.Name, vm.Host, word),
		BootTime: vm.BootTime, Listed: sets.New(vm.Volumes...), Snapshots: vm.HasSnapshots, WasSuspended: vm.WasSuspended, HAProtected: vm.HAProtected,
	}
}
