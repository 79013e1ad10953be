package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// described passes a pod with one of our volumes through the cache's transform.
func described(edit func(*corev1.Pod)) pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
	p.Spec.Volumes = []corev1.Volume{{VolumeSource: claim("ours", false)}}
	edit(p)
	return describePod(trimPod(p), func(_, name string) string {
		return map[string]string{"ours": "v1", "web-scratch": "v2"}[name]
	})
}

func claim(name string, readOnly bool) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: readOnly}}
}

func TestOnlyWritableSharedStorageCountsAsOther(t *testing.T) {
	for name, c := range map[string]struct {
		source  corev1.VolumeSource
		other   bool
		volumes int
	}{
		"emptyDir":        {corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}, false, 1},
		"our ephemeral":   {corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}, false, 2},
		"another claim":   {claim("theirs", false), true, 1},
		"read-only claim": {claim("theirs", true), false, 1},
		"NFS":             {corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{}}, true, 1},
		"inline CSI":      {corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{}}, true, 1},
		"read-only CSI":   {corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{ReadOnly: new(true)}}, false, 1},
		"a newer kind":    {corev1.VolumeSource{}, true, 1},
	} {
		p := described(func(p *corev1.Pod) {
			p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: c.source})
		})
		assert.Equal(t, c.other, p.otherStorage, name)
		assert.Len(t, p.volumes, c.volumes, name)
	}
}

func TestOnlyAnEndlessTolerationKeepsAPodInPlace(t *testing.T) {
	const key, exists = corev1.TaintNodeOutOfService, corev1.TolerationOpExists
	for toleration, want := range map[corev1.Toleration]bool{
		{Operator: exists}:                                              true,
		{Key: key, Operator: exists}:                                    true,
		{Key: key, Value: "nodeshutdown"}:                               true,
		{Key: key, Operator: exists, TolerationSeconds: new(int64(60))}: false,
		{Operator: exists, Effect: corev1.TaintEffectNoSchedule}:        false,
		{Key: corev1.TaintNodeUnreachable, Operator: exists}:            false,
	} {
		p := described(func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{toleration} })
		assert.Equal(t, want, p.staysPut, "%+v", toleration)
	}
}

func TestOnlyStockControllersReplacePods(t *testing.T) {
	for owner, want := range map[[2]string]bool{
		{"apps/v1", "ReplicaSet"}: true, {"v1", "ReplicationController"}: true, {"batch/v1", "Job"}: true,
		{"apps/v1", "StatefulSet"}: false, {"example.com/v1", "ReplicaSet"}: false,
	} {
		p := described(func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: owner[0], Kind: owner[1], Controller: new(true)}}
		})
		assert.Equal(t, want, p.replaceable, owner)
	}
}

func TestGracePeriodIsCapped(t *testing.T) {
	for grace, want := range map[int64]time.Duration{5: 5 * time.Second, 30: 30 * time.Second, 3600: 30 * time.Second} {
		p := described(func(p *corev1.Pod) {
			p.DeletionTimestamp, p.DeletionGracePeriodSeconds = &metav1.Time{Time: epoch.Add(time.Duration(grace) * time.Second)}, &grace
		})
		assert.Equal(t, want, p.graceEnds.Sub(epoch))
	}
}

func TestSystemUUIDMatchesInEitherByteOrder(t *testing.T) {
	for reported, another := range map[string]bool{
		"420E3F74-EA84-F9A2-7736-6106BB5DBF6B": false,
		"743f0e42-84ea-a2f9-7736-6106bb5dbf6b": false,
		"3d1219c7c4c5404aaa1f6d2a48adfda4":     false,
		"":                                     false,
		"420e3f74-ea84-f9a2-7736-6106bb5dbf6c": true,
	} {
		node := &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{SystemUUID: reported}}}
		assert.Equal(t, another, isAnotherMachine(node, "420e3f74-ea84-f9a2-7736-6106bb5dbf6b"), reported)
	}
}

func TestLeaseIsJudgedByOurOwnClock(t *testing.T) {
	var w leaseWatch
	see := func(now, renewed time.Duration) leaseState {
		return w.see(epoch.Add(now), epoch.Add(renewed-time.Hour), 40*time.Second)
	}
	assert.Equal(t, leaseUnknown, see(0, 0), "an hour old by kubelet's clock")
	assert.Equal(t, leaseRenewing, see(10*time.Second, 10*time.Second))
	assert.Equal(t, leaseRenewing, see(21*time.Second, 10*time.Second))
	assert.Equal(t, leaseStopped, see(25*time.Second, 10*time.Second))
}

func TestSpareNodeMustAdmitThePods(t *testing.T) {
	dedicated := corev1.Taint{Key: "dedicated", Value: "db", Effect: corev1.TaintEffectNoSchedule}
	plain, tolerant := [][]corev1.Toleration{nil}, [][]corev1.Toleration{{{Operator: corev1.TolerationOpExists}}}
	node := func(taints ...corev1.Taint) *corev1.Node { return &corev1.Node{Spec: corev1.NodeSpec{Taints: taints}} }
	assert.True(t, schedulable(node(), plain))
	assert.True(t, schedulable(node(dedicated), tolerant))
	assert.False(t, schedulable(node(dedicated), plain))
	assert.False(t, schedulable(node(corev1.Taint{Key: FencedTaint}), tolerant))
	assert.False(t, schedulable(&corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}, tolerant))
}
