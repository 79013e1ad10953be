package failover_test

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/internal/fleet"
	"github.com/vmdk-csi/vmdk-csi/internal/intree"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// namespace is where the manifests put the controller.
const namespace = "vmdk-csi"

// A replica is one controller process.
type replica struct {
	world    *world
	vc       *fleet.Fleet
	failover *failover.Controller
	paths    *intree.Book
	metrics  *prometheus.Registry
	cancel   context.CancelFunc
	running  sync.WaitGroup
	dead     atomic.Bool
	// seenRunning has the IDs of the VMs that vCenter has shown it as running.
	seenRunning sync.Map
}

// start runs a replica, wired as the controller command wires it.
func (w *world) start() *replica {
	if w.policy.Unresponsive == failover.PowerOff {
		w.sim.Grant(simulator.PowerOff)
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &replica{world: w, metrics: prometheus.NewRegistry(), cancel: cancel}
	asController := rest.CopyConfig(controlPlane.Config)
	asController.Impersonate.UserName = "system:serviceaccount:" + namespace + ":vmdk-csi-controller"
	asController.Wrap(func(next http.RoundTripper) http.RoundTripper { return auditedAPI{next, r} })
	kube, err := kubernetes.NewForConfig(asController)
	w.must(err)
	factory := cluster.NewInformers(kube, informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = worldLabel + "=" + w.name }))
	r.paths, err = intree.New(factory, w.driver, nil)
	w.must(err)
	controller, err := failover.New(kube, factory, failover.Options{
		DriverName: w.driver, Policy: w.policy, Metrics: r.metrics, Paths: r.paths,
		Election: failover.Election{Namespace: namespace, LeaseDuration: w.leaseDuration, RenewDeadline: w.leaseDuration * 3 / 4, RetryPeriod: time.Second},
	})
	w.must(err)
	cfg, err := config.LoadAll(w.vCenters.ConfigFile())
	w.must(err)
	r.failover = controller
	r.vc = fleet.New(cfg, vsphere.Options{Guard: controller, Arriving: controller.Arriving, Nodes: cluster.NodeIDs(factory, w.driver)})

	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	r.running.Go(func() { r.vc.Run(ctx) })
	r.running.Go(func() { assert.NoError(w.t, controller.Run(ctx, auditedVCenter{r.vc, r})) })
	w.t.Cleanup(func() {
		r.kill()
		r.running.Wait()
	})
	w.controller = r
	return r
}

// kill lets nothing more of the replica reach the API server, not even the release of its Lease.
func (r *replica) kill() {
	r.dead.Store(true)
	r.cancel()
}

// restart replaces the controller with one that remembers nothing, and skips the wait for the old Lease.
func (w *world) restart() {
	w.controller.kill()
	w.controller.running.Wait()
	err := w.kube.CoordinationV1().Leases(namespace).Delete(w.t.Context(), failover.LeaseName(w.driver), metav1.DeleteOptions{})
	if !apierrors.IsNotFound(err) {
		w.must(err)
	}
	w.start()
}

// metric reads a counter or gauge with the label value, or the sample count of a histogram.
func (r *replica) metric(name, label string) float64 {
	families, err := r.metrics.Gather()
	r.world.must(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "vmdk_csi_failover_"+name && (label == "" || m.GetLabel()[0].GetValue() == label) {
				return m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	r.world.t.Fatalf("there is no metric %s{%s}", name, label)
	return 0
}

// waitHeld waits until the Event and the metric both say why nothing happens on the lost node.
func (w *world) waitHeld(reason string, words ...string) {
	w.t.Helper()
	w.waitHeldOn(w.lost, reason, words...)
}

func (w *world) waitHeldOn(node, reason string, words ...string) {
	w.t.Helper()
	w.waitEvent(node, append(words, "FailoverHeld"+reason+":")...)
	w.eventually("the node counts as held", func() bool { return w.controller.metric("held_nodes", reason) > 0 })
}
