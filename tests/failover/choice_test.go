package failover_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// setOnNamespace gives the world's Namespace the setting, among its "annotations" or its "labels".
func (w *world) setOnNamespace(among, value string) {
	patch := `{"metadata": {"` + among + `": {"` + failover.SettingKey + `": "` + value + `"}}}`
	w.created(w.kube.CoreV1().Namespaces().Patch(w.t.Context(), w.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

// inClass puts a pod's volume into a StorageClass of its own that has the setting.
func (w *world) inClass(value string, p *pod) *pod {
	class := &storagev1.StorageClass{ObjectMeta: w.meta(p.name), Provisioner: w.driver}
	class.Annotations = map[string]string{failover.SettingKey: value}
	w.created(w.kube.StorageV1().StorageClasses().Create(w.t.Context(), class, metav1.CreateOptions{}))
	patch := `{"spec": {"storageClassName": "` + p.name + `"}}`
	w.created(w.kube.CoreV1().PersistentVolumes().Patch(w.t.Context(), p.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	return p
}

func (w *world) requireHeld(p *pod, words ...string) {
	w.t.Helper()
	w.waitEvent(p.name, words...)
	w.requireStays(p)
}

func TestStorageClassChoosesForPodsThatDoNot(t *testing.T) {
	w, plain := running(t)
	optedIn, optedOut := w.inClass("true", w.addPod(w.lost, "in", ofStatefulSet)), w.inClass("false", w.addPod(w.lost, "out"))
	insists, declines := w.inClass("false", w.addPod(w.lost, "insists", annotated("true"))), w.inClass("true", w.addPod(w.lost, "declines", annotated("false")))
	misspelt := w.inClass("true", w.addPod(w.lost, "misspelt", ofStatefulSet, annotated("no")))
	w.addClaim(w.name+"-second", w.addDisk("second"))
	halfIn := w.inClass("true", w.addPod(w.lost, "half", ofStatefulSet, func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "second", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: w.name + "-second"},
		}})
	}))
	w.silence(w.lost)
	w.evict(optedOut, declines, misspelt, halfIn, plain, optedIn, insists)

	w.requireMoves(plain, optedIn, insists)
	w.requireHeld(optedOut, "FailoverHeldOptedOut", "its StorageClass "+optedOut.name)
	w.requireHeld(declines, "FailoverHeldOptedOut")
	w.requireHeld(misspelt, "FailoverHeldPodNotOptedIn")
	w.requireHeld(halfIn, "FailoverHeldPodNotOptedIn")
}

func TestNamespaceIsNearerThanTheClassAndFartherThanThePod(t *testing.T) {
	w, plain := running(t)
	w.setOnNamespace("labels", "false")
	classIn, classOut := w.inClass("true", w.addPod(w.lost, "class-in")), w.inClass("false", w.addPod(w.lost, "class-out", ofStatefulSet))
	insists, declines := w.addPod(w.lost, "insists", annotated("true")), w.addPod(w.lost, "declines", annotated("false"))
	w.silence(w.lost)
	w.evict(plain, classIn, classOut, declines, insists)
	w.requireMoves(insists)
	for _, p := range []*pod{plain, classIn, classOut} {
		w.requireHeld(p, "FailoverHeldOptedOut", "its Namespace")
	}

	w.setOnNamespace("labels", "")
	w.setOnNamespace("annotations", "true")
	w.requireMoves(plain, classIn, classOut)
	w.requireHeld(declines, "FailoverHeldOptedOut")
}

func TestRoleThatCannotReadNamespacesStopsNothingAndOptsNothingIn(t *testing.T) {
	w := newWorld(t)
	w.hidesNamespaces = true
	w.start()
	plain, classIn := w.addPod(w.lost, "plain"), w.inClass("true", w.addPod(w.lost, "class-in", ofStatefulSet))
	w.silence(w.lost)
	w.evict(classIn, plain)
	w.requireMoves(plain)
	w.requireHeld(classIn, "FailoverHeldPodNotOptedIn")
}

func (w *world) labelMode(node, mode string) {
	w.editNode(node, func(n *corev1.Node) { n.Labels[failover.ModeLabel] = mode })
}

func TestNodeLabelOverridesTheMode(t *testing.T) {
	w, p := running(t)
	w.sim.Grant(simulator.PowerOff)
	w.labelMode(w.lost, "poweroff")
	w.silence(w.lost)
	w.waitHeld("WaitMode", `"poweroff"`)
	w.requireUntouched(p)
	w.labelMode(w.lost, "power-off")
	w.requireMoves(p)
	w.waitStep(w.lost, "out-of-service")
}
