package e2e

import (
	"context"
	"fmt"
	"time"
)

const (
	// Patience is how long a condition may take. It is no speed target: a busy machine must pass too.
	Patience     = 4 * time.Minute
	pollInterval = 300 * time.Millisecond
)

// Eventually waits until check returns nil.
func (c *Cluster) Eventually(what string, check func() error) {
	c.T.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.T.Fatalf("waited %s until %s: %v", Patience, what, err)
		}
	}
}

// Consistently requires check to return nil throughout the period.
func (c *Cluster) Consistently(what string, period time.Duration, check func() error) {
	c.T.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(pollInterval) {
		if err := check(); err != nil {
			c.T.Fatalf("it stopped being true that %s: %v", what, err)
		}
	}
}

// Await waits for a signal, such as an injected fault's Hit.
func (c *Cluster) Await(what string, signal <-chan struct{}) {
	c.T.Helper()
	select {
	case <-signal:
	case <-time.After(Patience):
		c.T.Fatalf("waited %s until %s", Patience, what)
	}
}

// Context is for one call or wait. It ends after Patience, or with the test.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(c.T.Context(), Patience)
	c.T.Cleanup(cancel)
	return ctx
}

// Expect returns nil if ok, and otherwise an error with the message.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
