package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
)

// errPanicked has no kind, so it means that the outcome is unknown: a task may still be running.
var errPanicked = errors.New("the operation hit a bug in the driver; the controller's log has the stack trace")

// Recover calls work, and turns a panic into an error.
func Recover(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			klog.ErrorS(nil, "Work on vCenter panicked", "cause", cause, "stack", string(debug.Stack()))
			err = errPanicked
		}
	}()
	return work()
}

// Each calls work for all items, at most limit at a time, and waits for them. The first error or
// panic cancels the rest and is returned.
func Each[T any](ctx context.Context, limit int, items []T, work func(context.Context, T) error) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(limit)
	for _, item := range items {
		calls.Go(func() error { return Recover(func() error { return work(ctx, item) }) })
	}
	return calls.Wait()
}

// AtOnce calls work for all items at once, and returns each one's error. A failure stops no other.
func AtOnce[T any](items []T, work func(T) error) []error {
	errs := make([]error, len(items))
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { errs[i] = Recover(func() error { return work(item) }) })
	}
	calls.Wait()
	return errs
}

// Collect is Each for work that has a result. The results are in the order of the items.
func Collect[T, R any](ctx context.Context, limit int, items []T, work func(context.Context, T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	positions := make([]int, len(items))
	for i := range positions {
		positions[i] = i
	}
	err := Each(ctx, limit, positions, func(ctx context.Context, i int) (err error) {
		results[i], err = work(ctx, items[i])
		return err
	})
	return results, err
}

// Sleep waits for a time, or fails when ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for vCenter: %w", ctx.Err())
	}
}

// CancelWhen returns a context that also ends once a condition holds, which is tried every second. Its second result
// ends the context, and reports whether the condition did so first.
func CancelWhen(ctx context.Context, holds func(context.Context) bool) (_ context.Context, stop func() (held bool)) {
	ctx, cancel := context.WithCancel(ctx)
	held := make(chan bool, 1)
	go func() {
		defer close(held)
		defer cancel()
		_ = Recover(func() error { // which logs a panic
			for Sleep(ctx, time.Second) == nil {
				if holds(ctx) {
					held <- true
					break
				}
			}
			return nil
		})
	}()
	return ctx, func() bool {
		cancel()
		return <-held
	}
}
