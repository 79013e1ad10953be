package node

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// notYet marks an error that waiting may cure.
type notYet struct{ error }

// await repeats try while it answers notYet, until the timeout or the caller's deadline, and returns its last error.
func (s *Service) await(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		var pending notYet
		if err := try(); !errors.As(err, &pending) {
			return err
		}
		if ctx.Err() != nil {
			return pending.error
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// inTime stops waiting for a system call that nothing can interrupt. Later callers with that key join the one that hangs.
func inTime[T any](ctx context.Context, s *Service, key string, call func() (T, error)) (T, error) {
	return within(ctx, s, s.timeout, key, call)
}

// within is inTime with another limit than the service's.
func within[T any](ctx context.Context, s *Service, limit time.Duration, key string, call func() (T, error)) (T, error) {
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var none T
	select {
	case result := <-s.stuck.DoChan(key, func() (any, error) { return call() }):
		return result.Val.(T), result.Err
	case <-waiting.Done():
		if err := ctx.Err(); errors.Is(err, context.Canceled) {
			return none, err
		}
		return none, status.Errorf(codes.DeadlineExceeded, "it has not answered in time (%s); check its datastore, and whether it is frozen for a backup", key)
	}
}
