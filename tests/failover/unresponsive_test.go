package failover_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

func runningUnder(t *testing.T, mode failover.Mode, delay time.Duration) (*world, *pod) {
	w := newWorld(t)
	w.policy.Unresponsive, w.policy.PowerOffDelay = mode, delay
	w.start()
	return w, w.addPod(w.lost, "app")
}

func TestDetachTakesOnlyEvictedPodsThatMayRunTwice(t *testing.T) {
	w, replaced := running(t)
	optedIn := w.addPod(w.lost, "opted-in", ofStatefulSet, annotated("true"))
	stateful, optedOut := w.addPod(w.lost, "stateful", ofStatefulSet), w.addPod(w.lost, "opted-out", annotated("false"))
	staysPut, mixed := w.addPod(w.lost, "tolerant", tolerant), w.addPod(w.lost, "mixed", withNFS)
	w.addClaim(w.name+"-share", "file:53bf6fb7-fe9f-4bf8-9fd8-7a589bf77760")
	sharing := w.addPod(w.lost, "with-a-share", func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "share", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: w.name + "-share"},
		}})
	})
	notEvicted := w.addPod(w.lost, "not-evicted")
	w.silence(w.lost)
	w.waitEvent(replaced.name, "FailoverHeldAwaitingEviction")
	w.requireUntouched(replaced)

	w.evict(stateful, optedOut, staysPut, mixed, sharing, replaced, optedIn)
	w.requireMoves(replaced, optedIn)
	for p, reason := range map[*pod]string{
		stateful: "PodNotOptedIn", optedOut: "OptedOut", staysPut: "OptedOut", mixed: "OtherStorage", sharing: "OtherStorage",
		notEvicted: "AwaitingEviction",
	} {
		w.waitEvent(p.name, "FailoverHeld"+reason)
		w.requireStays(p)
	}
	assert.NotContains(t, w.stepsOn(w.lost), "out-of-service")

	w.must(w.sim.PowerOff(w.lost))
	w.requireMoves(stateful, optedOut, mixed, sharing, notEvicted)
	w.requireStays(staysPut)
}

// The out-of-service taint has Kubernetes detach other drivers' volumes, which a running guest may still write to.
func TestVacatedNodeIsOutOfServiceOnlyOnceItsVMIsOff(t *testing.T) {
	w, p := running(t)
	w.silence(w.lost)
	w.evict(p)
	w.requireMoves(p)
	w.waitStep(w.lost, "release-volumes")

	// The taint follows a pause. A node that is lost later has sat that pause out by the time it has its own taint.
	w.requireOtherNodeFailsOver()
	w.outOfService(w.third)
	require.NotContains(t, w.stepsOn(w.lost), "out-of-service")

	w.must(w.sim.PowerOff(w.lost))
	w.waitStep(w.lost, "out-of-service")
}

func TestDetachResumesAfterEachStep(t *testing.T) {
	t.Parallel()
	for _, moment := range after(unresponsiveSteps) {
		t.Run(moment, func(t *testing.T) {
			w, p := running(t)
			killed := w.at(moment, w.controller.kill)
			w.silence(w.lost)
			w.evict(p)
			killed()
			w.restart()
			w.requireMoves(p)
			w.waitStep(w.lost, "release-volumes")
			// A new leader gives kubelet its time anew, and meanwhile cancels a fence that has taken no disk yet.
			steps := slices.DeleteFunc(w.stepsOn(w.lost), func(s string) bool { return s == "amend" || s == "unfence" })
			if moment == "after fence" {
				steps = slices.Compact(steps)
			}
			assert.Equal(t, unresponsiveSteps, steps)
			w.kubeletReports(w.lost)
			w.waitClean(w.lost)
		})
	}
}

