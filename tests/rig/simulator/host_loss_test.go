package simulator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const (
	on  = types.VirtualMachinePowerStatePoweredOn
	off = types.VirtualMachinePowerStatePoweredOff
)

// stepped is a vCenter on the modelled timeline, whose clock only the test moves.
// Its node-1 is on host-1 and has the disk, node-2 is on host-2, and host-3 is empty.
type stepped struct {
	*vcenter
	data    simulator.Disk
	host1   ref
	elapsed time.Duration
}

func startStepped(t testing.TB, o simulator.Options) *stepped {
	o.Nodes, o.Timeline, o.ManualClock, o.NoSystemTasks = 2, simulator.ModelledTimeline(), true, true
	vc := &stepped{vcenter: start(t, o)}
	vc.data, vc.host1 = vc.create("a"), *vc.read("node-1").Runtime.Host
	vc.ok(vc.change("node-1", add(vc.data, 1)))
	return vc
}

// steppedBothWays is bothWays for a stepped vCenter.
func steppedBothWays(t *testing.T, o simulator.Options, flipped simulator.Assumptions, test func(vc *stepped, flipped bool)) {
	t.Run("as assumed", func(t *testing.T) { test(startStepped(t, o), false) })
	o.Assumptions = flipped
	t.Run("flipped", func(t *testing.T) { test(startStepped(t, o), true) })
}

// at moves the clock to that many seconds after the start.
func (vc *stepped) at(seconds int) {
	target := time.Duration(seconds) * time.Second
	vc.ok(vc.Advance(target - vc.elapsed))
	vc.elapsed = target
}

func (vc *stepped) host() types.HostRuntimeInfo {
	var h mo.HostSystem
	vc.ok(vc.client.RetrieveOne(vc.ctx, vc.host1, []string{"runtime"}, &h))
	return h.Runtime
}

func (vc *stepped) runtime() types.VirtualMachineRuntimeInfo { return vc.read("node-1").Runtime }

func (vc *stepped) locked() bool { return vc.disk(vc.data.ID).Locked }

func TestDeadHostReadsAsConnectedForAMinuteButTakesNoTasks(t *testing.T) {
	steppedBothWays(t, simulator.Options{}, simulator.Assumptions{LostHostShowsEarly: true}, func(vc *stepped, early bool) {
		before := vc.runtime()
		vc.ok(vc.KillHost("host-1"))
		vc.at(17)
		assert.Equal(vc.t, off, vc.VM("node-1").Power)
		assert.Equal(vc.t, before, vc.runtime())
		vc.fails(vc.change("node-1", remove(1)), &types.HostCommunication{})
		vc.fails(vc.wait(vc.vm("node-1").PowerOff(vc.ctx)), &types.HostCommunication{})
		vc.fails(vc.vm("node-1").Unregister(vc.ctx), &types.HostCommunication{})
		require.Error(vc.t, vc.Migrate("node-2", "host-1"))

		vc.at(59)
		assert.Equal(vc.t, early, vc.host().ConnectionState == types.HostSystemConnectionStateNotResponding)
		vc.at(60)
		assert.Equal(vc.t, types.HostSystemConnectionStateNotResponding, vc.host().ConnectionState)
		assert.Equal(vc.t, types.VirtualMachineConnectionStateDisconnected, vc.runtime().ConnectionState)
		vc.fails(vc.change("node-1", remove(1)), &types.HostNotConnected{})

		vc.at(3600)
		assert.Nil(vc.t, vc.host().DasHostState, "HA is off")
		assert.Nil(vc.t, vc.runtime().DasVmProtection)
		vc.ok(vc.RestoreHost("host-1"))
		assert.Equal(vc.t, off, vc.runtime().PowerState)
	})
}

func TestDatastoreOfADeadHostAloneFailsBeforeItShowsSo(t *testing.T) {
	vc := startStepped(t, simulator.Options{Datastores: []simulator.DatastoreSpec{{Name: simulator.DefaultDatastore, Hosts: []string{"host-1"}}}})
	vc.ok(vc.KillHost("host-1"))
	var ds mo.Datastore
	vc.ok(vc.client.RetrieveOne(vc.ctx, vc.store, []string{"summary"}, &ds))
	assert.True(t, ds.Summary.Accessible)
	vc.fails(vc.wait(vc.fcds.CreateDisk(vc.ctx, vc.spec("b"))), &types.HostCommunication{})
}

func TestBriefIsolationLeavesNoTrace(t *testing.T) {
	vc := startStepped(t, withHA)
	before := vc.runtime()
	vc.ok(vc.IsolateHostFrom("host-1", simulator.FromStorage))
	vc.at(10)
	vc.ok(vc.RestoreHost("host-1"))
	vc.at(3600)
	assert.Equal(t, before, vc.runtime())
	assert.Equal(t, types.HostSystemConnectionStateConnected, vc.host().ConnectionState)
	assert.True(t, vc.locked())
	assert.Empty(t, vc.events(types.EventFilterSpec{}))
}

