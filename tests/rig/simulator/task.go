package simulator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

const (
	taskLifetime    = 10 * time.Minute
	recentTaskCount = 200
)

type taskState struct {
	// Both are oldest first.
	unfinished, finished []*task
	// lastTask is the number in the newest task's ID.
	lastTask int
}

// job is the work of a task.
type job struct {
	descriptionID string
	on            *entity
	// queuedOn is the VM in whose queue the task runs, if any.
	queuedOn *vm
	disks    int
	// snapshots is the disk whose snapshot it makes or deletes, if any.
	snapshots *disk
	// throughConsumer is the disk whose VM's host has to take part, if the disk has a VM.
	throughConsumer *disk
	// early applies the change when the task starts, instead of when it ends.
	early bool
	// apply makes the change. Its argument is the fault that the task has met, if any.
	apply func(*Injection) (types.AnyType, error)
}

type task struct {
	object
	job
	info    types.TaskInfo
	number  int
	session *session // nil for a ForeignTask
	fault   *Injection
	cancel  context.CancelFunc
	done    chan struct{}
}

func (t *task) isClients() bool { return t.session != nil }

// RunningTasks is the number of clients' tasks that are queued or running.
func (s *Sim) RunningTasks() int { return read(s, s.clientTasks) }

func (s *Sim) clientTasks() (n int) {
	for _, t := range s.unfinished {
		if t.isClients() {
			n++
		}
	}
	return n
}

// ForgetTasks deletes the finished tasks, as ten minutes do.
func (s *Sim) ForgetTasks() { s.set(func() { s.forgetTasks(time.Now()) }) }

func (s *Sim) forgetTasks(before time.Time) {
	for len(s.finished) > 0 && !s.finished[0].info.CompleteTime.After(before) {
		s.withdraw(&s.finished[0].object)
		s.finished = s.finished[1:]
	}
}

// recentTasks is the recentTask property of an entity, or of the TaskManager.
func (s *Sim) recentTasks(of ref) (refs []ref) {
	s.forgetTasks(time.Now().Add(-taskLifetime))
	for _, t := range slices.Concat(s.finished[max(0, len(s.finished)-recentTaskCount):], s.unfinished) {
		if of == *s.content.TaskManager || of == *t.info.Entity {
			refs = append(refs, t.ref)
		}
	}
	return refs
}

// startTask starts the task of a client's call.
func (s *Sim) startTask(c *call, j job) ref {
	t := s.newTask(j, &types.TaskReasonUser{UserName: c.session.info.UserName})
	t.session, t.fault, t.info.Name = c.session, s.faultFor(c, true), c.method
	if !s.opts.Assumptions.NoActivationID {
		t.info.ActivationId = c.operationID
	}
	if !c.byAdmin {
		s.counts.Tasks[c.method]++
		s.counts.PeakTasks = max(s.counts.PeakTasks, s.clientTasks()+1)
	}
	s.launch(t)
	return t.ref
}

func (s *Sim) newTask(j job, reason types.BaseTaskReason) *task {
	s.lastTask++
	t := &task{job: j, number: s.lastTask, done: make(chan struct{})}
	t.ref, t.scope = ref{Type: "Task", Value: fmt.Sprint("task-", t.number)}, j.on
	t.render = func() mo.Reference { return &mo.Task{Info: t.info} }
	t.info = types.TaskInfo{
		Key: t.ref.Value, Task: t.ref, DescriptionId: j.descriptionID, Entity: new(j.on.ref), EntityName: j.on.name,
		State: types.TaskInfoStateQueued, Reason: reason, QueueTime: time.Now().UTC(),
	}
	return t
}

// launch shows a task to clients, and runs it when its turn comes.
func (s *Sim) launch(t *task) {
	ctx, cancel := context.WithCancel(s.ctx)
	t.cancel = cancel
	s.forgetTasks(time.Now().Add(-taskLifetime))
	s.publish(&t.object)
	s.unfinished = append(s.unfinished, t)
	if v := t.queuedOn; v != nil {
		if len(v.queue) > 0 && s.opts.Assumptions.RejectConcurrentTasks {
			s.finishTask(t, nil, faultf(&types.TaskInProgress{Task: v.queue[0].ref}, "Another task is already in progress."))
			return
		}
		v.queue = append(v.queue, t)
	}
	s.work.Go(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		result, err := s.runTask(ctx, t)
		s.finishTask(t, result, err)
	})
}

func (s *Sim) runTask(ctx context.Context, t *task) (result types.AnyType, err error) {
	for t.queuedOn != nil && t.queuedOn.queue[0] != t {
		if !await(ctx, s, t.queuedOn.queue[0].done) {
			return nil, requestCanceled()
		}
	}
	t.info.State, t.info.StartTime = types.TaskInfoStateRunning, new(time.Now().UTC())
	s.touch(&t.object)
	applies := !t.fault.is(TaskFault) && !t.fault.is(VanishTaskUnapplied)
	if applies && t.early && ctx.Err() == nil {
		result, err = t.apply(t.fault)
	}
	s.passTaskTime(ctx, t)
	if err := s.awaitHost(ctx, t); err != nil {
		return nil, err
	}
	if applies && !t.early {
		result, err = t.apply(t.fault)
	}
	if t.fault.is(TaskFault) || t.fault.is(TaskFaultAfterApplying) {
		return nil, t.fault.err()
	}
	return result, err
}

func (s *Sim) passTaskTime(ctx context.Context, t *task) {
	if latency := s.opts.TaskLatency; latency > 0 && t.isClients() {
		await(ctx, s, time.After(latency+latency/20*time.Duration(max(0, t.disks-1))))
	}
	if t.fault.is(HoldTask) {
		await(ctx, s, t.fault.released)
	}
}

// awaitHost holds a task for as long as it hangs on a silent host. It fails if the task is no longer wanted,
// or if HA has taken the VM from the host that the task was sent to.
func (s *Sim) awaitHost(ctx context.Context, t *task) error {
	for ctx.Err() == nil && t.throughConsumer != nil && t.throughConsumer.hasLostConsumer() && s.opts.Assumptions.LostConsumerTasksWait {
		await(ctx, s, s.changed)
	}
	for v := t.queuedOn; ctx.Err() == nil && v != nil && v.registered && v.host.silent() && s.opts.Assumptions.LostHostTasksWait; {
		sentTo := v.host
		if await(ctx, s, s.changed) && v.host != sentTo {
			return hostCommunication()
		}
	}
	if ctx.Err() != nil {
		return requestCanceled()
	}
	return nil
}

func (s *Sim) finishTask(t *task, result types.AnyType, err error) {
	isThis := func(other *task) bool { return other == t }
	s.unfinished = slices.DeleteFunc(s.unfinished, isThis)
	if t.queuedOn != nil {
		t.queuedOn.queue = slices.DeleteFunc(t.queuedOn.queue, isThis)
	}
	t.cancel()
	close(t.done)
	t.apply, s.hooksDue = nil, nil
	if t.fault.is(VanishTask) || t.fault.is(VanishTaskUnapplied) {
		s.withdraw(&t.object)
		return
	}
	t.info.CompleteTime = new(time.Now().UTC())
	if err != nil {
		t.info.State, t.info.Error = types.TaskInfoStateError, localize(err)
	} else {
		t.info.State, t.info.Result = types.TaskInfoStateSuccess, result
	}
	s.finished = append(s.finished, t)
	s.touch(&t.object)
}
