// Package failover moves pods and their volumes off a lost node.
//
// observe gathers facts from vCenter and Kubernetes, decide is a pure function from those facts to
// the next step, and act takes it. A pod is released only once its disks are off the old VM.
package failover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// VCenter is the part of vsphere.Client that failover uses. The client needs the Controller as its
// Guard, so it is given to Run and not to New.
type VCenter interface {
	VM(ctx context.Context, nodeID string) (vsphere.VM, error)
	CurrentVM(ctx context.Context, nodeID string, volumeIDs ...string) (vsphere.VM, error)
	ProveGone(ctx context.Context, nodeID string, volumeIDs []string) error
	RemoveDisks(ctx context.Context, nodeID string, volumeIDs []string, onlyIfOff bool) map[string]error
	PowerOff(ctx context.Context, nodeID string) error
	Subscribe(changed func(nodeID string))
}

// Election says where and how the replicas choose the one that acts.
type Election struct {
	Namespace                                 string
	LeaseDuration, RenewDeadline, RetryPeriod time.Duration
}

// Options configure a Controller.
type Options struct {
	DriverName string
	Policy     Policy
	Election   Election
	Metrics    prometheus.Registerer
}

// Controller fails nodes over while it is the leader, and is a vsphere.Guard at all times.
type Controller struct {
	options Options
	kube    kubernetes.Interface
	caches  *caches
	metrics *metrics
	elector *leaderelection.LeaderElector
	elected chan context.Context
	term    atomic.Pointer[term]
}

// New registers its informers with factory, which the caller starts afterwards.
func New(kube kubernetes.Interface, factory informers.SharedInformerFactory, o Options) (*Controller, error) {
	if m := o.Policy.Unresponsive; m != Detach && m != PowerOff && m != Wait {
		return nil, fmt.Errorf("--unresponsive-node is %q; use %s, %s or %s", m, Detach, PowerOff, Wait)
	}
	if o.Policy.PowerOffDelay < 0 {
		return nil, fmt.Errorf("--power-off-delay is %s; it cannot be negative", o.Policy.PowerOffDelay)
	}
	c := &Controller{options: o, kube: kube, elected: make(chan context.Context)}
	var err error
	if c.elector, err = c.newElector(); err != nil {
		return nil, fmt.Errorf("leader election: %w", err)
	}
	if c.caches, err = newCaches(factory, o.DriverName); err != nil {
		return nil, err
	}
	if c.metrics, err = newMetrics(o.Metrics, c.caches.paused); err != nil {
		return nil, err
	}
	for _, informer := range c.caches.informers {
		if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc: c.objectChanged, DeleteFunc: c.objectChanged, UpdateFunc: func(_, obj any) { c.objectChanged(obj) },
		}); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// LeaseName is the name of the Lease that the leader holds.
func LeaseName(driverName string) string {
	return strings.ToLower(strings.ReplaceAll(driverName, ".", "-")) + "-failover"
}

func (c *Controller) newElector() (*leaderelection.LeaderElector, error) {
	e := c.options.Election
	if e.Namespace == "" {
		return nil, errors.New("no namespace; set --leader-election-namespace")
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	return leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: e.Namespace, Name: LeaseName(c.options.DriverName)},
			Client:     c.kube.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
		},
		LeaseDuration: e.LeaseDuration, RenewDeadline: e.RenewDeadline, RetryPeriod: e.RetryPeriod,
		// An overlap with the next leader is harmless: each step is decided on fresh reads, and can be repeated.
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				select {
				case c.elected <- ctx:
				case <-ctx.Done():
				}
			},
			OnStoppedLeading: func() {},
		},
	})
}

// Run blocks until ctx ends. A replica that loses the Lease campaigns again, since it still serves CSI calls.
func (c *Controller) Run(ctx context.Context, vc VCenter) error {
	if !cache.WaitForCacheSync(ctx.Done(), c.caches.synced) {
		return nil
	}
	// The defaults would drop the later Events of a node with many pods.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{BurstSize: 200, QPS: 0.2}))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: c.kube.CoreV1().Events("")})
	events := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "vmdk-csi-failover"})
	vc.Subscribe(c.vmChanged)

	campaigned := make(chan struct{})
	go func() {
		defer close(campaigned)
		for ctx.Err() == nil {
			c.elector.Run(ctx)
		}
	}()
	for {
		select {
		case leading := <-c.elected:
			p := c.options.Policy
			klog.InfoS("Leading failover", "enabled", p.Enabled, "dryRun", p.DryRun, "unresponsiveNode", p.Unresponsive)
			c.lead(leading, vc, events)
		case <-campaigned:
			return nil
		}
	}
}

func (c *Controller) vmChanged(nodeID string) {
	t := c.term.Load()
	switch {
	case t == nil:
	case nodeID == "":
		t.enqueueAll()
	default:
		for _, name := range c.caches.nodeNames(nodeID) {
			t.queue.Add(name)
		}
	}
}

func (c *Controller) objectChanged(obj any) {
	t := c.term.Load()
	if t == nil {
		return
	}
	switch o := obj.(type) {
	case cache.DeletedFinalStateUnknown:
		c.objectChanged(o.Obj)
	case *corev1.Node:
		t.queue.Add(o.Name)
	case *storagev1.CSINode:
		t.queue.Add(o.Name)
	case *corev1.Pod:
		if name := nodeOfPod(o); name != "" {
			t.queue.Add(name)
		}
	case *storagev1.VolumeAttachment:
		if o.Spec.Attacher == c.options.DriverName {
			t.queue.Add(o.Spec.NodeName)
		}
	case *storagev1.CSIDriver:
		if o.Name == c.options.DriverName {
			t.enqueueAll()
		}
	}
}
