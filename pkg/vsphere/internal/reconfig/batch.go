package reconfig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

const (
	// MaxRounds bounds the tasks tried for one set of requests, against a VM that keeps changing.
	MaxRounds = 8
	// confirmPatience is how long the watch may take to show a finished task's devices.
	confirmPatience = time.Second
	// requestLifetime is how long after we gave up on it a request could still reach vCenter.
	requestLifetime = 2 * time.Minute
)

// batch takes one set of requests for a VM to their answers.
//
// It goes in rounds: read the VM, answer what needs no task, send one task for the rest. Success is
// thus only ever concluded from the VM's devices.
type batch struct {
	*Queues
	vm session.Ref
	// single says that its one request may go by a call that carries no changeVersion.
	single bool

	// seen is the VM's state after the last task, if the watch has delivered it.
	seen *inventory.VM
	// started is false until a round has sent or tried something.
	started bool
	// waitFor selects the running tasks that the next read waits out.
	waitFor func(types.TaskInfo) bool
	// lostVersion is the changeVersion of a reconfigure that got no reply, at lostAt. Until the VM has
	// another version that reconfigure may still apply, so the batch answers nobody.
	lostAt      time.Time
	lostVersion string
}

func (b *batch) run(ctx context.Context, requests []*Request) {
	b.waitFor = inventory.MayChangeDisks
	// A panic in the first step must not skip the second.
	for _, step := range []func(){func() { b.resolve(ctx, requests) }, func() { b.outliveLostRequest(ctx) }} {
		if err := worker.Recover(func() error { step(); return nil }); err != nil {
			Fail(requests, err)
			b.tasks.NoteForeignChange() // its task may still run, so the next attach must look for it
		}
	}
}

// Fail gives each request the error.
func Fail(requests []*Request, err error) {
	for _, r := range requests {
		r.Err = err
	}
}

// resolve sets the result of each request.
func (b *batch) resolve(ctx context.Context, requests []*Request) {
	var failure error // of the last task
	var failed []*Request
	for round := 0; ; round++ {
		w, m, verdicts, err := b.observe(ctx, requests)
		if err != nil {
			Fail(requests, session.Unavailable("reading VM "+b.vm.Value, err))
			return
		}
		requests, verdicts = answerSettled(m, requests, verdicts)
		if len(requests) == 0 {
			return
		}
		if round == MaxRounds {
			Fail(requests, model.Errorf(model.ErrBusy, "VM %s did not take the change in %d tries (last: %v)", m.Name, MaxRounds, failure))
			return
		}
		// A failed task may have applied some of its changes, and those have just been answered. The others are
		// retried in halves, until the disk that caused the failure fails alone.
		failed = slices.DeleteFunc(failed, func(r *Request) bool { return !slices.Contains(requests, r) })
		if len(failed) > 0 && !isTransient(failure) {
			b.split(ctx, m, requests, failed, failure)
			return
		}

		var refused []*Request
		refused, failed, failure = b.sendNext(ctx, w, m, requests, verdicts)
		requests = slices.DeleteFunc(requests, func(r *Request) bool { return slices.Contains(refused, r) })
		if len(requests) == 0 {
			return
		}
	}
}

// split resolves the requests of a failed task in two halves. One that has failed alone gets the task's
// error.
func (b *batch) split(ctx context.Context, m *inventory.VM, requests, failed []*Request, failure error) {
	rest := slices.DeleteFunc(slices.Clone(requests), func(r *Request) bool { return slices.Contains(failed, r) })
	if len(failed) == 1 {
		doing := map[Op]string{Attach: "attaching volume %s to", Remove: "removing volume %s from", Grow: "growing volume %s on"}[failed[0].Op]
		failed[0].Err = fmt.Errorf(doing+" VM %s: %w", failed[0].VolumeID, m.Name, failure)
	} else {
		half := len(failed) / 2
		b.resolve(ctx, slices.Clone(failed[:half]))
		rest = append(rest, failed[half:]...)
	}
	if len(rest) > 0 {
		b.resolve(ctx, rest)
	}
}

// isTransient reports whether a task failed for a reason other than its disks, such as a busy VM or a
// lost reply.
func isTransient(err error) bool {
	var refusal *session.FaultError
	return !errors.As(err, &refusal) || errors.Is(err, model.ErrBusy)
}

