package failover_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const rebootingAnnotation, rebootedAtAnnotation = "csi.vmdk.dev/rebooting", "csi.vmdk.dev/rebooted-at"

func rebooting(t *testing.T, privileges ...string) (*world, *pod) {
	w := newWorld(t)
	w.policy.Unresponsive, w.policy.RebootInterval = failover.Reboot, time.Hour
	for _, privilege := range privileges {
		w.sim.Grant(privilege)
	}
	w.start()
	return w, w.addPod(w.lost, "db", ofStatefulSet)
}

func (w *world) isOn(node string) bool {
	return w.sim.VM(node).Power == types.VirtualMachinePowerStatePoweredOn
}

// waitRebooted waits until the VM is on again, and has its kubelet report.
func (w *world) waitRebooted(name string) {
	w.t.Helper()
	w.waitStep(name, "power-on")
	w.kubeletReports(name)
	w.eventually(name+" has only the time of its reboot left", func() bool {
		node := w.node(name)
		return len(node.Spec.Taints) == 0 && len(node.Annotations) == 1 && node.Annotations[rebootedAtAnnotation] != ""
	})
}

func TestRebootResumesAfterEachStep(t *testing.T) {
	t.Parallel()
	for _, moment := range after([]string{"begin-reboot", "power-off", "fence", "release-volumes", "count-reboot", "power-on"}) {
		t.Run(moment, func(t *testing.T) {
			w, p := rebooting(t, simulator.PowerOff, simulator.PowerOn)
			killed := w.at(moment, w.controller.kill)
			w.silence(w.lost)
			killed()
			w.restart()
			w.requireMoves(p)
			w.waitRebooted(w.lost)
			assert.True(t, w.isOn(w.lost))
			power := slices.DeleteFunc(w.stepsOn(w.lost), func(s string) bool { return s != "power-off" && s != "power-on" && s != "out-of-service" })
			assert.Equal(t, []string{"power-off", "power-on"}, power)
		})
	}
}

func TestNodeThatHangsAgainSoonStaysOff(t *testing.T) {
	w, p := rebooting(t, simulator.PowerOff, simulator.PowerOn)
	w.silence(w.lost)
	w.requireMoves(p)
	w.waitRebooted(w.lost)

	w.restart() // the limit is on the Node, not in the leader
	next := w.addPod(w.lost, "next")
	time.Sleep(time.Second) // so that kubelet's last report, in whole seconds, is from after the boot
	w.kubeletReports(w.lost, next)
	w.silence(w.lost)
	w.requireMoves(next)
	w.waitEvent(w.lost, "FailoverPowerOff", "it stays off")
	w.waitStep(w.lost, "out-of-service")
	assert.False(t, w.isOn(w.lost))
}

func TestRebootModeLeavesOffWhatSomeoneElsePoweredOff(t *testing.T) {
	w, p := rebooting(t, simulator.PowerOff, simulator.PowerOn)
	w.must(w.sim.PowerOff(w.lost))
	w.silence(w.lost)
	w.requireMoves(p)
	w.waitStep(w.lost, "out-of-service")
	assert.False(t, w.isOn(w.lost))
}

func TestKubeletBackBeforeThePowerOffEndsTheReboot(t *testing.T) {
	w, p := rebooting(t, simulator.PowerOff, simulator.PowerOn)
	race := w.at("after begin-reboot", func() { w.kubeletReports(w.lost, p) })
	w.silence(w.lost)
	race()
	w.waitStep(w.lost, "end-reboot")
	require.NotContains(t, w.node(w.lost).Annotations, rebootingAnnotation)
	require.NotContains(t, w.stepsOn(w.lost), "power-off")
	w.requireStays(p)

	// That was no reboot, so the limit allows one.
	w.silence(w.lost)
	w.requireMoves(p)
	w.waitRebooted(w.lost)
}

func TestRefusedPowerOnIsReportedAndHoldsUpNoPod(t *testing.T) {
	w, p := rebooting(t, simulator.PowerOff)
	w.silence(w.lost)
	w.requireMoves(p)
	w.waitHeld("StepFailed", simulator.PowerOn)
	w.sim.Grant(simulator.PowerOn)
	w.waitRebooted(w.lost)
}

func TestNewLeaderMovesThePodsBeforeItPowersOnThoughAnotherHostIsLost(t *testing.T) {
	w, p := rebooting(t, simulator.PowerOff, simulator.PowerOn)
	w.must(w.sim.IsolateHost("host-3"))
	killed := w.at("after power-off", w.controller.kill)
	w.silence(w.lost)
	killed()
	w.restart()
	w.waitStep(w.lost, "power-on")
	require.False(t, w.onItsVM(p))
}
