//go:build e2e

package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// The first vCenter has the controller's node, and goes down. The second has a node that is lost meanwhile, and one to spare.
func TestTwoVCenters(t *testing.T) {
	const lost, spare = "node-2", "node-3"
	o := lab.Options{
		Simulator: simulator.Options{TaskLatency: TaskLatency},
		Values:    "controller: {replicas: 1, nodeSelector: {kubernetes.io/hostname: " + refuge + "}}",
	}.InTwoSites()
	o.Simulator.Nodes, o.SecondVCenter.Nodes = 1, 2
	c := Exclusive(t, o)
	first, second := c.VCenters.Sims[0], c.VCenters.Sims[1]
	require.Equal(t, first.VM(refuge).Ref, second.VM(lost).Ref)
	requireIn := func(sim *simulator.Sim, zone, claim string) {
		t.Helper()
		_, found := sim.Disk(c.PV(claim).Spec.CSI.VolumeHandle)
		require.True(t, found, "%s is not in the vCenter of %s", claim, zone)
		require.Equal(t, []string{zone}, c.zonesOf(claim))
	}

	c.Step("starting a pod in each zone, from one class")
	c.Crowd(lost)
	writers := c.WaitAllWriting(slices.Concat(
		c.Pod(Workload{Name: "stays", Node: refuge}), c.StatefulSet(Workload{Name: "moves", PreferNode: lost}))...)
	stays, moves := writers[0], writers[1]
	require.Equal(t, lost, moves.Node)
	requireIn(first, "zone-1", stays.Claim)
	requireIn(second, "zone-2", moves.Claim)

	c.Step("taking the first vCenter down, and asking for a volume in each zone and for a snapshot")
	first.SetOutage(true)
	waits, during := c.Pod(Workload{Name: "waits", Node: refuge})[0], c.Pod(Workload{Name: "during", Node: spare})[0]
	c.takeSnapshot("nightly", moves.Claim)
	c.WaitWriting(during)
	requireIn(second, "zone-2", during)
	controller := driverContainer(c.DriverPods("controller")[0])
	assert.True(t, controller.Ready)
	assert.Zero(t, controller.RestartCount)

	c.Step("powering off %s, under a controller that has never reached the first vCenter", lost)
	c.killController()
	require.NoError(t, second.PowerOff(lost))
	assert.Equal(t, spare, c.requireMoved(moves)[0].Node)
	assert.Empty(t, second.VM(lost).Disks)
	assert.Len(t, second.Disks(), 2, "the volume that waits was made in the wrong vCenter")

	c.Step("bringing the first vCenter back")
	first.SetOutage(false)
	c.WaitWriting(waits)
	requireIn(first, "zone-1", waits)
	c.requireKept(stays)
	c.assertNoFailedWrites(stays)
	assert.Empty(t, c.failoverSteps(refuge))
	c.Verify(stays.Claim, waits, during)
	listed, err := c.inController("", "volumes")
	require.NoError(t, err)
	for _, claim := range []string{stays.Claim, moves.Claim, waits, during} {
		assert.Contains(t, listed, c.Namespace+"/"+claim)
	}

	c.SettleReplacements()
	c.Step("deleting everything")
	c.Kubectl("delete", "statefulsets,pods,volumesnapshots,pvc", "--all", "--wait=false")
	c.Eventually("both vCenters are rid of the disks", func() error {
		return Expect(len(c.VCenters.Disks()) == 0, "%d are left", len(c.VCenters.Disks()))
	})
}
