package inventory

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

func (w *Watch) applyVM(update types.ObjectUpdate) *VM {
	old := w.vms[update.Obj]
	if update.Kind == types.ObjectUpdateKindLeave {
		delete(w.vms, update.Obj)
		return old
	}
	m := &VM{Ref: update.Obj}
	if old != nil && update.Kind == types.ObjectUpdateKindModify {
		*m = *old
	}
	for _, change := range update.ChangeSet {
		m.Set(change.Name, change.Val)
	}
	if len(update.MissingSet) > 0 {
		// vCenter need not say when the properties are back, so the next use looks the node up afresh.
		m.Unreadable = true
	}
	w.vms[update.Obj] = m
	return m
}

// Cached returns a watched VM's latest state, or nil.
func (w *Watch) Cached(vm session.Ref) *VM {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.vms[vm]
}

// AwaitNewVersion returns the VM once the watch shows another changeVersion than m's, or nil if it does
// not in time.
func (w *Watch) AwaitNewVersion(ctx context.Context, m *VM, limit time.Duration) (changed *VM) {
	_ = w.until(ctx, limit, func() bool {
		if now := w.vms[m.Ref]; now != nil && now.Version != m.Version {
			changed = now
		}
		return changed != nil
	})
	return changed
}

// VMsListing returns the watched VMs that list a disk.
func (w *Watch) VMsListing(volumeID, path string) []session.Ref {
	w.mu.Lock()
	defer w.mu.Unlock()
	var vms []session.Ref
	for _, m := range w.vms {
		if _, listed := m.Find(volumeID, path); listed {
			vms = append(vms, m.Ref)
		}
	}
	return vms
}

// Read fetches a VM's state from vCenter rather than from the cache.
func (w *Watch) Read(ctx context.Context, vm session.Ref) (*VM, error) {
	objects, err := w.Retrieve(ctx, session.PropertiesOf([]session.Ref{vm}, VMProperties...))
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("vCenter returned nothing for VM %s", vm.Value)
	}
	if err := session.MissingError(objects[0].MissingSet); err != nil {
		return nil, err
	}
	m := &VM{Ref: vm}
	for _, property := range objects[0].PropSet {
		m.Set(property.Name, property.Val)
	}
	return m, nil
}

// ReadSettled waits for the VM's running tasks that matter, whoever started them, and then reads it. The
// tasks are read first, by a call of their own: a single call could show a task as ended beside the
// devices from before it. A VM that turns unreachable is not waited for, since its tasks may never end.
func (w *Watch) ReadSettled(ctx context.Context, vm session.Ref, matters func(types.TaskInfo) bool) (*VM, error) {
	return w.readSettled(ctx, vm, matters, func(m *VM) bool { return m.State() == model.VMUnreachable })
}

func (w *Watch) readSettled(ctx context.Context, vm session.Ref, matters func(types.TaskInfo) bool, lost func(*VM) bool) (*VM, error) {
	tasks, err := w.RecentTasks(ctx, vm)
	if err != nil {
		return nil, err
	}
	for _, task := range tasks {
		if session.IsFinished(task.State) || !matters(task) {
			continue
		}
		if m, err := w.outwait(ctx, task, vm, lost); m != nil || err != nil {
			return m, err
		}
	}
	return w.Read(ctx, vm)
}

// outwait returns nothing once a VM's task has ended, or else the VM once a fresh read shows it lost.
func (w *Watch) outwait(ctx context.Context, task types.TaskInfo, vm session.Ref, lost func(*VM) bool) (*VM, error) {
	for {
		waiting, stop := worker.CancelWhen(ctx, func(context.Context) bool {
			m := w.Cached(vm)
			return m != nil && lost(m)
		})
		_, err := w.WaitTask(waiting, task.Task)
		switch seenLost := stop(); {
		case err == nil, errors.Is(err, ErrTaskVanished):
			return nil, nil
		case !seenLost:
			return nil, fmt.Errorf("waiting for its task %s (%s): %w", task.Task.Value, task.DescriptionId, err)
		}
		if m, err := w.Read(ctx, vm); err != nil || lost(m) {
			return m, err
		}
	}
}
