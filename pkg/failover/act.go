package failover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// act takes one step, and says what it did. node is the version that the decision was made on.
func (t *term) act(ctx context.Context, node *corev1.Node, f facts, d decision, m *memory) (string, error) {
	switch d.step {
	case stepMarkUnreachable:
		return f.detail + "; if it leaves the inventory now, that will not prove it gone",
			t.patchNode(ctx, node, map[string]*string{UnreachableAnnotation: &f.nodeID}, node.Spec.Taints)
	case stepMarkReachable:
		return f.detail, t.patchNode(ctx, node, map[string]*string{UnreachableAnnotation: nil}, node.Spec.Taints)
	case stepPowerOff:
		return fmt.Sprintf("powered off the VM, since the node has been Not Ready since %s", f.notReadySince.UTC().Format(time.RFC3339)),
			t.vc.PowerOff(ctx, f.nodeID)
	case stepFence:
		taints := append(without(node, isFencedTaint), corev1.Taint{Key: FencedTaint, Effect: corev1.TaintEffectNoSchedule})
		return fmt.Sprintf("%s; fencing volumes %s of pods %s", f.detail, list(d.volumes), list(d.pods)), t.writeFence(ctx, node, d.fence, taints)
	case stepRemoveDisks:
		return t.removeDisks(ctx, f, d.volumes, m)
	case stepReleaseVolumes:
		return fmt.Sprintf("took volumes %s out of status.volumesInUse", list(d.volumes)), t.releaseVolumes(ctx, node, d.volumes)
	case stepOutOfService:
		next := *f.fence
		next.OutOfService = f.now.Truncate(time.Second) // as the API server keeps it
		taints := append(slices.Clone(node.Spec.Taints), corev1.Taint{
			Key: corev1.TaintNodeOutOfService, Value: outOfServiceValue, Effect: corev1.TaintEffectNoExecute, TimeAdded: &metav1.Time{Time: next.OutOfService},
		})
		return f.detail + "; the node is out of service until it is powered on", t.writeFence(ctx, node, next, taints)
	case stepDeletePods:
		return fmt.Sprintf("force-deleted pods %s, whose disks are off the VM", list(d.pods)), t.deletePods(ctx, f, d.pods, m)
	case stepDeleteAttachment:
		return fmt.Sprintf("deleted the VolumeAttachments of volumes %s, whose Node is gone", list(d.volumes)), t.deleteAttachments(ctx, f, d.volumes, m)
	case stepInService:
		next := *f.fence
		next.OutOfService = time.Time{}
		return "lifted the out-of-service taint, since the node's VM is no longer off", t.writeFence(ctx, node, next, without(node, f.fence.owns))
	case stepCancel:
		return fmt.Sprintf("volumes %s and pods %s stay on the node after all", list(d.volumes), list(d.pods)), t.writeFence(ctx, node, d.fence, node.Spec.Taints)
	case stepUnfence:
		return "the node takes pods and volumes again", t.patchNode(ctx, node, map[string]*string{FenceAnnotation: nil}, without(node, isFencedTaint))
	}
	return "", fmt.Errorf("unknown step %q", d.step)
}

// errNothingDone has the reconciler look again without reporting a step.
var errNothingDone = errors.New("nothing was done")

func (t *term) removeDisks(ctx context.Context, f facts, volumes []string, m *memory) (string, error) {
	// A VM that is powered on meanwhile keeps its disks: the decision was made for one that is off.
	failed := t.vc.RemoveDisks(ctx, f.nodeID, volumes, f.vm == vmOff)
	m.stuck = map[string]error{}
	for volume, err := range f.stuck {
		m.stuck[volume] = err
	}
	for volume, err := range failed {
		if !errors.Is(err, vsphere.ErrPoweredOn) {
			m.stuck[volume] = err
		}
	}
	m.retryAt = time.Now().Add(recheck)
	removed, _ := split(volumes, func(v string) bool { return failed[v] == nil })
	if len(removed) == 0 {
		return "", errNothingDone
	}
	return fmt.Sprintf("removed volumes %s from the VM", list(removed)), nil
}

func (t *term) deletePods(ctx context.Context, f facts, pods []pod, m *memory) error {
	var group errgroup.Group
	errs := make([]error, len(pods))
	for i, p := range pods {
		group.Go(func() error {
			errs[i] = ignoreGone(t.kube.CoreV1().Pods(p.namespace).Delete(ctx, p.name, metav1.DeleteOptions{
				GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &p.uid},
			}))
			return errs[i]
		})
	}
	err := group.Wait()
	for i, p := range pods {
		if errs[i] == nil {
			m.deleted.Insert(p.uid)
			t.events.Eventf(podReference(p), corev1.EventTypeWarning, eventReason(stepDeletePods), "force-deleted after its disks were fenced: %s", f.detail)
		}
	}
	if err == nil && f.fence != nil {
		t.metrics.duration.Observe(time.Since(f.fence.Since).Seconds())
	}
	return err
}

func (t *term) deleteAttachments(ctx context.Context, f facts, volumes []string, m *memory) error {
	for _, volume := range volumes {
		va := f.attachments[volume]
		options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &va.uid}}
		if err := ignoreGone(t.kube.StorageV1().VolumeAttachments().Delete(ctx, va.name, options)); err != nil {
			return err
		}
		m.deleted.Insert(va.uid)
	}
	return nil
}

// ignoreGone takes a conflict on the UID to mean that a successor has the name.
func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func without(node *corev1.Node, drop func(corev1.Taint) bool) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), drop)
}

// nodePatch is a merge patch, which leaves alone the fields that this client does not know.
// It applies only to the very version that was read.
type nodePatch struct {
	Metadata struct {
		UID             types.UID          `json:"uid"`
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec   map[string][]corev1.Taint            `json:"spec,omitempty"`
	Status map[string][]corev1.UniqueVolumeName `json:"status,omitempty"`
}

func (t *term) send(ctx context.Context, node *corev1.Node, patch nodePatch, subresource ...string) error {
	patch.Metadata.UID, patch.Metadata.ResourceVersion = node.UID, node.ResourceVersion
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = t.kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errNothingDone
	}
	return err
}

func (t *term) patchNode(ctx context.Context, node *corev1.Node, annotations map[string]*string, taints []corev1.Taint) error {
	patch := nodePatch{Spec: map[string][]corev1.Taint{"taints": taints}}
	patch.Metadata.Annotations = annotations
	return t.send(ctx, node, patch)
}

func (t *term) writeFence(ctx context.Context, node *corev1.Node, r fence, taints []corev1.Taint) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	text := string(body)
	return t.patchNode(ctx, node, map[string]*string{FenceAnnotation: &text}, taints)
}

func (t *term) releaseVolumes(ctx context.Context, node *corev1.Node, volumes []string) error {
	marker := t.inUseName(awaitingKubelet)
	inUse := slices.DeleteFunc(slices.Clone(node.Status.VolumesInUse), func(name corev1.UniqueVolumeName) bool {
		return name == marker || slices.ContainsFunc(volumes, func(v string) bool { return strings.EqualFold(string(name), string(t.inUseName(v))) })
	})
	return t.send(ctx, node, nodePatch{Status: map[string][]corev1.UniqueVolumeName{"volumesInUse": append(inUse, marker)}}, "status")
}
