//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmware/govmomi/vim25/types"
	corev1 "k8s.io/api/core/v1"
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

	t.Run("other modes", func(t *testing.T) {
		c, nodes := failoverLab(t, 3, "failover: {unresponsiveNode: power-off, powerOffDelay: 1s}")
		c.Sim.Grant(simulator.PowerOff)
		t.Run("power-off", func(t *testing.T) {
			t.Parallel()
			c, node := c.Sub(t), nodes[0]
			writers := c.databasesOn(node)
			require.NoError(t, c.Node(node).StopKubelet())
			c.requireMoved(writers...)
			require.Equal(t, types.VirtualMachinePowerStatePoweredOff, c.Sim.VM(node).Power)
			c.eachVM(c.Sim.PowerOn, node)
			c.waitRejoined(node)
		})
		t.Run("wait, by the Node's label", func(t *testing.T) {
			t.Parallel()
			c, node := c.Sub(t), c.Node(nodes[1])
			c.Kubectl("label", "node", node.Name, failover.ModeLabel+"=wait")
			writer := c.WaitWriting(c.Deployment(placed("web", node.Name, refuge, evictedAfter(taintLag)))[0])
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
	})
}

func TestPowerOffSparesLiveNodes(t *testing.T) {
	const delay = 30 * time.Second
	// With a fourth node, no more than half are Not Ready.
	c, nodes := failoverLab(t, 3, "failover: {unresponsiveNode: power-off, powerOffDelay: "+delay.String()+"}")
	c.Sim.Grant(simulator.PowerOff)
	// staysOn watches a writer's node until well after the delay that began when the node turned Not Ready.
	staysOn := func(c *Cluster, writer Report, notReady time.Time) {
		c.T.Helper()
		c.Consistently(writer.Node+" is on", time.Until(notReady.Add(delay+10*time.Second)), func() error {
			power := c.Sim.VM(writer.Node).Power
			return Expect(power == types.VirtualMachinePowerStatePoweredOn, "it is %s", power)
		})
		c.requireKept(writer)
		assert.Equal(c.T, writer.Writer, c.WaitWriting(writer.Claim).Writer)
		assert.Empty(c.T, c.failoverSteps(writer.Node))
	}

	t.Run("a live kubelet reports that it has no network", func(t *testing.T) {
		t.Parallel()
		c, node := c.Sub(t), nodes[0]
		writer := c.databasesOn(node)[0]
		require.NoError(t, c.Node(node).BreakPodNetwork())
		staysOn(c, writer, c.waitReadyCondition(node, corev1.ConditionFalse))
		c.WaitEvent(node, "FailoverHeldKubeletAlive")
		require.NoError(t, c.Node(node).MendPodNetwork())
		c.waitRejoined(node)
	})

	t.Run("kubelet is back within the delay", func(t *testing.T) {
		t.Parallel()
		c, node := c.Sub(t), nodes[1]
		writer := c.databasesOn(node)[0]
		require.NoError(t, c.Node(node).StopKubelet())
		notReady := c.waitReadyCondition(node, corev1.ConditionUnknown)
		c.WaitEvent(node, "FailoverHeldPowerOffDelay")
		require.NoError(t, c.Node(node).StartKubelet())
		staysOn(c, writer, notReady)
		c.waitRejoined(node)
	})
}

// waitReadyCondition waits until a Node's Ready condition has that status, and returns since when it has.
func (c *Cluster) waitReadyCondition(name string, status corev1.ConditionStatus) (since time.Time) {
	c.T.Helper()
	c.Eventually(name+" has Ready="+string(status), func() error {
		node, err := c.Client.CoreV1().Nodes().Get(c.Context(), name, metav1.GetOptions{})
		require.NoError(c.T, err)
		ready := node.Status.Conditions[slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })]
		since = ready.LastTransitionTime.Time
		return Expect(ready.Status == status, "it is %s", ready.Status)
	})
	return since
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
		c.StatefulSet(placed("db", name, refuge, evictedAfter(taintLag))),
		c.StatefulSet(placed("annotated", name, refuge, evictedAfter(taintLag), failoverAnnotation("true"))),
		c.Deployment(placed("web", name, refuge, evictedAfter(taintLag))))...)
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
	c.ExpectReplaced(staying)
	c.WaitNewWriter(staying)
	c.waitRejoined(name)
	for _, old := range writers {
		c.Verify(old.Claim)
	}
}

func kubeletReturnsAfterTheRemoval(c *Cluster, name string) {
	node := c.Node(name)
	// Failover takes only a pod that another node admits. The refuge stops doing so once the disk is removed,
	// so that the replacement has to come back to this node.
	c.Kubectl("label", "node", name, refuge, "admits=returning")
	admitted := func(t *corev1.PodTemplateSpec) { t.Spec.NodeSelector = map[string]string{"admits": "returning"} }
	old := c.WaitWriting(c.StatefulSet(placed("returning", name, refuge, admitted, evictedAfter(taintLag), failoverAnnotation("true")))[0])
	require.Equal(c.T, name, old.Node)
	g := c.closeGate("fail-pods", old)
	require.NoError(c.T, node.StopKubelet())
	g.waitReached()
	c.Kubectl("label", "node", refuge, "admits-")

	c.Step("starting kubelet on %s, whose disk has just gone", name)
	require.NoError(c.T, node.StartKubelet())
	g.open()
	c.ExpectReplaced(old)
	assert.Equal(c.T, name, c.WaitNewWriter(old).Node)
	for _, failed := range c.FailedWrites(old.Claim) {
		require.Equal(c.T, old.PodUID, failed.PodUID, "the replacement got the dead mount")
	}
	c.Verify(old.Claim)
	c.waitRejoined(name)
}
