package lab

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// takeOrders starts a lab that is nothing but its vCenters.
func takeOrders(t *testing.T, each ...simulator.Options) (sims []*simulator.Sim, dir string) {
	g, dir := simulator.NewGroup(t, each...), t.TempDir()
	require.NoError(t, (&Lab{Sim: g.Sims[0], VCenters: g, sandbox: &Sandbox{Dir: dir}}).TakeOrders())
	return g.Sims, dir
}

func TestAnotherProcessCanAskForTheViolations(t *testing.T) {
	sims, dir := takeOrders(t, simulator.Options{}, simulator.Options{Nodes: 1})
	sim := sims[1]
	ask := func() (found []simulator.Violation) {
		require.NoError(t, call(t.Context(), dir, "Lab.Violations", struct{}{}, &found))
		return found
	}
	require.Empty(t, ask())

	disk, err := sim.AddDisk(simulator.DiskSpec{Name: "unprotected"})
	require.NoError(t, err)
	require.NoError(t, sim.Attach("node-1", disk.ID))
	require.NoError(t, sim.PowerOff("node-1"))
	require.NoError(t, sim.Destroy("node-1"))
	require.Equal(t, []simulator.Violation{{Kind: simulator.DiskLost, VM: "node-1", Disk: disk.ID}}, ask())
	sim.TakeViolations()
}

func TestAnotherProcessCanTakeHostsAndVCenterAway(t *testing.T) {
	sims, dir := takeOrders(t, simulator.Sites(simulator.Options{
		Nodes: 2, HA: []string{simulator.DefaultCluster}, Timeline: simulator.ModelledTimeline(), ManualClock: true,
	}, 2)...)
	sim := sims[0]
	send := func(o Order) error { return call(t.Context(), dir, "Lab.Obey", o, &struct{}{}) }

	require.NoError(t, send(Order{Action: "host kill", Target: "host-1"}))
	require.EqualValues(t, "poweredOff", sim.VM("node-1").Power)
	require.NoError(t, send(Order{Action: "host isolate", Target: "host-2", From: simulator.FromStorage}))
	require.NoError(t, sim.Advance(time.Minute))
	require.Len(t, sim.VM("node-2").OldCopies, 1)
	require.NoError(t, send(Order{Action: "host restore", Target: "host-2"}))
	require.Empty(t, sim.VM("node-2").OldCopies)
	require.ErrorContains(t, send(Order{Action: "host kill", Target: "node-1"}), `no host is named "node-1"`)

	require.NoError(t, send(Order{Action: "host kill", Target: "host-4"}))
	require.EqualValues(t, "poweredOff", sims[1].VM("node-3").Power)

	answering := func(o Order) (up []bool) {
		require.NoError(t, send(o))
		for _, sim := range sims {
			client, err := sim.Connect(t.Context(), sim.URL())
			if up = append(up, err == nil); err != nil {
				require.ErrorContains(t, err, "503")
				continue
			}
			client.CloseIdleConnections()
		}
		return up
	}
	require.Equal(t, []bool{false, false}, answering(Order{Action: "vcenter down"}))
	require.Equal(t, []bool{false, true}, answering(Order{Action: "vcenter up", Target: "2"}))
	require.Equal(t, []bool{true, true}, answering(Order{Action: "vcenter up"}))
	require.Equal(t, []bool{false, true}, answering(Order{Action: "vcenter down", Target: "1"}))
	for _, target := range []string{"0", "3", "host-1"} {
		require.ErrorContains(t, send(Order{Action: "vcenter down", Target: target}), "there is no vCenter")
	}
}
