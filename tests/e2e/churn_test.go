//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The lab freezes a node that is sent a disk which another VM holds, and the bystander there then fails its probe.
func TestChurnSparesNeighbours(t *testing.T) {
	c := Shared(t)
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))

	var bystanders []string
	for _, node := range c.Nodes() {
		bystanders = append(bystanders, c.Pod(Workload{Name: "on-" + node.Name, Node: node.Name, Edit: probeEverySecond})...)
	}
	set := Workload{Name: "churn", Replicas: 10}
	claims := c.StatefulSet(set)
	before := c.WaitAllWriting(bystanders...)
	writers := c.WaitAllWriting(claims...)

	moves := 0
	for round := range 3 {
		// Left to itself the scheduler would put most pods back where they were, and no disk would move.
		away := c.Nodes()[round].Name
		c.Kubectl("patch", "statefulset", set.Name, "--type=merge", "--patch", fmt.Sprintf(avoidNode, away))
		var victims []Report
		for _, i := range random.Perm(len(writers)) {
			if writers[i].Node == away || random.IntN(4) == 0 {
				victims = append(victims, writers[i])
			}
		}
		c.Eventually("the set has its new template", func() error {
			current, err := c.Client.AppsV1().StatefulSets(c.Namespace).Get(t.Context(), set.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			return Expect(current.Status.ObservedGeneration == current.Generation, "it has not")
		})
		c.Step("round %d: deleting %d pods", round+1, len(victims))
		for _, victim := range victims {
			require.NoError(t, c.Client.CoreV1().Pods(c.Namespace).Delete(t.Context(), victim.Pod, metav1.DeleteOptions{}))
		}
		for i, successor := range c.WaitNewWriters(victims) {
			if successor.Node != victims[i].Node {
				moves++
			}
		}
		writers = c.WaitAllWriting(claims...)
	}
	c.Step("%d disks moved", moves)
	assert.GreaterOrEqual(t, moves, 3)

	c.Verify(append(claims, bystanders...)...)
	for _, old := range before {
		assert.Equal(t, old.Writer, c.WaitWriting(old.Claim).Writer, "%s was restarted", old.Pod)
		assert.Empty(t, c.FailedWrites(old.Claim))
		for _, event := range c.Events(old.Pod) {
			assert.NotEqual(t, "Unhealthy", event.Reason, "%s: %s", old.Pod, event.Message)
		}
	}
}

const avoidNode = `spec: {updateStrategy: {type: OnDelete, rollingUpdate: null}, template: {spec: {affinity: {nodeAffinity: {
  requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
    {matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [%q]}]}]}}}}}}`

// probeEverySecond allows a slow answer, which a busy machine causes. The workload itself notices a frozen node.
func probeEverySecond(pod *corev1.PodTemplateSpec) {
	probe := corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(8080)}}
	pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{
		ProbeHandler: probe, InitialDelaySeconds: 10, PeriodSeconds: 1, TimeoutSeconds: 15, FailureThreshold: 1,
	}
}
