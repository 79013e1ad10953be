package failover_test

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// A pod has one volume. Its claim, PersistentVolume and VolumeAttachment have its name.
type pod struct {
	name, node, volume string
	uid                types.UID
	path               string // by which Kubernetes knows an in-tree volume
}

func ofStatefulSet(p *corev1.Pod) { p.OwnerReferences[0].Kind = "StatefulSet" }

func ownerless(p *corev1.Pod) { p.OwnerReferences = nil }

func withFinalizer(name string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Finalizers = []string{name} }
}

func annotated(value string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Annotations = map[string]string{failover.SettingKey: value} }
}

func tolerant(p *corev1.Pod) {
	p.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeOutOfService, Operator: corev1.TolerationOpExists}}
}

func withNFS(p *corev1.Pod) {
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "nfs", VolumeSource: corev1.VolumeSource{
		CSI: &corev1.CSIVolumeSource{Driver: "nfs.csi.k8s.io"},
	}})
}

func (w *world) addDisk(name string) string {
	disk, err := w.sim.AddDisk(simulator.DiskSpec{Name: name, KeepAfterDeleteVM: true})
	w.must(err)
	return disk.ID
}

// addPod runs a ReplicaSet's pod on a node, with its volume attached and mounted. It needs a controller.
func (w *world) addPod(node, name string, edits ...func(*corev1.Pod)) *pod {
	p := &pod{name: w.name + "-" + name, node: node, volume: w.addDisk(name)}
	w.addClaim(p.name, p.handle())
	w.createPod(p, edits...)
	return w.mount(p, storagev1.VolumeAttachmentSource{PersistentVolumeName: &p.name})
}

// mount attaches a pod's volume, and has kubelet report it as in use.
func (w *world) mount(p *pod, source storagev1.VolumeAttachmentSource) *pod {
	ctx, node := w.t.Context(), p.node
	attachment := &storagev1.VolumeAttachment{ObjectMeta: w.meta(p.name), Spec: storagev1.VolumeAttachmentSpec{Attacher: w.driver, NodeName: node, Source: source}}
	attachment.Annotations = map[string]string{"csi.alpha.kubernetes.io/node-id": w.ids[node]}
	w.created(w.kube.StorageV1().VolumeAttachments().Create(ctx, attachment, metav1.CreateOptions{}))
	w.must(w.publish(p.volume, node))
	w.created(w.kube.StorageV1().VolumeAttachments().Patch(ctx, p.name, types.MergePatchType, []byte(`{"status":{"attached":true}}`), metav1.PatchOptions{}, "status"))
	w.editStatus(node, func(s *corev1.NodeStatus) { s.VolumesInUse = append(s.VolumesInUse, w.inUseName(p)) })
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pods = append(w.pods, p)
	return p
}

// addClaim makes a PersistentVolume of the driver and its claim, both with this name.
func (w *world) addClaim(name, handle string) {
	w.addClaimOn(name, corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: w.driver, VolumeHandle: handle}})
}

func (w *world) addClaimOn(name string, source corev1.PersistentVolumeSource) {
	ctx := w.t.Context()
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	w.created(w.kube.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{ObjectMeta: w.meta(name), Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes, PersistentVolumeSource: source,
	}}, metav1.CreateOptions{}))
	w.created(w.kube.CoreV1().PersistentVolumeClaims(w.name).Create(ctx, &corev1.PersistentVolumeClaim{ObjectMeta: w.meta(name), Spec: corev1.PersistentVolumeClaimSpec{
		VolumeName: name, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}, metav1.CreateOptions{}))
}

func (w *world) createPod(p *pod, edits ...func(*corev1.Pod)) {
	object := &corev1.Pod{ObjectMeta: w.meta(p.name), Spec: corev1.PodSpec{
		NodeName: p.node, Containers: []corev1.Container{{Name: "app", Image: "app"}},
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: p.name}}}},
	}}
	object.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "owner", UID: "owner", Controller: new(true)}}
	for _, edit := range edits {
		edit(object)
	}
	object, err := w.kube.CoreV1().Pods(w.name).Create(w.t.Context(), object, metav1.CreateOptions{})
	w.must(err)
	p.uid = object.UID
}

