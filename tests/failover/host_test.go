package failover_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

var timeline = simulator.ModelledTimeline()

// underHA runs a StatefulSet's pod in a cluster with vSphere HA, whose time passes only when the test says so.
func underHA(t *testing.T, a simulator.Assumptions) (*world, *pod) {
	w := newWorldOn(t, simulator.Options{HA: []string{simulator.DefaultCluster}, Timeline: timeline, BootTime: time.Minute, ManualClock: true, Assumptions: a})
	w.advance(time.Minute)
	w.start()
	return w, w.addPod(w.lost, "db", ofStatefulSet)
}

func (w *world) advance(d time.Duration) { w.must(w.sim.Advance(d)) }

// untilHAActs follows a loss of the first host. Nothing may move before HA has had its turn.
func (w *world) untilHAActs(p *pod) {
	w.t.Helper()
	w.advance(timeline.Declared)
	w.waitHeld("VMUnreachable", "host-1")
	w.requireUntouched(p)
	w.advance(timeline.Restart - timeline.Declared)
}

func (w *world) killHost() {
	w.stopKubelet(w.lost)
	w.must(w.sim.KillHost("host-1"))
}

func TestPodsLeaveAVMThatHARestartsWhileItBoots(t *testing.T) {
	t.Parallel()
	for name, a := range map[string]simulator.Assumptions{
		"the restart comes first": {}, "vCenter notices first": {LostHostShowsEarly: true}, "under a new reference": {HAChangesTheReference: true},
	} {
		t.Run(name, func(t *testing.T) {
			a.BootingGuestsReleaseDisks = true
			w, p := underHA(t, a)
			w.killHost()
			w.untilHAActs(p)
			w.requireMoves(p)
			w.waitStep(w.lost, "release-volumes")
			assert.True(t, w.sim.VM(w.lost).Booting)
			assert.NotContains(t, w.stepsOn(w.lost), "out-of-service")
			w.kubeletReports(w.lost)
			w.waitClean(w.lost)
		})
	}
}

func TestNewLeaderCatchesARestartThatTheOldOneAwaited(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{BootingGuestsReleaseDisks: true})
	w.killHost()
	w.advance(timeline.Declared)
	w.waitHeld("VMUnreachable")
	w.controller.kill()
	w.advance(timeline.Restart)
	w.restart()
	w.requireMoves(p)
}

func TestPodStaysWhenABootingGuestKeepsItsDisk(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{})
	w.killHost()
	w.untilHAActs(p)
	w.waitHeld("RemovalFailed")
	w.kubeletReports(w.lost, p)
	w.waitClean(w.lost)
	w.requireStays(p)
}

func TestRestartMovesNothingWhileTheOldCopysKubeletLives(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{BootingGuestsReleaseDisks: true})
	w.must(w.sim.IsolateHostFrom("host-1", simulator.FromStorage))
	w.untilHAActs(p)
	require.NotEmpty(t, w.sim.VM(w.lost).OldCopies)
	w.waitClean(w.lost)
	w.requireUntouched(p)
}

func TestRestartMovesNothingWithTheCatchOff(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{BootingGuestsReleaseDisks: true})
	w.policy.CatchRestarts = false
	w.restart()
	w.killHost()
	w.untilHAActs(p)
	w.silence(w.lost)
	w.waitHeld("PodNotOptedIn")
	w.requireUntouched(p)
}

func TestHostThatIsDeclaredDeadButKeepsItsLocksKeepsItsPods(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{})
	w.must(w.sim.IsolateHostFrom("host-1", simulator.FromHeartbeats))
	w.silence(w.lost)
	w.untilHAActs(p)
	w.advance(time.Hour)
	w.requireOtherNodeFailsOver()
	w.requireUntouched(p)
	w.must(w.sim.RestoreHost("host-1"))
	w.kubeletReports(w.lost, p)
	w.waitClean(w.lost)
}

// The node's kubelet hangs throughout, so only the lack of a restart keeps the pod.
func TestMovesThatAreNoRestartMoveNothing(t *testing.T) {
	t.Parallel()
	for name, move := range map[string]func(*world){
		"a vMotion": func(w *world) { w.must(w.sim.Migrate(w.lost, "host-2")) },
		"an evacuation, after which the host goes down": func(w *world) {
			w.must(w.sim.Migrate(w.lost, "host-2"))
			w.must(w.sim.KillHost("host-1"))
			w.advance(time.Hour)
		},
		"a brief disconnect, and then a vMotion": func(w *world) {
			w.must(w.sim.IsolateHost("host-1"))
			w.advance(timeline.NotResponding)
			w.waitHeld("VMUnreachable")
			w.must(w.sim.RestoreHost("host-1"))
			w.must(w.sim.Migrate(w.lost, "host-2"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, p := underHA(t, simulator.Assumptions{VMotionChangesBootTime: true, BootingGuestsReleaseDisks: true})
			w.stopKubelet(w.lost)
			move(w)
			w.silence(w.lost)
			w.waitHeld("PodNotOptedIn")
			w.waitClean(w.lost)
			w.requireUntouched(p)
		})
	}
}

func TestVMThatHARegistersAnewIsNotTakenForOffAtOnce(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{})
	w.must(w.sim.SetHARestart(w.lost, false))
	w.killHost()
	w.setReady(w.lost, "Unknown")
	w.untilHAActs(p)
	w.waitHeld("AwaitingLocks")
	w.requireStays(p)

	w.requireMoves(p)
	w.waitStep(w.lost, "release-volumes")
	require.Contains(t, w.node(w.lost).Annotations, failover.UnreachableAnnotation)
	time.Sleep(6 * time.Second) // one more look, in which the taint would be due
	require.NotContains(t, w.stepsOn(w.lost), "out-of-service")

	w.must(w.sim.RestoreHost("host-1"))
	w.waitStep(w.lost, "out-of-service")
	w.rejoin(w.lost)
}

func TestDiskLeavesAnOriginalThatComesBackWithIt(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{FailedRestartMovesTheVM: true})
	w.must(w.sim.IsolateHostFrom("host-1", simulator.FromHeartbeats))
	w.silence(w.lost)
	w.untilHAActs(p)
	w.waitReleased(p)
	w.detach(p)

	w.must(w.sim.RestoreHost("host-1"))
	w.kubeletReports(w.lost)
	w.waitClean(w.lost)
	w.must(w.publish(p.volume, w.spare))
}

func TestControllerThatNeverSawTheVMRunWaitsWhileAHostIsLost(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{})
	w.must(w.sim.SetHARestart(w.lost, false))
	w.controller.kill()
	w.must(w.sim.IsolateHostFrom("host-1", simulator.FromHeartbeats))
	w.advance(timeline.NotResponding)
	w.restart()
	w.waitHeld("AwaitingLocks")
	w.requireStays(p)
}

func TestVMThatIsMovedAfterItsPowerOffIsSimplyOff(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{})
	w.must(w.sim.PowerOff(w.lost))
	w.requireMoves(p)
	w.must(w.sim.Migrate(w.lost, "host-3"))
	w.must(w.sim.KillHost("host-1"))
	w.advance(time.Hour)
	w.silence(w.lost)
	w.waitStep(w.lost, "out-of-service")
}

func TestVMThatIsDestroyedAfterItsRestartIsGone(t *testing.T) {
	w, p := underHA(t, simulator.Assumptions{})
	w.killHost()
	w.untilHAActs(p)
	w.waitHeld("RemovalFailed")
	w.must(w.sim.PowerOff(w.lost))
	w.must(w.sim.Destroy(w.lost))
	w.requireMoves(p)
}
