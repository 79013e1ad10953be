package simulator_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/event"
	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/asroot"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const (
	hostFailed     = "DasHostFailedEvent"
	failoverFailed = "VmFailoverFailed"
	restarted      = "com.vmware.vc.ha.VmRestartedByHAEvent"
)

var withHA = simulator.Options{HA: []string{simulator.DefaultCluster}}

// events gives the types of the events that a query finds, oldest first.
func (vc *vcenter) events(filter types.EventFilterSpec) (ids []string) {
	found, err := event.NewManager(vc.client.Client).QueryEvents(vc.ctx, filter)
	vc.ok(err)
	for _, e := range slices.Backward(found) {
		if ex, ok := e.(*types.EventEx); ok {
			ids = append(ids, ex.EventTypeId)
		} else {
			ids = append(ids, reflect.TypeOf(e).Elem().Name())
		}
	}
	return ids
}

// loseDiskToNode2 kills host-1, and gives the disk to node-2 between the lock's expiry and the restart.
func (vc *stepped) loseDiskToNode2() {
	vc.ok(vc.KillHost("host-1"))
	vc.at(20)
	vc.ok(vc.Attach("node-2", vc.data.ID))
	vc.at(30)
}

func TestHARestartsAVMBeforeVCenterMissesItsHost(t *testing.T) {
	steppedBothWays(t, withHA, simulator.Assumptions{HAChangesTheReference: true}, func(vc *stepped, newReference bool) {
		t, before, oldRef := vc.t, vc.runtime(), vc.VM("node-1").Ref
		assert.True(t, before.DasVmProtection.DasProtected)
		vc.ok(vc.KillHost("host-1"))
		vc.at(17)
		assert.Equal(t, "master", vc.host().DasHostState.State)
		assert.Equal(t, before, vc.runtime())
		vc.at(18)
		assert.Equal(t, "hostDown", vc.host().DasHostState.State)
		assert.True(t, *vc.runtime().VmFailoverInProgress)
		vc.at(29)
		assert.Equal(t, before.Host, vc.runtime().Host)

		vc.at(30)
		after := vc.runtime()
		assert.Equal(t, "host-3", vc.VM("node-1").Host)
		assert.Equal(t, on, after.PowerState)
		assert.True(t, after.BootTime.After(*before.BootTime))
		assert.False(t, *after.VmFailoverInProgress)
		assert.Equal(t, newReference, vc.VM("node-1").Ref != oldRef)
		assert.Equal(t, []string{vc.VM("node-1").Ref.Value}, vc.associations(vc.data))
		assert.Equal(t, types.HostSystemConnectionStateConnected, vc.host().ConnectionState)

		vc.at(3600)
		assert.Equal(t, after, vc.runtime())
		assert.Equal(t, []string{hostFailed, restarted}, vc.events(types.EventFilterSpec{}))
	})
}

func TestRestartWaitsForNFSLocks(t *testing.T) {
	vc := startStepped(t, simulator.Options{HA: withHA.HA, Datastores: []simulator.DatastoreSpec{{Name: simulator.DefaultDatastore, Type: "NFS"}}})
	vc.ok(vc.KillHost("host-1"))
	vc.at(34)
	assert.Equal(t, off, vc.VM("node-1").Power)
	vc.at(35)
	assert.Equal(t, on, vc.VM("node-1").Power)
}

func TestHARestartsOnlyWhatRanAndOnlyInItsCluster(t *testing.T) {
	vc := startStepped(t, simulator.Options{
		HA: withHA.HA, Hosts: []simulator.HostSpec{{Name: "host-1"}, {Name: "host-2"}, {Name: "host-3", Cluster: "other"}},
		VMs: []simulator.VMSpec{{Name: "idle", Host: "host-1", PoweredOff: true}},
	})
	vc.ok(vc.KillHost("host-1"))
	vc.at(30)
	assert.Equal(t, "host-2", vc.VM("node-1").Host)
	assert.Equal(t, "host-1", vc.VM("idle").Host)

	vc.ok(vc.KillHost("host-2"))
	vc.at(60)
	assert.Equal(t, off, vc.VM("node-1").Power)
	assert.Equal(t, "fdmUnreachable", vc.host().DasHostState.State)
	vc.ok(vc.RestoreHost("host-1"))
	vc.at(180)
	assert.Equal(t, on, vc.VM("node-1").Power, "a retry finds the host that is back")
}