func (w *world) inUseName(p *pod) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + w.driver + "^" + p.handle())
}

// handle is in capitals, as a static PersistentVolume may have it and vCenter does not.
func (p *pod) handle() string { return cmp.Or(p.path, strings.ToUpper(p.volume)) }

func (w *world) publish(volume, node string) error {
	_, err := w.controller.vc.Attach(w.t.Context(), volume, w.ids[node], vsphere.Persistent)
	return err
}

func (w *world) unpublish(p *pod) error {
	return w.controller.vc.Detach(w.t.Context(), p.volume, w.ids[p.node])
}

// evict deletes pods as the taint manager does, with a grace period of a second.
func (w *world) evict(pods ...*pod) {
	for _, p := range pods {
		w.must(w.kube.CoreV1().Pods(w.name).Delete(w.t.Context(), p.name, *metav1.NewDeleteOptions(1)))
	}
}

// object returns nil once the pod is gone, even if a successor has its name.
func (w *world) object(p *pod) *corev1.Pod {
	object, err := w.kube.CoreV1().Pods(w.name).Get(context.Background(), p.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || !assert.NoError(w.t, err) || object.UID != p.uid {
		return nil
	}
	return object
}

func (w *world) exists(p *pod) bool { return w.object(p) != nil }

// hasFailed reports that a pod is Failed, or gone.
func (w *world) hasFailed(p *pod) bool {
	object := w.object(p)
	return object == nil || object.Status.Phase == corev1.PodFailed
}

func (w *world) removeFinalizers(p *pod) {
	w.created(w.kube.CoreV1().Pods(w.name).Patch(w.t.Context(), p.name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}))
}

func (w *world) onItsVM(p *pod) bool {
	vm := w.vCenters.VM(p.node)
	return vm.Registered && slices.Contains(vm.DiskIDs(), p.volume)
}

// waitReleased waits until the attach/detach controller would detach a pod's volume at once.
func (w *world) waitReleased(p *pod) {
	w.t.Helper()
	w.eventually(p.name+" is deleted", func() bool { return !w.exists(p) })
	w.waitVolumeReleased(p)
}

func (w *world) waitVolumeReleased(p *pod) {
	w.t.Helper()
	w.eventually("Kubernetes would let go of the volume of "+p.name, func() bool {
		node, err := w.kube.CoreV1().Nodes().Get(w.t.Context(), p.node, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err := w.kube.StorageV1().VolumeAttachments().Get(w.t.Context(), p.name, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		}
		w.must(err)
		return !slices.Contains(node.Status.VolumesInUse, w.inUseName(p))
	})
}

// detach is the part of the attach/detach controller and the attacher.
func (w *world) detach(p *pod) {
	w.t.Helper()
	w.must(w.unpublish(p))
	if err := w.kube.StorageV1().VolumeAttachments().Delete(w.t.Context(), p.name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		w.must(err)
	}
}

// requireMoves waits until failover has released the pods, and takes their volumes to the spare node as Kubernetes would.
func (w *world) requireMoves(pods ...*pod) {
	w.t.Helper()
	for _, p := range pods {
		w.waitReleased(p)
		w.detach(p)
		w.must(w.publish(p.volume, w.spare))
		require.Contains(w.t, w.sim.VM(w.spare).DiskIDs(), p.volume)
	}
}

func (w *world) requireStays(pods ...*pod) {
	w.t.Helper()
	for _, p := range pods {
		require.False(w.t, w.hasFailed(p), "%s was ended", p.name)
		require.Contains(w.t, w.sim.VM(p.node).DiskIDs(), p.volume, "%s lost its disk", p.name)
		require.Contains(w.t, w.node(p.node).Status.VolumesInUse, w.inUseName(p))
	}
}

// requireUntouched requires that failover has at most marked a pod's node, or kept new pods off it.
func (w *world) requireUntouched(p *pod) {
	w.t.Helper()
	w.requireStays(p)
	require.Empty(w.t, slices.DeleteFunc(w.stepsOn(p.node), func(s string) bool { return s == "mark" || s == "cordon" }))
}
