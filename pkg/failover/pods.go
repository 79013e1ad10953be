package failover

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podsOn returns the pods on a node that use our volumes, and their tolerations.
func (c *caches) podsOn(node string) (pods []pod, tolerations [][]corev1.Toleration) {
	for _, p := range lookUp[*corev1.Pod](c.podIndex, byNode, node) {
		if p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed {
			continue
		}
		if described := describePod(p, c.claimVolumeID); len(described.volumes) > 0 {
			pods, tolerations = append(pods, described), append(tolerations, p.Spec.Tolerations)
		}
	}
	slices.SortFunc(pods, func(a, b pod) int { return strings.Compare(a.String(), b.String()) })
	return pods, tolerations
}

func (c *caches) claimVolumeID(namespace, name string) string {
	claim, err := c.claims.PersistentVolumeClaims(namespace).Get(name)
	if err != nil {
		return ""
	}
	return c.volumeID(claim.Spec.VolumeName)
}

func describePod(p *corev1.Pod, volumeID func(namespace, claim string) string) pod {
	d := pod{
		namespace: p.Namespace, name: p.Name, uid: p.UID, created: p.CreationTimestamp.Time,
		optIn:  p.Annotations[SettingKey] == "true",
		optOut: p.Annotations[SettingKey] == "false",
		staysPut: slices.ContainsFunc(p.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.TolerationSeconds == nil &&
				tolerates(t, corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: outOfServiceValue, Effect: corev1.TaintEffectNoExecute})
		}),
	}
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		d.replaceable = slices.Contains([]string{"apps/v1 ReplicaSet", "v1 ReplicationController", "batch/v1 Job"}, owner.APIVersion+" "+owner.Kind)
	}
	if p.DeletionTimestamp != nil {
		// The timestamp is the end of the grace period, not its start.
		d.graceEnds = p.DeletionTimestamp.Time
		if seconds := p.DeletionGracePeriodSeconds; seconds != nil {
			d.graceEnds = d.graceEnds.Add(-max(0, time.Duration(*seconds)*time.Second-maxGrace))
			d.forced = *seconds == 0
		}
	}
	for _, v := range p.Spec.Volumes {
		id := ""
		if claim := claimName(p, v); claim != "" {
			id = volumeID(p.Namespace, claim)
		}
		if id != "" {
			d.volumes = append(d.volumes, id)
		} else if !nodeLocal(v) && !readOnly(v) {
			d.otherStorage = true
		}
	}
	return d
}

func claimName(p *corev1.Pod, v corev1.Volume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return p.Name + "-" + v.Name
	}
	return ""
}

// nodeLocal reports that a copy of the pod on another node would not write to the same place.
func nodeLocal(v corev1.Volume) bool {
	return v.EmptyDir != nil || v.HostPath != nil || v.ConfigMap != nil || v.Secret != nil ||
		v.Projected != nil || v.DownwardAPI != nil || v.Image != nil
}

func readOnly(v corev1.Volume) bool {
	return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly ||
		v.CSI != nil && v.CSI.ReadOnly != nil && *v.CSI.ReadOnly ||
		v.NFS != nil && v.NFS.ReadOnly || v.ISCSI != nil && v.ISCSI.ReadOnly || v.FC != nil && v.FC.ReadOnly
}

func tolerates(t corev1.Toleration, taint corev1.Taint) bool {
	return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
		(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
}