func TestTurningHAOffDropsItsRestarts(t *testing.T) {
	vc := startStepped(t, withHA)
	vc.ok(vc.KillHost("host-1"))
	vc.at(20)
	vc.ok(vc.SetHA(simulator.DefaultCluster, false))
	vc.at(3600)
	assert.Equal(t, off, vc.VM("node-1").Power)
	assert.Nil(t, vc.host().DasHostState)
}

func TestTaskThatHungOnADeadHostFailsAtTheRestart(t *testing.T) {
	vc := startStepped(t, simulator.Options{HA: withHA.HA, Assumptions: simulator.Assumptions{LostHostTasksWait: true}})
	vc.ok(vc.KillHost("host-1"))
	task, err := vc.begin("node-1", remove(1))
	vc.ok(err)
	vc.awaitRunning(task)
	vc.at(30)
	vc.fails(task.Wait(vc.ctx), &types.HostCommunication{})
	assert.Equal(t, []string{vc.data.ID}, vc.VM("node-1").DiskIDs())
}

func TestFailedRestartTakesTheDiskBackAtARetry(t *testing.T) {
	steppedBothWays(t, withHA, simulator.Assumptions{FailedRestartIsFinal: true}, func(vc *stepped, final bool) {
		vc.loseDiskToNode2()
		assert.Equal(vc.t, []string{hostFailed, failoverFailed}, vc.events(types.EventFilterSpec{}))
		assert.Equal(vc.t, !final, *vc.runtime().VmFailoverInProgress)
		vc.at(30 + 2*60)
		vc.ok(vc.Detach("node-2", vc.data.ID))
		vc.at(30 + 6*60 - 1)
		assert.False(vc.t, vc.locked())
		vc.at(30 + 6*60)
		assert.Equal(vc.t, !final, vc.locked())
		assert.Equal(vc.t, !final, vc.VM("node-1").Power == on)
	})
}

func TestWhereAFailedRestartLeavesTheVM(t *testing.T) {
	steppedBothWays(t, withHA, simulator.Assumptions{FailedRestartMovesTheVM: true}, func(vc *stepped, moved bool) {
		vc.loseDiskToNode2()
		assert.Equal(vc.t, moved, vc.runtime().PowerState == off)
		vc.failsUnless(moved, vc.change("node-1", remove(1)), &types.HostCommunication{})
		vc.at(150)
		assert.Equal(vc.t, moved, vc.VM("node-1").Power == on)
	})
}

func TestRestartCanLeaveATakenDiskOut(t *testing.T) {
	steppedBothWays(t, withHA, simulator.Assumptions{RestartLeavesTakenDisksOut: true}, func(vc *stepped, leftOut bool) {
		vc.loseDiskToNode2()
		assert.Equal(vc.t, leftOut, vc.VM("node-1").Power == on)
		assert.Equal(vc.t, leftOut, len(vc.VM("node-1").Disks) == 0)
	})
}

func TestHALeavesAHostWithHeartbeatsAlone(t *testing.T) {
	vc := startStepped(t, withHA)
	vc.ok(vc.IsolateHost("host-1"))
	vc.at(3600)
	assert.Equal(t, "networkIsolated", vc.host().DasHostState.State)
	assert.Equal(t, "host-1", vc.VM("node-1").Host)
	assert.True(t, vc.locked())
	assert.Empty(t, vc.events(types.EventFilterSpec{}))

	vc.ok(vc.KillHost("host-1"))
	vc.at(3630)
	assert.Equal(t, []string{hostFailed, restarted}, vc.events(types.EventFilterSpec{}))
}

func TestHAGivesUpOnAVMThatKeepsItsLocks(t *testing.T) {
	vc := startStepped(t, withHA)
	vc.ok(vc.IsolateHostFrom("host-1", simulator.FromHeartbeats))
	vc.at(30 + 30*60 - 1)
	assert.Equal(t, "hostDown", vc.host().DasHostState.State)
	assert.True(t, *vc.runtime().VmFailoverInProgress)
	vc.at(30 + 30*60)
	assert.False(t, *vc.runtime().VmFailoverInProgress)
	assert.Len(t, vc.events(types.EventFilterSpec{EventTypeId: []string{failoverFailed}}), 5)
	assert.Equal(t, "host-1", vc.VM("node-1").Host)
	assert.Equal(t, on, vc.VM("node-1").Power)
}

