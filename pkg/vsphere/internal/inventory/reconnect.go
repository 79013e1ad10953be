package inventory

import (
	"context"
	"crypto/tls"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

const (
	minReconnectDelay = 50 * time.Millisecond
	maxReconnectDelay = 5 * time.Second
)

var errReconfigured = errors.New("the configuration changed")

// SetConfig puts a new configuration in force, and reconnects if its vCenter settings differ. With new
// credentials for the same vCenter, the present watch goes on until they have logged in.
func (c *Connection) SetConfig(cfg *config.Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	same := reflect.DeepEqual(c.cfg.VCenter, cfg.VCenter)
	c.cfg = cfg
	if same {
		return
	}
	c.down = nil
	if w := c.watch; w != nil && !reflect.DeepEqual(w.Settings, cfg.VCenter) &&
		(!sameServer(w.Settings, cfg.VCenter) || sameCredentials(w.Settings, cfg.VCenter)) {
		w.cancel(errReconfigured)
	}
	select {
	case c.reconfigured <- struct{}{}:
	default:
	}
}

// Run keeps a session and a watch alive until ctx ends. It then waits for the workers, and logs out.
func (c *Connection) Run(ctx context.Context) {
	var link link
	defer func() {
		c.workers.Stop()
		c.setConnection(nil, model.Errorf(model.ErrUnavailable, "the controller is stopping"))
		c.workers.Wait()
		link.close(ctx)
	}()

	delay := minReconnectDelay
	for ctx.Err() == nil {
		vc, ok := c.awaitOneVCenter(ctx)
		if !ok {
			return
		}
		upFor, err := c.serve(ctx, &link, vc)
		if ctx.Err() != nil {
			return
		}
		if upFor > maxReconnectDelay {
			delay = minReconnectDelay
		}
		wait, down := delay, session.Unavailable("vCenter "+vc.Host, err)
		delay = min(2*delay, maxReconnectDelay)
		switch {
		case session.HasFault(err, &types.InvalidLogin{}):
			wait = c.logins.barredFor(vc)
			down = model.Errorf(model.ErrUnavailable, "vCenter %s refused the password of %s; correct the configuration file, which takes effect at once (to spare the account a lock-out, the same password is tried only every %s)", vc.Host, vc.User, session.BadPasswordDelay)
			klog.ErrorS(down, "Login failed")
		case upFor > 0:
			klog.InfoS("Lost the vCenter watch, rebuilding it", "cause", session.Describe(err))
			down = nil // callers wait for the next attempt
		default:
			klog.ErrorS(down, "Cannot connect to vCenter", "retryIn", wait)
		}
		c.setConnection(nil, down)

		timer := time.NewTimer(wait)
		select {
		case <-timer.C:
		case <-c.reconfigured:
			delay = minReconnectDelay
			c.setConnection(nil, nil)
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

// awaitOneVCenter returns the vCenter to connect to, or false when ctx ends. It waits while the configuration
// has several, since a disk or a VM that is missing from one of them would be taken for gone.
func (c *Connection) awaitOneVCenter(ctx context.Context) (config.VCenter, bool) {
	for {
		cfg := c.Config()
		if len(cfg.Several) == 0 {
			return cfg.VCenter, true
		}
		c.setConnection(nil, model.Errorf(model.ErrUnavailable, "a client serves one vCenter, and its configuration has %d; make one for each of Config.Each", len(cfg.Several)))
		select {
		case <-c.reconfigured:
			c.setConnection(nil, nil)
		case <-ctx.Done():
			return config.VCenter{}, false
		}
	}
}

// link is what outlives one watch. The session is kept through an outage, so that sessions do not pile
// up in vCenter. The collectors and views of old watches do not end with it then, and are destroyed one
// by one.
type link struct {
	session  *session.Session
	leftover []session.Ref
}

func (l *link) close(ctx context.Context) {
	if l.session != nil {
		l.session.Logout(ctx)
	}
	*l = link{}
}

// adopt logs the link's session out, and puts a new one in its place.
func (c *Connection) adopt(ctx context.Context, l *link, s *session.Session) {
	l.close(ctx)
	l.session = s
	c.metrics.LoginPending.Set(0)
}

// renew gives the link a session. One of earlier settings is kept if the new ones do not log in.
func (c *Connection) renew(ctx context.Context, l *link, vc config.VCenter) error {
	if l.session != nil && sameServer(l.session.Settings, vc) && l.session.Expired.Err() == nil {
		l.leftover = l.session.Destroy(ctx, l.leftover)
	}
	if l.session != nil && (!sameServer(l.session.Settings, vc) || l.session.Expired.Err() != nil) {
		c.adopt(ctx, l, nil)
	}
	if l.session != nil && reflect.DeepEqual(l.session.Settings, vc) {
		return nil
	}
	s, err := c.logins.try(ctx, vc)
	if err == nil {
		c.adopt(ctx, l, s)
	}
	if l.session != nil {
		return nil
	}
	return err
}

// serve runs one watch until it fails or a new session takes over, and says how long it was live.
func (c *Connection) serve(ctx context.Context, l *link, vc config.VCenter) (time.Duration, error) {
	if err := c.renew(ctx, l, vc); err != nil {
		return 0, err
	}
	var successor *session.Session
	defer func() {
		if successor != nil {
			c.adopt(ctx, l, successor)
		}
	}()

	w := newWatch(ctx, l.session, c)
	defer func() { l.leftover = append(l.leftover, w.serverObjects...) }()
	defer w.cancel(nil)
	defer context.AfterFunc(l.session.Expired, func() { w.cancel(errors.New("the session expired")) })() //nolint:contextcheck // It waits for the session to end.
	if err := w.start(); err != nil {
		// If the certificate was replaced, only a new session reads ca-file again.
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || session.HasFault(err, &types.NotAuthenticated{}) {
			l.session.Expire()
		}
		return 0, err
	}

	since := time.Now()
	c.setConnection(w, nil)
	if !sameServer(c.Config().VCenter, vc) {
		w.cancel(errReconfigured)
	}
	klog.InfoS("Connected to vCenter", "host", vc.Host, "version", w.Vim.ServiceContent.About.Version)
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() {
		if successor = c.awaitSuccessor(w.ctx, w.Settings); successor != nil {
			w.cancel(errReconfigured)
		}
	})
	err := w.follow()
	return time.Since(since), err
}