func TestKubeletBackBeforeTheRemovalKeepsItsDisk(t *testing.T) {
	w, p := running(t)
	race := w.at("after fence", func() { w.kubeletReports(w.lost, p) })
	w.silence(w.lost)
	w.evict(p)
	race()
	w.waitEvent(w.lost, "FailoverCancel")
	w.waitClean(w.lost)
	w.requireStays(p)
}

func TestKubeletBackAfterTheRemovalGetsNoPodUntilItHasUnmounted(t *testing.T) {
	w, p := running(t)
	race := w.at("after delete-pod", func() { w.kubeletReports(w.lost, p) })
	w.silence(w.lost)
	w.evict(p)
	race()
	// Kubelet has listed the volume again, which must not hold up the detach.
	w.waitReleased(p)
	w.detach(p)
	w.kubeletReports(w.lost, p)
	w.requireOtherNodeFailsOver()
	require.True(t, hasTaint(w.node(w.lost), failover.FencedTaint))
	require.ErrorIs(t, w.publish(p.volume, w.lost), vsphere.ErrUnavailable)

	w.kubeletReports(w.lost)
	w.waitClean(w.lost)
	w.must(w.publish(p.volume, w.lost))
}

func TestPowerOffModeMovesAnyPodOnceTheVMIsOff(t *testing.T) {
	w, p := runningUnder(t, failover.PowerOff, time.Second)
	killed := w.at("after power-off", w.controller.kill)
	w.silence(w.lost)
	killed()
	w.restart()
	w.requireMoves(p)
	w.waitStep(w.lost, "out-of-service")
	assert.Equal(t, slices.Concat([]string{"power-off"}, poweredOffSteps, []string{"out-of-service"}), w.stepsBesideRemoval(w.lost))
	w.rejoin(w.lost)
}

func TestPowerOffModeWaitsOutItsDelay(t *testing.T) {
	w, p := runningUnder(t, failover.PowerOff, time.Hour)
	w.silence(w.lost)
	w.waitHeld("PowerOffDelay")
	w.kubeletReports(w.lost, p)
	w.eventually("the hold ends", func() bool { return w.controller.metric("held_nodes", "PowerOffDelay") == 0 })
	w.requireUntouched(p)
}

func TestPowerOffModeSparesABootingVM(t *testing.T) {
	w, p := runningUnder(t, failover.PowerOff, 0)
	w.stopKubelet(w.lost)
	w.duringOutage(func() {
		w.must(w.sim.PowerOff(w.lost))
		w.must(w.sim.PowerOn(w.lost))
	})
	w.editStatus(w.lost, func(s *corev1.NodeStatus) {
		s.Conditions = readyCondition(corev1.ConditionUnknown)
		s.Conditions[0].LastHeartbeatTime.Time = time.Now().Add(-time.Minute)
		s.Conditions[0].LastTransitionTime.Time = time.Now().Add(time.Second)
	})
	w.waitHeld("PowerOffDelay")
	w.requireOtherNodeFailsOver()
	w.requireUntouched(p)
}

func TestWaitModeLeavesARunningVMAlone(t *testing.T) {
	w, p := runningUnder(t, failover.Wait, 0)
	w.evict(p)
	w.silence(w.lost)
	w.waitHeld("WaitMode")
	w.requireUntouched(p)
	w.must(w.sim.PowerOff(w.lost))
	w.requireMoves(p)
}

func TestSuspendedVMIsLeftAloneUnderDetach(t *testing.T) {
	w, p := running(t)
	w.must(w.sim.Suspend(w.lost))
	w.evict(p)
	w.silence(w.lost)
	w.waitHeld("VMSuspended")
	w.requireUntouched(p)
}

func TestSuspendedVMIsPoweredOffUnderPowerOff(t *testing.T) {
	w, p := runningUnder(t, failover.PowerOff, 0)
	w.must(w.sim.Suspend(w.lost))
	w.silence(w.lost)
	w.requireMoves(p)
	assert.Equal(t, types.VirtualMachinePowerStatePoweredOff, w.sim.VM(w.lost).Power)
}