func TestOldCopyRunsOnBesideTheNewOne(t *testing.T) {
	var hooks []string
	o := withHA
	o.Hooks = noting(&hooks)
	vc := startStepped(t, o)
	vc.ok(vc.IsolateHostFrom("host-1", simulator.FromStorage))
	vc.at(30)
	assert.Equal(t, on, vc.runtime().PowerState)
	assert.Equal(t, []simulator.OldCopy{{Host: "host-1"}}, vc.VM("node-1").OldCopies)
	vc.ok(vc.change("node-1", remove(1)))
	vc.ok(vc.change("node-2", add(vc.data, 1)))

	vc.ok(vc.RestoreHost("host-1"))
	assert.Empty(t, vc.VM("node-1").OldCopies)
	assert.Equal(t, "host-3", vc.VM("node-1").Host)
	assert.Equal(t, []string{"on", "booted"}, hooks, "the old copy's end is not the new one's")
}

func TestOnlyTheNewCopyCanWrite(t *testing.T) {
	asroot.Require(t)
	vc := startStepped(t, simulator.Options{HA: withHA.HA, GuestDisks: true})
	open := func() *os.File {
		devices := vc.guestDevices()
		require.Len(t, devices, 1)
		var device *os.File
		for _, path := range devices {
			opened, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0)
			vc.ok(err)
			device = opened
		}
		t.Cleanup(func() { _ = device.Close() })
		return device
	}
	old := open()
	vc.ok(vc.IsolateHostFrom("host-1", simulator.FromStorage))
	assert.Empty(t, vc.guestDevices())
	vc.at(30)
	_, err := open().WriteAt([]byte("synced"), dataOffset)
	vc.ok(err)
	_, err = old.WriteAt([]byte("stale!"), dataOffset)
	require.Error(t, err)
	assert.Equal(t, "synced", vc.content(vc.data))
}

func TestVMThatIsNotToBeRestartedIsRegisteredElsewhere(t *testing.T) {
	o := simulator.Options{HA: withHA.HA, NoHARestart: true}
	steppedBothWays(t, o, simulator.Assumptions{DisabledRestartShowsProtected: true}, func(vc *stepped, protected bool) {
		assert.Equal(vc.t, protected, vc.runtime().DasVmProtection.DasProtected)
		vc.ok(vc.KillHost("host-1"))
		vc.at(3600)
		assert.Equal(vc.t, "host-3", vc.VM("node-1").Host)
		assert.Equal(vc.t, off, vc.runtime().PowerState)
		vc.ok(vc.change("node-1", remove(1)))
		vc.ok(vc.change("node-2", add(vc.data, 1)))
	})
}

func TestReregisteredVMsOriginalCanStillWrite(t *testing.T) {
	steppedBothWays(t, withHA, simulator.Assumptions{RunningVMsAreNotReregistered: true}, func(vc *stepped, stays bool) {
		t, before := vc.t, vc.runtime()
		vc.ok(vc.SetHARestart("node-1", false))
		vc.ok(vc.IsolateHostFrom("host-1", simulator.FromHeartbeats))
		vc.at(3600)
		if stays {
			assert.Equal(t, "host-1", vc.VM("node-1").Host)
			vc.ok(vc.KillHost("host-1"))
			vc.at(3630)
			assert.Equal(t, "host-3", vc.VM("node-1").Host)
			return
		}
		assert.Equal(t, off, vc.runtime().PowerState)
		assert.Equal(t, []simulator.OldCopy{{Host: "host-1", HasDisks: true}}, vc.VM("node-1").OldCopies)
		require.ErrorContains(t, vc.PowerOn("node-1"), "locked")

		// No VM lists the disk after this, and yet it is in use.
		vc.ok(vc.change("node-1", remove(1)))
		vc.fails(vc.wait(vc.fcds.Delete(vc.ctx, vc.store, vc.data.ID)), &types.InvalidState{})
		vc.fails(vc.change("node-2", add(vc.data, 1)), &types.GenericVmConfigFault{})
		vc.ok(vc.PowerOff("node-2"))
		vc.ok(vc.change("node-2", add(vc.data, 1)))
		vc.violated(simulator.LockedDiskAttach, simulator.DiskOnTwoVMs)

		vc.ok(vc.RestoreHost("host-1"))
		assert.Equal(t, before.Host, vc.runtime().Host)
		assert.Equal(t, before.BootTime, vc.runtime().BootTime)
		assert.Equal(t, []string{vc.data.ID}, vc.VM("node-1").DiskIDs())
	})
}

