package lab

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestAnotherProcessCanAskForTheViolations(t *testing.T) {
	sim := simulator.New(t, simulator.Options{Nodes: 1})
	dir := t.TempDir()
	require.NoError(t, (&Lab{Sim: sim, sandbox: &Sandbox{Dir: dir}}).TakeOrders())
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
	sim := simulator.New(t, simulator.Options{Nodes: 2, HA: []string{simulator.DefaultCluster}, Timeline: simulator.ModelledTimeline(), ManualClock: true})
	dir := t.TempDir()
	require.NoError(t, (&Lab{Sim: sim, sandbox: &Sandbox{Dir: dir}}).TakeOrders())
	send := func(o Order) error { return call(t.Context(), dir, "Lab.Obey", o, &struct{}{}) }

	require.NoError(t, send(Order{Action: "host kill", Target: "host-1"}))
	require.EqualValues(t, "poweredOff", sim.VM("node-1").Power)
	require.NoError(t, send(Order{Action: "host isolate", Target: "host-2", From: simulator.FromStorage}))
	require.NoError(t, sim.Advance(time.Minute))
	require.Len(t, sim.VM("node-2").OldCopies, 1)
	require.NoError(t, send(Order{Action: "host restore", Target: "host-2"}))
	require.Empty(t, sim.VM("node-2").OldCopies)
	require.ErrorContains(t, send(Order{Action: "host kill", Target: "node-1"}), `no host is named "node-1"`)

	require.NoError(t, send(Order{Action: "vcenter down"}))
	_, err := sim.Connect(t.Context(), sim.URL())
	require.ErrorContains(t, err, "503")
	require.NoError(t, send(Order{Action: "vcenter up"}))
	client, err := sim.Connect(t.Context(), sim.URL())
	require.NoError(t, err)
	client.CloseIdleConnections()
}