// observe reads the VM and plans the requests against it.
//
// A task may be planned on the watch's cache, since vCenter rejects it if the changeVersion is stale. An
// answer may not: it needs the state that followed our own task, or a fresh read after other tasks have
// ended.
func (b *batch) observe(ctx context.Context, requests []*Request) (*inventory.Watch, *inventory.VM, []verdict, error) {
	w, err := b.conn.Connected(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	changes := make([]Change, len(requests))
	for i, r := range requests {
		changes[i] = r.Change
	}
	planOn := func(m *inventory.VM) []verdict { return plan(m, w.NameOf(m.Host), changes) }

	first, seen := !b.started, b.seen
	b.started, b.seen = true, nil
	if seen != nil {
		if verdicts := planOn(seen); !slices.ContainsFunc(verdicts, func(v verdict) bool { return v.err != nil }) {
			return w, seen, verdicts, nil
		}
	}
	needsFresh := b.single || slices.ContainsFunc(changes, func(c Change) bool { return c.OnlyIfOff })
	// The other replica may be fencing a VM that is off. A task for the same disks would only queue behind its task.
	if m := w.Cached(b.vm); first && m != nil && m.State() != model.VMPoweredOff && !needsFresh {
		if verdicts := planOn(m); !slices.ContainsFunc(verdicts, func(v verdict) bool { return v.action == answer }) {
			return w, m, verdicts, nil
		}
	}
	m, err := w.ReadSettled(ctx, b.vm, b.waitFor)
	if err != nil {
		return nil, nil, nil, err
	}
	if m.Version != b.lostVersion && m.State() != model.VMUnreachable {
		b.lostVersion = ""
	}
	return w, m, planOn(m), nil
}

// answerSettled answers the requests that need no task, and returns the others.
func answerSettled(m *inventory.VM, requests []*Request, verdicts []verdict) (open []*Request, openVerdicts []verdict) {
	for i, r := range requests {
		if v := verdicts[i]; v.action == answer {
			r.VM, r.Device, r.Err = m, v.device, v.err
		} else {
			open, openVerdicts = append(open, r), append(openVerdicts, v)
		}
	}
	return open, openVerdicts
}

// sendNext sends one task. It returns the requests that it has refused, and, if the task failed,
// those that were in it.
func (b *batch) sendNext(ctx context.Context, w *inventory.Watch, m *inventory.VM, requests []*Request, verdicts []verdict) (refused, failed []*Request, failure error) {
	b.checkLast(ctx, w, m, requests, verdicts)
	var sending, needSlot []*Request
	var specs []types.BaseVirtualDeviceConfigSpec
	var at inventory.Slot
	for i, r := range requests {
		switch v := verdicts[i]; {
		case r.Err != nil:
			refused = append(refused, r)
		case v.action == send:
			sending, specs, at = append(sending, r), append(specs, DeviceChange(r.Change, v.device, i)), v.device.Slot
		case v.action == needController:
			needSlot = append(needSlot, r)
		}
	}

	// A controller gets a task of its own: hot-adding one together with disks has crashed VMs.
	// It goes first, so that all disks share the next task, unless a removal is waiting.
	if len(needSlot) > 0 && !slices.ContainsFunc(sending, func(r *Request) bool { return r.Op != Attach }) {
		failure = b.reconfigure(ctx, w, m, controllerChanges(m.Hardware, len(needSlot)))
		if failure != nil && !isTransient(failure) {
			Fail(needSlot, fmt.Errorf("adding a paravirtual SCSI controller to VM %s: %w", m.Name, failure))
			return append(refused, needSlot...), nil, nil
		}
		return refused, nil, failure
	}
	if len(sending) == 0 {
		return refused, nil, nil
	}

	b.metrics.BatchSize.Observe(float64(len(sending)))
	for _, r := range sending {
		r.Changed = true
	}
	if r := sending[0]; b.goesByID(r) {
		failure = b.sendSingle(ctx, w, m, r, at)
	} else if failure = b.reconfigure(ctx, w, m, specs); dropDeniedPolicies(sending, failure) {
		return refused, nil, failure
	}
	if failure != nil {
		klog.InfoS("A VM task failed", "vm", m.Name, "disks", len(sending), "cause", failure)
		return refused, sending, failure
	}
	for _, r := range sending {
		r.Applied = true
	}
	return refused, nil, nil
}

func (b *batch) reconfigure(ctx context.Context, w *inventory.Watch, m *inventory.VM, specs []types.BaseVirtualDeviceConfigSpec) error {
	return b.runVMTask(ctx, w, m, "ReconfigVM", func() (session.Ref, error) {
		res, err := methods.ReconfigVM_Task(ctx, w.Vim, &types.ReconfigVM_Task{
			This: m.Ref, Spec: types.VirtualMachineConfigSpec{ChangeVersion: m.Version, DeviceChange: specs},
		})
		if err != nil {
			return session.Ref{}, err
		}
		return res.Returnval, nil
	})
}

func (b *batch) runVMTask(ctx context.Context, w *inventory.Watch, m *inventory.VM, name string, start func() (session.Ref, error)) error {
	before := w.Cached(m.Ref)
	_, err := b.tasks.Run(ctx, name, start)
	if errors.Is(err, session.ErrUnknownOutcome) {
		b.lostAt, b.lostVersion = time.Now(), m.Version
		_ = worker.Sleep(ctx, 200*time.Millisecond) // an outage would otherwise use up the rounds at once
		return err
	}
	switch {
	case errors.Is(err, model.ErrBusy):
		b.waitFor = inventory.AnyTask
	case err == nil && before != nil && before.Version == m.Version:
		// The watch was up to date, so the next version that it shows is the task's, or a later one.
		if b.seen = w.AwaitNewVersion(ctx, m, confirmPatience); b.seen != nil {
			b.lostVersion = ""
		}
	}
	return err
}

// outliveLostRequest returns once a reconfigure that got no reply can no longer apply. It sends an empty
// reconfigure, so that the VM's changeVersion moves on and vCenter would reject the lost one. If the
// version does not move, it waits for requestLifetime.
func (b *batch) outliveLostRequest(ctx context.Context) {
	for nudged := false; b.lostVersion != "" && time.Since(b.lostAt) < requestLifetime; {
		b.seen = nil
		w, m, _, err := b.observe(ctx, nil)
		if b.lostVersion == "" || session.HasFault(err, &types.ManagedObjectNotFound{}) {
			return
		}
		if err == nil && !nudged && m.State() != model.VMUnreachable {
			lostAt := b.lostAt
			err = b.reconfigure(ctx, w, m, nil)
			b.lostAt, nudged = lostAt, err == nil || !isTransient(err) // if the empty one is lost too, it can do no harm
			if nudged {
				continue
			}
		}
		if worker.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}
