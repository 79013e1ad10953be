//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// refuge runs the controller in a failoverLab, and takes the pods of the nodes that are lost.
const refuge = "node-1"

// failoverLab starts a lab with that many nodes beside the refuge, and returns their names.
// Each of them has a crowd of other pods, and each VM has a host of its own.
func failoverLab(t *testing.T, others int, values string) (c *Cluster, nodes []string) {
	c, nodes = emptyFailoverLab(t, others, values)
	c.Crowd(nodes...)
	return c, nodes
}

// emptyFailoverLab is failoverLab without the crowds.
func emptyFailoverLab(t *testing.T, others int, values string) (c *Cluster, nodes []string) {
	o, nodes := failoverLabOptions(others, values)
	return Exclusive(t, o), nodes
}

func failoverLabOptions(others int, values string) (o lab.Options, nodes []string) {
	o = lab.Options{
		Simulator: simulator.Options{Nodes: 1 + others},
		Values:    "controller: {replicas: 1, nodeSelector: {kubernetes.io/hostname: " + refuge + "}}\n" + values,
	}
	for n := 1; n <= o.Simulator.Nodes; n++ {
		o.Simulator.Hosts = append(o.Simulator.Hosts, simulator.HostSpec{Name: fmt.Sprintf("host-%d", n)})
		nodes = append(nodes, fmt.Sprintf("node-%d", n))
	}
	return o, nodes[1:]
}

// placed is a workload that runs on the first of the nodes while it can, and otherwise on the second.
func placed(name, first, second string, edits ...func(*corev1.PodTemplateSpec)) Workload {
	return Workload{Name: name, PreferNode: first, Edit: func(t *corev1.PodTemplateSpec) {
		t.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{first, second}},
			}}},
		}
		for _, edit := range edits {
			edit(t)
		}
	}}
}

// taintLag is the shortest toleration, in seconds, that a test may give. Kubernetes sets and lifts a silent node's
// NoExecute and NoSchedule taints seconds apart. In between it can schedule a replacement there, and would evict it again.
const taintLag = 15

// evictedAfter replaces the five minutes for which a pod stays on a silent node, and its grace period.
func evictedAfter(seconds int64) func(*corev1.PodTemplateSpec) {
	return func(t *corev1.PodTemplateSpec) {
		t.Spec.TerminationGracePeriodSeconds = new(int64(2))
		t.Spec.Tolerations = []corev1.Toleration{{
			Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds,
		}}
	}
}

func failoverAnnotation(value string) func(*corev1.PodTemplateSpec) {
	return func(t *corev1.PodTemplateSpec) { t.Annotations = map[string]string{failover.SettingKey: value} }
}

// databasesOn runs a StatefulSet of one pod on each node, and returns their writers in the same order.
func (c *Cluster) databasesOn(nodes ...string) []Report {
	c.T.Helper()
	var claims []string
	for _, node := range nodes {
		claims = append(claims, c.StatefulSet(placed("db-"+node, node, refuge))...)
	}
	writers := c.WaitAllWriting(claims...)
	for i, writer := range writers {
		require.Equal(c.T, nodes[i], writer.Node)
	}
	return writers
}

// requireMoved waits until each claim is written from another node, with no record lost.
// The test's end requires that each pod has had exactly one replacement.
func (c *Cluster) requireMoved(old ...Report) (moved []Report) {
	c.T.Helper()
	c.ExpectReplaced(old...)
	for _, was := range old {
		moved = append(moved, c.WaitReport(was.Claim, "is written off "+was.Node, func(r Report) bool { return r.Error == "" && r.Node != was.Node }))
		c.Verify(was.Claim)
	}
	return moved
}

// requireKept requires that the writers' pods exist still, and that their VMs have their disks.
func (c *Cluster) requireKept(writers ...Report) {
	c.T.Helper()
	for _, writer := range writers {
		pod, err := c.Client.CoreV1().Pods(c.Namespace).Get(c.Context(), writer.Pod, metav1.GetOptions{})
		require.NoError(c.T, err)
		require.EqualValues(c.T, writer.PodUID, pod.UID)
		require.Contains(c.T, c.VCenters.VM(writer.Node).DiskIDs(), c.PV(writer.Claim).Spec.CSI.VolumeHandle)
	}
}

// requireRestarted waits until the same pods write again, with no record lost.
func (c *Cluster) requireRestarted(old ...Report) (writers []Report) {
	c.T.Helper()
	writers = c.WaitNewWriters(old)
	c.requireKept(old...)
	for _, writer := range writers {
		c.Verify(writer.Claim)
	}
	return writers
}

// waitRejoined waits until a node is Ready, and has nothing left of a failover.
func (c *Cluster) waitRejoined(name string) {
	c.T.Helper()
	c.Eventually(name+" has rejoined", func() error {
		node, err := c.Client.CoreV1().Nodes().Get(c.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		_, fenced := node.Annotations[failover.FenceAnnotation]
		_, marked := node.Annotations[failover.UnreachableAnnotation]
		return errors.Join(Expect(len(node.Spec.Taints) == 0, "it has the taints %v", node.Spec.Taints), Expect(!fenced && !marked, "it has %v", node.Annotations))
	})
	require.NoError(c.T, c.WaitNodeReady(c.Context(), name))
	c.WaitNoOrphans(name)
}

func (c *Cluster) eachVM(action func(string) error, names ...string) {
	c.T.Helper()
	for _, name := range names {
		require.NoError(c.T, action(name))
	}
}

// failoverSteps lists the reasons of a node's Events about steps that failover has taken.
func (c *Cluster) failoverSteps(node string) (reasons []string) {
	for _, e := range c.Events(node) {
		if strings.HasPrefix(e.Reason, "Failover") && !strings.HasPrefix(e.Reason, "FailoverHeld") && !strings.HasPrefix(e.Reason, "FailoverMark") {
			reasons = append(reasons, e.Reason)
		}
	}
	return reasons
}

func (c *Cluster) pauseFailover() {
	c.Kubectl("annotate", "csidriver", driver.DefaultName, failover.SettingKey+"=paused")
}
func (c *Cluster) resumeFailover() {
	c.Kubectl("annotate", "csidriver", driver.DefaultName, failover.SettingKey+"-")
}

// killController kills the only replica's process, and waits until it runs again.
func (c *Cluster) killController() {
	c.T.Helper()
	before := c.DriverPods("controller")[0]
	c.KillContainer(before, "vmdk-csi")
	c.Eventually("the controller has restarted", func() error {
		now := driverContainer(c.DriverPods("controller")[0])
		return Expect(now.RestartCount > driverContainer(before).RestartCount && now.Ready, "it is %v", now.State)
	})
}

func driverContainer(pod corev1.Pod) (status corev1.ContainerStatus) {
	if i := slices.IndexFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == "vmdk-csi" }); i >= 0 {
		status = pod.Status.ContainerStatuses[i]
	}
	return status
}

// workers lists the nodes that run no controller.
func (c *Cluster) workers() (names []string) {
	controllers := c.DriverPods("controller")
	for _, node := range c.Nodes() {
		if !slices.ContainsFunc(controllers, func(p corev1.Pod) bool { return p.Spec.NodeName == node.Name }) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (c *Cluster) assertNoFailedWrites(writer Report) {
	c.T.Helper()
	assert.Empty(c.T, slices.DeleteFunc(c.FailedWrites(writer.Claim), func(r Report) bool { return r.Writer != writer.Writer }))
}