func TestDeadHostsLocksExpire(t *testing.T) {
	for kind, lifetime := range map[string]int{"VMFS": 16, "NFS": 35} {
		t.Run(kind, func(t *testing.T) {
			o := simulator.Options{Datastores: []simulator.DatastoreSpec{{Name: simulator.DefaultDatastore, Type: kind}}}
			steppedBothWays(t, o, simulator.Assumptions{LostConsumersBlockAdds: true}, func(vc *stepped, refused bool) {
				vc.ok(vc.KillHost("host-1"))
				vc.at(lifetime - 1)
				var locked *types.GenericVmConfigFault
				_, ok := fault.As(vc.change("node-2", add(vc.data, 1)), &locked)
				require.True(vc.t, ok)
				assert.Contains(vc.t, locked.FaultMessage, types.LocalizableMessage{Key: "msg.fileio.lock"})
				vc.violated(simulator.LockedDiskAttach)

				vc.at(lifetime)
				assert.False(vc.t, vc.locked())
				vc.failsUnless(!refused, vc.change("node-2", add(vc.data, 1)), &types.InvalidState{})
				if !refused {
					vc.violated(simulator.DiskTakenFromLostHost)
					vc.ok(vc.RestoreHost("host-1"))
					require.ErrorContains(vc.t, vc.PowerOn("node-1"), "locked")
				}
			})
		})
	}
}

func TestVMWithoutStorageStopsAtItsHostsReturnIfADiskWasTaken(t *testing.T) {
	for _, taken := range []bool{false, true} {
		vc := startStepped(t, simulator.Options{})
		vc.ok(vc.IsolateHostFrom("host-1", simulator.FromStorage))
		vc.at(60)
		assert.True(t, vc.VM("node-1").Diskless)
		if taken {
			vc.ok(vc.Attach("node-2", vc.data.ID))
			vc.ok(vc.Detach("node-2", vc.data.ID))
		}
		vc.ok(vc.RestoreHost("host-1"))
		assert.Equal(t, taken, vc.runtime().PowerState == off)
		assert.Equal(t, !taken, vc.locked())
	}
}

func TestReadsOfALostConsumersDisk(t *testing.T) {
	lose := func(vc *stepped) {
		vc.ok(vc.KillHost("host-1"))
		vc.at(60)
	}
	steppedBothWays(t, simulator.Options{}, simulator.Assumptions{LostConsumersAreNotNamed: true}, func(vc *stepped, unnamed bool) {
		lose(vc)
		assert.Equal(vc.t, unnamed, len(vc.associations(vc.data)) == 0)
	})
	steppedBothWays(t, simulator.Options{}, simulator.Assumptions{LostConsumersFailReads: true}, func(vc *stepped, fails bool) {
		lose(vc)
		_, err := vc.fcds.Retrieve(vc.ctx, vc.store, vc.data.ID)
		vc.failsUnless(!fails, err, &types.HostCommunication{})
	})
}

func TestChangesToALostConsumersDiskFailOrHang(t *testing.T) {
	steppedBothWays(t, simulator.Options{}, simulator.Assumptions{LostConsumerTasksWait: true}, func(vc *stepped, hang bool) {
		vc.ok(vc.KillHost("host-1"))
		vc.at(20)
		begun := func(task *object.Task, err error) *object.Task {
			vc.ok(err)
			return task
		}
		snapshot := begun(vc.fcds.CreateSnapshot(vc.ctx, vc.store, vc.data.ID, "s"))
		refused := []*object.Task{begun(vc.fcds.ExtendDisk(vc.ctx, vc.store, vc.data.ID, 32)), begun(vc.fcds.Delete(vc.ctx, vc.store, vc.data.ID))}
		if hang {
			for _, task := range append(refused, snapshot) {
				vc.awaitRunning(task)
			}
			vc.ok(vc.RestoreHost("host-1"))
		}
		vc.failsUnless(hang, snapshot.Wait(vc.ctx), &types.HostCommunication{})
		for _, task := range refused {
			vc.fails(task.Wait(vc.ctx), &types.InvalidState{})
		}
	})
}

func TestBadTimesAndNamesAreRefused(t *testing.T) {
	for name, o := range map[string]simulator.Options{
		"no cluster is named": {HA: []string{"nowhere"}},
		"cannot be negative":  {Timeline: simulator.Timeline{Restart: -1}},
		"must be in order":    {Timeline: simulator.Timeline{Retries: []time.Duration{2, 1}}},
	} {
		_, err := simulator.Start(o)
		require.ErrorContains(t, err, name)
	}
	sim := simulator.New(t, simulator.Options{})
	require.Error(t, sim.Advance(-1))
	require.Error(t, sim.SetTimeline(simulator.Timeline{Declared: -1}))
	require.Error(t, sim.IsolateHostFrom("host-1", simulator.FromStorage+1))
}
