package vsphere

import (
	"context"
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
}

// exclusively runs work when no other operation on the subject is running. The work goes on if the
// caller gives up, and a caller that asks for the same thing meanwhile shares its result. So `what`
// must cover every argument.
func exclusively[T any](ctx context.Context, c *Client, subject, what string, work func(context.Context) (T, error)) (T, error) {
	var zero T
	for {
		if err := ctx.Err(); err != nil {
			return zero, err
		}
		op := c.ops.start(subject, what, func() (any, error) { return work(c.life) })
		select {
		case <-op.done:
		case <-ctx.Done():
			return zero, errorf(ErrBusy, "%s: %s is still running in vCenter; a retry waits for it", subject, op.what)
		}
		if op.what == what {
			result, _ := op.result.(T)
			return result, op.err
		}
	}
}

// start returns the subject's running operation, which is a new one if there was none.
func (o *operations) start(subject, what string, work func() (any, error)) *operation {
	o.mu.Lock()
	defer o.mu.Unlock()
	if op := o.running[subject]; op != nil {
		return op
	}
	if o.running == nil {
		o.running = map[string]*operation{}
	}
	op := &operation{what: what, done: make(chan struct{})}
	o.running[subject] = op
	go func() {
		op.result, op.err = work()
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
