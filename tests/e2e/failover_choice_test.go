//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestFailoverByNamespace(t *testing.T) {
	c, nodes := emptyFailoverLab(t, 1, "")
	node, other := nodes[0], c.Sub(t)
	c.Kubectl("annotate", "namespace", c.Namespace, failover.SettingKey+"=true")
	optedIn := other.StorageClass("in", nil, nil)
	c.Kubectl("annotate", "storageclass", optedIn, failover.SettingKey+"=true")
	ofClass := placed("by-class", node, refuge, evictedAfter(taintLag))
	ofClass.Volumes = []Volume{{Class: optedIn}}

	byNamespace := c.WaitWriting(c.StatefulSet(placed("by-namespace", node, refuge, evictedAfter(taintLag)))[0])
	declines := c.WaitWriting(c.StatefulSet(placed("declines", node, refuge, evictedAfter(taintLag), failoverAnnotation("false")))[0])
	byClass := other.WaitWriting(other.StatefulSet(ofClass)[0])
	unchosen := other.WaitWriting(other.StatefulSet(placed("unchosen", node, refuge, evictedAfter(taintLag)))[0])

	c.Step("stopping kubelet on %s", node)
	require.NoError(t, c.Node(node).StopKubelet())
	c.requireMoved(byNamespace)
	other.requireMoved(byClass)
	c.WaitEvent(declines.Pod, "FailoverHeldOptedOut")
	other.WaitEvent(unchosen.Pod, "FailoverHeldPodNotOptedIn")
	staying := map[*Cluster]Report{c: declines, other: unchosen}
	for in, writer := range staying {
		in.waitGraceOver(writer)
		in.requireKept(writer)
		in.assertNoFailedWrites(writer)
		in.ExpectReplaced(writer)
	}

	require.NoError(t, c.Node(node).StartKubelet())
	for in, writer := range staying {
		in.WaitNewWriter(writer)
	}
	c.waitRejoined(node)
}

// The cluster's mode is detach, which would leave the StatefulSet where it is.
func TestRebootMode(t *testing.T) {
	c, nodes := failoverLab(t, 1, "failover: {powerOffDelay: 1s}")
	node := nodes[0]
	c.Sim.Grant(simulator.PowerOff)
	c.Sim.Grant(simulator.PowerOn)
	c.Kubectl("label", "node", node, failover.ModeLabel+"=reboot")
	writers := c.databasesOn(node)
	booted := c.Node(node).Booted()

	require.NoError(t, c.Node(node).StopKubelet())
	c.requireMoved(writers...)
	c.WaitEvent(node, "FailoverPowerOn")
	c.waitRejoined(node)

	assert.True(t, c.Node(node).Booted().After(booted))
	assert.Empty(t, c.Sim.VM(node).DiskIDs())
	assert.NotContains(t, c.failoverSteps(node), "FailoverOutOfService")
	c.WaitEvent(node, "FailoverEndReboot")
}
