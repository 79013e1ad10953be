package failover

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
)

type leaseState int

const (
	leaseUnknown leaseState = iota
	leaseRenewing
	leaseStopped
)

// leaseWatch follows a Node's Lease by our own clock, since kubelet's may be wrong.
type leaseWatch struct {
	renewTime time.Time
	since     time.Time // when renewTime was first seen
	renewed   bool
}

func (w *leaseWatch) see(now, renewTime time.Time, duration time.Duration) leaseState {
	if w.since.IsZero() || !renewTime.Equal(w.renewTime) {
		*w = leaseWatch{renewTime: renewTime, since: now, renewed: !w.since.IsZero() && !renewTime.IsZero()}
	}
	switch {
	case now.Sub(w.since) >= duration*3/8: // kubelet renews at every quarter
		return leaseStopped
	case w.renewed:
		return leaseRenewing
	}
	return leaseUnknown
}

// readLease asks the API server, because only a node in trouble needs it, and a watch would carry every heartbeat.
func (c *Controller) readLease(ctx context.Context, node *corev1.Node, w *leaseWatch) leaseState {
	var renewTime time.Time
	duration := 40 * time.Second
	lease, err := c.kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, node.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		klog.ErrorS(err, "Cannot read the node's Lease", "node", node.Name)
		return leaseUnknown
	default:
		if lease.Spec.RenewTime != nil {
			renewTime = lease.Spec.RenewTime.Time
		}
		if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil {
			duration = time.Duration(*seconds) * time.Second
		}
	}
	state := w.see(time.Now(), renewTime, duration)
	// Unknown is the node controller's finding that the Lease has run out.
	if state == leaseUnknown && readiness(node).Status == corev1.ConditionUnknown {
		return leaseStopped
	}
	return state
}
