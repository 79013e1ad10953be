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

func TestHostDiesWithoutHA(t *testing.T) {
	o, nodes := failoverLabOptions(2, "")
	o.Simulator.Timeline = simulator.ModelledTimeline().Faster(10)
	c, tainted, deleted := Exclusive(t, o), nodes[0], nodes[1]
	c.Crowd(tainted)
	writers := c.databasesOn(nodes...)
	var hosts []string
	for _, node := range nodes {
		hosts = append(hosts, c.Sim.VM(node).Host)
		require.NoError(t, c.Sim.KillHost(c.Sim.VM(node).Host))
	}
	for _, node := range nodes {
		c.WaitEvent(node, "vSphere HA does not protect it")
		assert.Empty(t, c.failoverSteps(node))
	}

	c.Step("the operator says that the hosts are off: on one Node, and on the attachment of another that has been deleted")
	c.Kubectl("taint", "node", tainted, outOfServiceTaint)
	c.Kubectl("delete", "node", deleted)
	for _, a := range c.Attachments() {
		if a.Spec.NodeName == deleted {
			c.Kubectl("annotate", "volumeattachment", a.Name, "csi.vmdk.dev/vm-off=true")
		}
	}
	moved := c.requireMoved(writers...)
	assert.Len(t, c.takeAbandoned(), len(writers))

	c.Step("the hosts return to a new controller, and their VMs boot")
	c.killController()
	for i, node := range nodes {
		require.NotEmpty(t, c.Sim.VM(node).DiskIDs())
		require.NoError(t, c.Sim.RestoreHost(hosts[i]))
		c.WaitEvent(node, "FailoverForgetDisks")
		require.Empty(t, c.Sim.VM(node).DiskIDs())
	}
	c.eachVM(c.Sim.PowerOn, nodes...)
	c.Kubectl("taint", "node", tainted, outOfServiceTaint+"-")
	for i, node := range nodes {
		c.waitRejoined(node)
		assert.Equal(t, moved[i].Writer, c.WaitWriting(moved[i].Claim).Writer)
		c.assertNoFailedWrites(moved[i])
		c.Verify(moved[i].Claim)
	}
}

// takeAbandoned accepts the attaches of disks that a dead host's VM still lists, and no other violation.
func (c *Cluster) takeAbandoned() []simulator.Violation {
	c.T.Helper()
	taken := c.Sim.TakeViolations()
	for _, v := range taken {
		require.Equal(c.T, simulator.DiskTakenFromLostHost, v.Kind, "%s", v)
	}
	return taken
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