func TestEventsCanBeFiltered(t *testing.T) {
	vc := startStepped(t, withHA)
	vc.ok(vc.KillHost("host-1"))
	vc.at(30)
	of := func(entity ref, recursion types.EventFilterSpecRecursionOption) []string {
		return vc.events(types.EventFilterSpec{Entity: &types.EventFilterSpecByEntity{Entity: entity, Recursion: recursion}})
	}
	root := vc.client.ServiceContent.RootFolder
	assert.Equal(t, []string{restarted}, of(vc.VM("node-1").Ref, "self"))
	assert.Equal(t, []string{hostFailed}, of(vc.host1, "self"))
	assert.Empty(t, of(root, "self"))
	assert.Len(t, of(root, "all"), 2)
	assert.Equal(t, []string{restarted}, vc.events(types.EventFilterSpec{MaxCount: 1}))
	assert.Empty(t, vc.events(types.EventFilterSpec{Time: &types.EventFilterSpecByTime{BeginTime: new(time.Now().Add(time.Hour))}}))
	_, err := event.NewManager(vc.client.Client).QueryEvents(vc.ctx, types.EventFilterSpec{Tag: []string{"a"}})
	vc.fails(err, &types.NotSupported{})
	vc.ok(vc.SetHidden("node-1", true))
	assert.Equal(t, []string{hostFailed}, of(root, "all"))
}

// The boot outlasts the test, so Close has to abandon it.
func TestWatcherSeesARestartInRealTime(t *testing.T) {
	vc := start(t, simulator.Options{Nodes: 1, HA: withHA.HA, Timeline: simulator.ModelledTimeline().Faster(1000), BootTime: time.Hour})
	var first *ref
	vc.ok(property.Wait(vc.ctx, property.DefaultCollector(vc.client.Client), vc.VM("node-1").Ref, []string{"runtime.host"}, func(changes []types.PropertyChange) bool {
		host, _ := changes[0].Val.(ref)
		if first == nil {
			first = &host
			vc.ok(vc.KillHost("host-1"))
		}
		return host != *first
	}))
	assert.True(t, vc.VM("node-1").Booting)
}

func TestNoCourseOfLossesGivesADiskTwoWriters(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 0))
			o := simulator.Options{Nodes: 3, HA: withHA.HA, Timeline: simulator.ModelledTimeline(), BootTime: 20 * time.Second, ManualClock: true, NewStorage: true}
			for _, value := range reflect.ValueOf(&o.Assumptions).Elem().Fields() {
				value.SetBool(dice.IntN(3) == 0)
			}
			sim := simulator.New(t, o)
			d, err := sim.AddDisk(simulator.DiskSpec{Name: "a"})
			require.NoError(t, err)
			// kept has what each VM listed when it last ran, which is what an old copy of it has open.
			kept := map[string]bool{}
			for step := range 300 {
				node, host := fmt.Sprint("node-", 1+dice.IntN(3)), fmt.Sprint("host-", 1+dice.IntN(3))
				moves := []func() error{
					func() error { return sim.KillHost(host) },
					func() error { return sim.IsolateHostFrom(host, simulator.Isolation(1+dice.IntN(3))) },
					func() error { return sim.RestoreHost(host) },
					func() error { return sim.RestoreHost(host) },
					func() error { return sim.SetHARestart(node, dice.IntN(2) == 0) },
					func() error { return sim.Attach(node, d.ID) },
					func() error { return sim.Detach(node, d.ID) },
					func() error { return sim.PowerOn(node) },
					func() error { return sim.Migrate(node, host) },
					func() error { return sim.Advance(time.Duration(dice.IntN(40)) * time.Second) },
					func() error { return sim.Advance(time.Duration(dice.IntN(200)) * time.Second) },
				}
				_ = moves[dice.IntN(len(moves))]() // Many are refused, as they should be.
				var writers []string
				for _, vm := range sim.Nodes() {
					if vm.Power == on {
						if kept[vm.Name] = len(vm.Disks) > 0; kept[vm.Name] && !vm.Diskless {
							writers = append(writers, vm.Name)
						}
					}
					for _, c := range vm.OldCopies {
						if c.HasDisks && kept[vm.Name] {
							writers = append(writers, vm.Name+" on "+c.Host)
						}
					}
				}
				require.LessOrEqual(t, len(writers), 1, "step %d: %v", step, writers)
				require.True(t, len(writers) == 0 || sim.Disks()[0].Locked, "step %d: %v writes without a lock", step, writers)
			}
		})
	}
}
