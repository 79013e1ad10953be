package failover_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// The replicas here resolve a path only when a test has them do it, so one that has just started knows none.
// Only one world can have the official driver's name. The others have paths as the handles of CSI volumes.

func (w *world) resolve(path string) string {
	id, err := w.controller.paths.Resolve(w.t.Context(), w.controller.vc, path)
	w.must(err)
	return id
}

// addPodByPath runs a pod on the lost node, and leaves its path unresolved.
func (w *world) addPodByPath(name string, edits ...func(*corev1.Pod)) *pod {
	disk, _ := w.sim.Disk(w.addDisk(name))
	p := &pod{name: w.name + "-" + name, node: w.lost, volume: disk.ID, path: disk.Path}
	w.addClaim(p.name, p.path)
	w.createPod(p, edits...)
	return w.mount(p, storagev1.VolumeAttachmentSource{PersistentVolumeName: &p.name})
}

func runningByPath(t *testing.T, edits ...func(*corev1.Pod)) (*world, *pod) {
	w := newWorld(t)
	w.start()
	return w, w.addPodByPath("app", edits...)
}

// takenOver is a pod on the lost node, whose plain VMDK has been attached by another driver.
func (w *world) takenOver(name string) *pod {
	disk, err := w.sim.AddVMDK("kubevols/"+name+".vmdk", simulator.DiskSpec{})
	w.must(err)
	w.must(w.sim.Attach(w.lost, disk.Path))
	return &pod{name: w.name + "-" + name, node: w.lost, path: disk.Path, volume: w.resolve(disk.Path)}
}

func TestInTreeVolumesFailOver(t *testing.T) {
	w := newWorld(t)
	w.driver = takeover.DriverName
	for node := range w.ids {
		w.deleteCSINode(node)
		w.registerPlugin(node)
	}
	w.start()
	claimed, inline := w.takenOver("claimed"), w.takenOver("inline")
	w.addClaimOn(claimed.name, corev1.PersistentVolumeSource{VsphereVolume: &corev1.VsphereVirtualDiskVolumeSource{VolumePath: claimed.path}})
	w.createPod(claimed, ofStatefulSet)
	w.mount(claimed, storagev1.VolumeAttachmentSource{PersistentVolumeName: &claimed.name})
	w.createPod(inline, func(p *corev1.Pod) {
		p.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{VsphereVolume: &corev1.VsphereVirtualDiskVolumeSource{VolumePath: inline.path}}
	})
	w.mount(inline, storagev1.VolumeAttachmentSource{InlineVolumeSpec: &corev1.PersistentVolumeSpec{
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: w.driver, VolumeHandle: inline.path}},
	}})
	w.must(w.sim.MoveDisk(inline.volume, simulator.DefaultDatastore))

	w.silence(w.lost)
	w.evict(inline)
	w.requireMoves(inline)
	w.requireStays(claimed)
	w.must(w.sim.PowerOff(w.lost))
	w.requireMoves(claimed)
	w.rejoin(w.lost)
}

func TestUnresolvedPathKeepsOnlyItsOwnPodOnARunningVM(t *testing.T) {
	w, unresolved := runningByPath(t)
	other := w.addPod(w.lost, "other")
	w.silence(w.lost)
	w.evict(unresolved, other)
	w.requireMoves(other)
	w.waitEvent(unresolved.name, "FailoverHeldOtherStorage")
	w.requireStays(unresolved)

	w.resolve(unresolved.path)
	w.requireMoves(unresolved)
}

func TestUnresolvedPathIsNotFencedOnceItsVMRunsAgain(t *testing.T) {
	w, p := runningByPath(t)
	w.addPod(w.lost, "other")
	race := w.at("after fence", func() {
		w.controller.kill()
		w.must(w.sim.PowerOn(w.lost))
	})
	w.must(w.sim.PowerOff(w.lost))
	race()
	w.restart()
	w.waitClean(w.lost)
	w.requireStays(p)
}

func TestUnresolvedPathAloneDoesNotProveAVMGone(t *testing.T) {
	w, p := runningByPath(t)
	w.stopKubelet(w.lost)
	w.must(w.sim.Destroy(w.lost))
	w.waitHeld("VMNotFound", p.path)
	require.False(t, w.hasFailed(p))

	w.resolve(p.path)
	w.requireMoves(p)
}

func TestNewLeaderFinishesTheFenceOfAPathThatItHasNotResolved(t *testing.T) {
	w, p := runningByPath(t)
	w.resolve(p.path)
	crash := w.at("after remove-disks", w.controller.kill)
	w.silence(w.lost)
	w.evict(p)
	crash()
	w.restart()
	w.waitReleased(p)
	require.ErrorContains(t, w.publish(p.volume, w.lost), "was fenced")
	w.requireMoves(p)
}

func TestDiskThatGoesByAPathAndItsIDIsFencedOnce(t *testing.T) {
	w, byPath := runningByPath(t)
	byID := &pod{name: w.name + "-by-id", node: w.lost, volume: w.resolve(byPath.path)}
	w.addClaim(byID.name, byID.handle())
	w.createPod(byID, ofStatefulSet)
	w.mount(byID, storagev1.VolumeAttachmentSource{PersistentVolumeName: &byID.name})
	w.silence(w.lost)
	w.evict(byPath)
	w.waitEvent(byPath.name, "shares a volume")
	w.requireStays(byPath, byID)

	w.must(w.sim.PowerOff(w.lost))
	w.waitReleased(byID)
	w.requireMoves(byPath)
}

// It waits out the minute for which a host must have been lost.
func TestPathLeavesADeadHostOnlyUnderItsDisksID(t *testing.T) {
	w, p := runningByPath(t, ofStatefulSet)
	unresolved := w.addPodByPath("unresolved", ofStatefulSet)
	w.resolve(p.path)
	w.killHost()
	w.setReady(w.lost, corev1.ConditionUnknown)
	w.sayOff(p)
	w.evict(unresolved)
	w.requireMovesFromDeadHost(p)
	w.waitEvent(w.lost, unresolved.path, "is not known")
	require.False(t, w.isAbandoned(unresolved))
	w.requireStays(unresolved)
	_, err := w.controller.paths.ResolveForDetach(t.Context(), w.controller.vc, unresolved.path, w.ids[w.lost])
	require.ErrorIs(t, err, vsphere.ErrUnavailable)

	// A controller that knows neither path, and has no Node to go by, still takes the disk off the old VM.
	w.deleteNode(w.lost)
	w.policy.Enabled = false
	w.restart()
	w.must(w.sim.RestoreHost("host-1"))
	w.waitSwept(p)
	pv, err := w.kube.CoreV1().PersistentVolumes().Get(t.Context(), p.name, metav1.GetOptions{})
	w.must(err)
	require.Empty(t, pv.Annotations)
	w.must(w.sim.PowerOn(w.lost))
}
