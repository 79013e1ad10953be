package inventory

import (
	"context"
	"reflect"
	"time"

	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// sameServer reports whether two settings name one vCenter, and trust it on the same grounds.
func sameServer(a, b config.VCenter) bool {
	return a.Host == b.Host && a.Port == b.Port && a.CAFile == b.CAFile && a.Thumbprint == b.Thumbprint && a.Insecure == b.Insecure
}

func sameCredentials(a, b config.VCenter) bool {
	return a.Host == b.Host && a.Port == b.Port && a.User == b.User && a.Password == b.Password
}

// logins makes sessions, and keeps a wrong password from locking the account.
type logins struct {
	send func(context.Context, config.VCenter) (*session.Session, error)

	refused config.VCenter
	refusal error
	until   time.Time
}

// try logs in. For a password that was refused lately, it repeats the refusal without asking vCenter.
func (l *logins) try(ctx context.Context, vc config.VCenter) (*session.Session, error) {
	if l.barredFor(vc) > 0 {
		return nil, l.refusal
	}
	s, err := l.send(ctx, vc)
	if session.HasFault(err, &types.InvalidLogin{}) {
		l.refused, l.refusal, l.until = vc, err, time.Now().Add(session.BadPasswordDelay)
	}
	return s, err
}

// barredFor returns how long it is until a password may be sent again.
func (l *logins) barredFor(vc config.VCenter) time.Duration {
	if !sameCredentials(l.refused, vc) {
		return 0
	}
	return max(time.Until(l.until), 0)
}

// awaitSuccessor returns a new session once the configuration differs from the settings in use, and logs
// in. It returns nil when ctx ends. A Secret often gets a new password before vCenter does.
func (c *Connection) awaitSuccessor(ctx context.Context, inUse config.VCenter) *session.Session {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if vc := c.Config().VCenter; reflect.DeepEqual(vc, inUse) {
			c.metrics.LoginPending.Set(0)
		} else if vc.Host == "" {
			return nil // The configuration has several vCenters, and the watch is ending.
		} else if s, err := c.logins.try(ctx, vc); err == nil {
			return s
		} else if ctx.Err() == nil {
			wait := max(c.logins.barredFor(vc), maxReconnectDelay)
			klog.ErrorS(session.Unavailable("vCenter "+vc.Host, err),
				"The changed configuration does not log in, so the session of the previous one stays in use; a restart would lose it", "retryIn", wait.Round(time.Second))
			c.metrics.LoginPending.Set(1)
			retry = time.After(wait)
		}
		select {
		case <-retry:
		case <-c.reconfigured:
		case <-ctx.Done():
		}
	}
	return nil
}
