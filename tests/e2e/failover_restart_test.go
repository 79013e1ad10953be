//go:build e2e

package e2e

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
)

func TestPowerCycle(t *testing.T) {
	// Kubernetes takes 40 s or more to call a node Not Ready.
	const outage = 20 * time.Second
	c, nodes := failoverLab(t, 1, "")
	node := nodes[0]
	c.Pod(Workload{Name: "cache", Node: node, Volumes: []Volume{}, Edit: func(t *corev1.PodTemplateSpec) {
		t.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		t.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
	}})
	writers := c.WaitAllWriting(slices.Concat(c.Pod(Workload{Name: "bare", Node: node}), c.StatefulSet(placed("db", node, refuge)))...)
	bare, owned := writers[0], writers[1]
	c.Exec("cache", "sh", "-c", "echo kept >/scratch/note")

	c.Step("powering %s off for %s", node, outage)
	c.eachVM(c.Sim.PowerOff, node)
	time.Sleep(outage)
	c.eachVM(c.Sim.PowerOn, node)

	c.requireRestarted(bare)
	c.requireMoved(owned)
	c.waitRejoined(node)
	c.Eventually("the other pod has its emptyDir", func() error {
		note, err := c.TryExec("cache", "cat", "/scratch/note")
		return Expect(note == "kept\n", "it holds %q: %v", note, err)
	})
	assert.Len(t, c.CrowdLeft(node), crowdSize)
	assert.NotContains(t, c.failoverSteps(node), "FailoverOutOfService")
}

// busyCluster starts the shipped driver on three nodes, and a StatefulSet of one pod on each. It lists the nodes in
// the order in which to shut them down: the first has no controller, and the last has the one that is left.
func busyCluster(t *testing.T, o lab.Options) (c *Cluster, order, claims []string) {
	c = Exclusive(t, o)
	order = c.workers()
	for _, pod := range c.DriverPods("controller") {
		order = append(order, pod.Spec.NodeName)
	}
	c.Crowd(order...)
	for _, node := range order {
		claims = append(claims, c.StatefulSet(Workload{Name: "db-" + node, PreferNode: node})...)
	}
	return c, order, claims
}

// loseInTurn powers each node off once the pods of the one before have moved, and waits until all are out of service.
func (c *Cluster) loseInTurn(nodes, claims []string) {
	c.T.Helper()
	for _, node := range nodes {
		writers := slices.DeleteFunc(c.WaitAllWriting(claims...), func(r Report) bool { return r.Node != node })
		require.NotEmpty(c.T, writers)
		c.Step("powering off %s", node)
		c.eachVM(c.Sim.PowerOff, node)
		c.requireMoved(writers...)
	}
	for _, node := range nodes {
		c.WaitEvent(node, "FailoverOutOfService")
	}
	c.RequireOneReplacementEach()
}

func TestClusterShutdown(t *testing.T) {
	c, order, claims := busyCluster(t, lab.Options{})
	writers := c.WaitAllWriting(claims...)
	plugin := func() corev1.ContainerStatus {
		pods := c.DriverPods("node")
		return driverContainer(pods[slices.IndexFunc(pods, func(p corev1.Pod) bool { return p.Spec.NodeName == order[0] })])
	}

	c.Step("shutting down with failover paused")
	c.pauseFailover()
	c.eachVM(c.Sim.PowerOff, order[0])
	c.WaitEvent(order[0], "FailoverHeldPaused")
	c.eachVM(c.Sim.PowerOff, order[1:]...)
	starts := plugin().RestartCount + 1
	c.eachVM(c.Sim.PowerOn, order[0])
	c.Eventually("a node plugin is ready before any controller runs", func() error {
		now := plugin()
		return Expect(now.Ready && now.RestartCount >= starts, "it is %v", now.State)
	})
	c.eachVM(c.Sim.PowerOn, order[1:]...)
	c.requireRestarted(writers...)
	require.NoError(t, c.WaitDriver(c.Context()))
	assert.Equal(t, starts, plugin().RestartCount, "the node plugin crashed")
	c.resumeFailover()
	for _, node := range order {
		assert.Empty(t, c.failoverSteps(node))
	}

	c.Step("shutting down without the pause")
	c.loseInTurn(order[:2], claims)
	writers = c.WaitAllWriting(claims...)
	c.eachVM(c.Sim.PowerOff, order[2])

	c.Step("powering on the two nodes that carry our taints")
	c.eachVM(c.Sim.PowerOn, order[:2]...)
	c.requireMoved(writers...)
	c.eachVM(c.Sim.PowerOn, order[2])
	for _, node := range order {
		c.waitRejoined(node)
	}
	require.NoError(t, c.WaitDriver(c.Context()))
}

func TestColdStartWithoutPodNetwork(t *testing.T) {
	c, order, claims := busyCluster(t, lab.Options{NetworkPods: true})
	tainted, last := order[:2], order[2]
	replicasOn := func(nodes ...string) []corev1.Pod {
		return slices.DeleteFunc(c.DriverPods("controller"), func(p corev1.Pod) bool {
			return p.DeletionTimestamp != nil || !slices.Contains(nodes, p.Spec.NodeName)
		})
	}
	c.loseInTurn(tainted, claims)
	writers := c.WaitAllWriting(claims...)

	c.Step("powering off %s, until no node has a controller", last)
	c.eachVM(c.Sim.PowerOff, last)
	c.Eventually(last+" takes no more pods", func() error {
		node, err := c.Client.CoreV1().Nodes().Get(c.Context(), last, metav1.GetOptions{})
		return cmp.Or(err, Expect(len(node.Spec.Taints) > 0, "it has no taint"))
	})
	// Kubernetes stops evicting once every node is Not Ready, so it is a race whether the last one's pods go.
	for _, pod := range replicasOn(order...) {
		c.Kubectl("--namespace="+lab.DriverNamespace, "delete", "pod", pod.Name, "--wait=false", "--ignore-not-found")
	}

	c.Step("powering on the two nodes that carry our taints")
	c.eachVM(c.Sim.PowerOn, tainted...)
	c.Eventually("both replicas are on nodes without a pod network", func() error {
		stuck := slices.DeleteFunc(replicasOn(tainted...), func(p corev1.Pod) bool {
			return c.Kubectl("--namespace="+lab.DriverNamespace, "get", "events", "--output=name",
				"--field-selector=reason=FailedCreatePodSandBox,involvedObject.name="+p.Name) == ""
		})
		return Expect(len(stuck) == 2, "%d are", len(stuck))
	})

	c.Step("powering on %s", last)
	c.eachVM(c.Sim.PowerOn, last)
	for _, node := range order {
		c.waitRejoined(node)
	}
	c.requireRestarted(writers...)
	require.NoError(t, c.WaitDriver(c.Context()))
}
