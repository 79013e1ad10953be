package vsphere

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// operations runs the operations on one subject, a volume or a name, one after another.
type operations struct {
	mu      sync.Mutex
	running map[string]*operation
}

type operation struct {
	what   string
	done   chan struct{}
	result any
	err    error

	mu      sync.Mutex
	callers []context.Context
}

type operationKey struct{}

var errAbandoned = errorf(ErrBusy, "the caller gave up before the change was sent; a retry sends it")

// checkWanted comes just before a task that would undo later work, and fails once nobody waits for
// it. The caller may be a sidecar that has lost its lease, and whose successor has since asked the
// other replica for the opposite.
func checkWanted(ctx context.Context) error {
	if op, _ := ctx.Value(operationKey{}).(*operation); ctx.Err() != nil || op != nil && !op.wanted() {
		return errAbandoned
	}
	return nil
}

func (op *operation) wanted() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return slices.ContainsFunc(op.callers, func(caller context.Context) bool { return checkWanted(caller) == nil })
}

// join adds a caller, unless the operation does something else.
func (op *operation) join(caller context.Context, what string) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.what == what {
		op.callers = append(slices.DeleteFunc(op.callers, func(c context.Context) bool { return c.Err() != nil }), caller)
	}
}

// exclusively runs work when no other operation on the subject is running. If the caller gives up,
// the work goes on as far as checkWanted lets it. A caller that asks for the same thing meanwhile
// shares its result, so `what` must cover every argument.
func exclusively[T any](ctx context.Context, c *Client, subject, what string, work func(context.Context) (T, error)) (T, error) {
	var zero T
	for {
		if err := ctx.Err(); err != nil {
			return zero, err
		}
		op := c.ops.start(ctx, subject, what, func(op *operation) (any, error) {
			return work(context.WithValue(c.life, operationKey{}, op))
		})
		select {
		case <-op.done:
		case <-ctx.Done():
			return zero, errorf(ErrBusy, "%s: %s is still running in vCenter; a retry waits for it", subject, op.what)
		}
		if op.what == what && (!errors.Is(op.err, errAbandoned) || checkWanted(ctx) != nil) {
			result, _ := op.result.(T)
			return result, op.err
		}
	}
}

// start returns the subject's running operation, which is a new one if there was none.
func (o *operations) start(caller context.Context, subject, what string, work func(*operation) (any, error)) *operation {
	o.mu.Lock()
	defer o.mu.Unlock()
	if op := o.running[subject]; op != nil {
		op.join(caller, what)
		return op
	}
	if o.running == nil {
		o.running = map[string]*operation{}
	}
	op := &operation{what: what, done: make(chan struct{}), callers: []context.Context{caller}}
	o.running[subject] = op
	go func() {
		op.result, op.err = work(op)
		o.mu.Lock()
		delete(o.running, subject)
		o.mu.Unlock()
		close(op.done)
	}()
	return op
}

// onVolume is exclusively for an existing volume, with a live watch.
func onVolume[T any](ctx context.Context, c *Client, volumeID, what string, work func(context.Context, *watch) (T, error)) (T, error) {
	return exclusively(ctx, c, "volume "+volumeID, what, func(ctx context.Context) (T, error) {
		w, err := c.connected(ctx)
		if err != nil {
			var zero T
			return zero, err
		}
		return work(ctx, w)
	})
}
