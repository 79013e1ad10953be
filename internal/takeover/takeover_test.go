package takeover

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"
)

func lease(holder string, age time.Duration) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "vmware-system-csi", Name: "vsphere-syncer"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(120)), RenewTime: new(metav1.NewMicroTime(time.Now().Add(-age)))},
	}
}

func pod(app string, phase corev1.PodPhase) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "anywhere", Name: "p", Labels: map[string]string{"app": app}}, Status: corev1.PodStatus{Phase: phase}}
}

func TestOnlyALiveOfficialControllerIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		object runtime.Object
		says   string
	}{
		"held Lease":      {lease("syncer", 0), "Lease vmware-system-csi/vsphere-syncer"},
		"expired Lease":   {lease("syncer", time.Hour), ""},
		"released Lease":  {lease("", 0), ""},
		"starting pod":    {pod("vsphere-csi-controller", corev1.PodPending), "pod anywhere/p"},
		"OpenShift's pod": {pod("vmware-vsphere-csi-driver-controller", corev1.PodRunning), "pod anywhere/p"},
		"evicted pod":     {pod("vsphere-csi-controller", corev1.PodFailed), ""},
		"another pod":     {pod("vsphere-cloud-controller-manager", corev1.PodRunning), ""},
	} {
		kube := fake.NewClientset(c.object)
		if err := Refuse(t.Context(), kube, DriverName); c.says == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.says, name)
		}
		assert.NoError(t, Refuse(t.Context(), kube, "csi.vmdk.dev"), "under its own name the driver runs beside the official one")
	}
}

func TestAnAPIServerThatDoesNotAnswerIsNoProofOfAbsence(t *testing.T) {
	for _, resource := range []string{"pods", "leases"} {
		kube := fake.NewClientset()
		kube.PrependReactor("list", resource, func(kubetesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("forbidden") })
		assert.ErrorContains(t, Refuse(t.Context(), kube, DriverName), "forbidden")
	}
}

func TestWatchEndsWhenTheOfficialControllerReturns(t *testing.T) {
	for name, c := range map[string]struct {
		event watch.EventType
		lease *coordinationv1.Lease
	}{
		"in a new namespace":         {watch.Added, lease("syncer", 0)},
		"with a clock that is wrong": {watch.Modified, lease("syncer", time.Hour)},
	} {
		t.Run(name, func(t *testing.T) {
			kube, events := fake.NewClientset(lease("syncer", 2*time.Hour)), watch.NewFake()
			kube.PrependWatchReactor("leases", kubetesting.DefaultWatchReactor(events, nil))
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if c.event == watch.Added {
				c.lease.Namespace = "kube-system"
			}
			go events.Action(c.event, c.lease)
			require.ErrorContains(t, Watch(ctx, kube, DriverName), "it has taken the Lease "+c.lease.Namespace+"/vsphere-syncer")
		})
	}
}

func TestWatchEndsQuietlyWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.NoError(t, Watch(ctx, fake.NewClientset(), DriverName))
}
