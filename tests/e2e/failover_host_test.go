//go:build e2e

package e2e

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// underHA has vSphere HA restart a dead host's VMs after 30 s. Their guests take a minute to boot, and give up disks meanwhile.
func underHA(o lab.Options) lab.Options {
	o.Simulator.HA, o.Simulator.Timeline, o.Simulator.BootTime = []string{simulator.DefaultCluster}, simulator.ModelledTimeline(), time.Minute
	o.Simulator.Assumptions.BootingGuestsReleaseDisks = true
	return o
}

func TestHostDiesWithHA(t *testing.T) {
	o, nodes := failoverLabOptions(1, "")
	c, node := Exclusive(t, underHA(o)), nodes[0]
	c.Crowd(node)
	writer := c.databasesOn(node)[0]

	require.NoError(t, c.Sim.KillHost(c.Sim.VM(node).Host))
	c.requireMoved(writer)

	assert.True(t, c.Sim.VM(node).Booting, "the pod waited for the boot")
	c.waitRejoined(node)
	assert.Empty(t, c.Sim.VM(node).DiskIDs())
	assert.NotContains(t, c.failoverSteps(node), "FailoverOutOfService")
}

func TestIsolatedHostKeepsItsPods(t *testing.T) {
	o, nodes := failoverLabOptions(2, "")
	o = underHA(o)
	o.Simulator.Timeline, o.Simulator.Assumptions.VMotionChangesBootTime = o.Simulator.Timeline.Faster(10), true
	o.Simulator.Hosts = append(o.Simulator.Hosts, simulator.HostSpec{Name: "spare"})
	c := Exclusive(t, o)
	writers := c.databasesOn(nodes...)
	isolated, moving := nodes[0], nodes[1]

	c.Step("cutting a live host off, so that HA declares it dead and fails to restart its VM")
	cutOff := c.Sim.VM(isolated).Host
	require.NoError(t, c.Sim.IsolateHostFrom(cutOff, simulator.FromHeartbeats))
	c.WaitEvent(isolated, "FailoverHeldVMUnreachable")

	c.Step("disconnecting another host briefly, evacuating it, and shutting it down")
	evacuated := c.Sim.VM(moving).Host
	require.NoError(t, c.Sim.IsolateHost(evacuated))
	c.WaitEvent(moving, "FailoverHeldVMUnreachable")
	require.NoError(t, c.Sim.RestoreHost(evacuated))
	require.NoError(t, c.Sim.Migrate(moving, "spare"))
	require.NoError(t, c.Sim.KillHost(evacuated))

	c.Consistently("failover takes no step", 25*time.Second, func() error {
		steps := append(c.failoverSteps(isolated), c.failoverSteps(moving)...)
		return Expect(len(steps) == 0, "it took %v", steps)
	})
	require.NoError(t, c.Sim.RestoreHost(cutOff))
	for _, writer := range writers {
		c.waitRejoined(writer.Node)
		c.requireKept(writer)
		assert.Equal(t, writer.Writer, c.WaitWriting(writer.Claim).Writer)
		c.assertNoFailedWrites(writer)
	}
}

// measureHostLosses kills the host of a StatefulSet's node, again and again. With the catch off, the pod waits for its VM's boot.
func measureHostLosses(b *testing.B, catch bool) {
	o, nodes := failoverLabOptions(2, map[bool]string{false: "failover: {atHARestart: false}"}[catch])
	// HA restarts a VM on the emptiest host.
	o.Simulator.Hosts = append(o.Simulator.Hosts, simulator.HostSpec{Name: "spare"})
	s := newSeries(b, underHA(o))
	claim := s.StatefulSet(placed("db", nodes[0], nodes[1]))[0]
	moments := s.moments(cmp.Or(*failoverRuns, 3), defaultStatusPeriod)
	for run, moment := range moments {
		s.RunningCrowd(nodes...)
		old := s.WaitWriting(claim)
		host, receiver := s.Sim.VM(old.Node).Host, nodes[0]
		if receiver == old.Node {
			receiver = nodes[1]
		}
		s.waitStatusReport(receiver)
		time.Sleep(moment)
		start := time.Now()
		require.NoError(b, s.Sim.KillHost(host))
		// The old pod may never have been seen as not Ready, so a run ends with the first write after the loss.
		next := s.WaitNewWriter(old)
		s.add(map[phase]float64{phaseReady: time.Since(start).Seconds()})

		require.Equal(b, catch, next.Node == receiver)
		if catch {
			s.ExpectReplaced(old)
		}
		s.Verify(claim)
		if run < len(moments)-1 {
			s.waitRejoined(old.Node)
			require.NoError(b, s.Sim.RestoreHost(host))
			require.NoError(b, s.WaitDriver(s.Context()))
		}
	}
	s.report()
}
