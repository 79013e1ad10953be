//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestKubeletStopped(t *testing.T) {
	t.Parallel()
	t.Run("detach", func(t *testing.T) {
		// With a fourth node, no more than half are Not Ready.
		c, nodes := failoverLab(t, 3, "")
		c.installGates()
		t.Run("pods move, and kubelet cleans up", func(t *testing.T) {
			t.Parallel()
			detachMovesPods(c.Sub(t), nodes[0])
		})
		t.Run("a replacement never gets the dead mount", func(t *testing.T) {
			t.Parallel()
			kubeletReturnsAfterTheRemoval(c.Sub(t), nodes[1])
		})
	})

	t.Run("power-off", func(t *testing.T) {
		c, nodes := failoverLab(t, 1, "failover: {unresponsiveNode: power-off, powerOffDelay: 1s}")
		writers := c.databasesOn(nodes...)
		require.NoError(t, c.Node(nodes[0]).StopKubelet())
		c.requireMoved(writers...)
		require.Equal(t, types.VirtualMachinePowerStatePoweredOff, c.Sim.VM(nodes[0]).Power)
		c.eachVM(c.Sim.PowerOn, nodes...)
		c.waitRejoined(nodes[0])
	})

	t.Run("wait", func(t *testing.T) {
		c, nodes := failoverLab(t, 1, "failover: {unresponsiveNode: wait}")
		node := c.Node(nodes[0])
		writer := c.WaitWriting(c.Deployment(placed("web", node.Name, refuge, evictedAfter(0)))[0])
		require.NoError(t, node.StopKubelet())
		c.WaitEvent(node.Name, "FailoverHeldWaitMode")
		c.waitGraceOver(writer)
		c.requireKept(writer)
		assert.Equal(t, writer.Writer, c.WaitWriting(writer.Claim).Writer)
		assert.Empty(t, c.failoverSteps(node.Name))

		require.NoError(t, node.StartKubelet())
		c.requireMoved(writer)
		c.assertNoFailedWrites(writer)
	})
}

// waitGraceOver waits until a writer's pod is evicted, and failover has had time to take it.
func (c *Cluster) waitGraceOver(writer Report) {
	c.T.Helper()
	c.Eventually("the grace period of "+writer.Pod+" is well over", func() error {
		pod, err := c.Client.CoreV1().Pods(c.Namespace).Get(c.Context(), writer.Pod, metav1.GetOptions{})
		require.NoError(c.T, err)
		return Expect(pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > 5*time.Second, "it ends at %v", pod.DeletionTimestamp)
	})
}

func detachMovesPods(c *Cluster, name string) {
	node := c.Node(name)
	writers := c.WaitAllWriting(slices.Concat(
		c.StatefulSet(placed("db", name, refuge, evictedAfter(0))),
		c.StatefulSet(placed("annotated", name, refuge, evictedAfter(0), failoverAnnotation("true"))),
		c.Deployment(placed("web", name, refuge, evictedAfter(0))))...)
	staying, moving := writers[0], writers[1:]

	c.Step("stopping kubelet on %s", name)
	require.NoError(c.T, node.StopKubelet())
	for _, old := range moving {
		c.requireMoved(old)
		c.WaitReport(old.Claim, "fails its old writer, which still runs", func(r Report) bool { return r.Writer == old.Writer && r.Error != "" })
	}
	c.WaitEvent(staying.Pod, "FailoverHeldPodNotOptedIn")
	c.waitGraceOver(staying)
	c.requireKept(staying)
	c.assertNoFailedWrites(staying)
	assert.NotContains(c.T, c.failoverSteps(name), "FailoverOutOfService")

	c.Step("starting kubelet on %s", name)
	require.NoError(c.T, node.StartKubelet())
	c.WaitNewWriter(staying)
	c.waitRejoined(name)
	for _, old := range writers {
		c.Verify(old.Claim)
	}
}

func kubeletReturnsAfterTheRemoval(c *Cluster, name string) {
	node := c.Node(name)
	old := c.WaitWriting(c.Deployment(Workload{Name: "pinned", Node: name, Edit: evictedAfter(0)})[0])
	g := c.closeGate("release-volumes", old)
	require.NoError(c.T, node.StopKubelet())
	g.waitReached()

	c.Step("starting kubelet on %s, whose disk has just gone", name)
	require.NoError(c.T, node.StartKubelet())
	g.open()
	c.WaitNewWriter(old)
	for _, failed := range c.FailedWrites(old.Claim) {
		require.Equal(c.T, old.PodUID, failed.PodUID, "the replacement got the dead mount")
	}
	c.Verify(old.Claim)
	c.waitRejoined(name)
}
