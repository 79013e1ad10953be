package simulator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func noting(hooks *[]string) simulator.Hooks {
	note := func(name string) func(simulator.VM) { return func(simulator.VM) { *hooks = append(*hooks, name) } }
	return simulator.Hooks{PoweredOn: note("on"), Booted: note("booted"), PoweredOff: note("off")}
}

func TestHotRemoveWhileTheGuestBoots(t *testing.T) {
	o := simulator.Options{HA: withHA.HA, BootTime: time.Minute}
	steppedBothWays(t, o, simulator.Assumptions{BootingGuestsReleaseDisks: true}, func(vc *stepped, works bool) {
		vc.ok(vc.change("node-1", add(vc.create("b"), 2)))
		vc.ok(vc.KillHost("host-1"))
		vc.at(89)
		vc.failsUnless(works, vc.change("node-1", remove(1)), &types.GenericVmConfigFault{})
		vc.at(90)
		vc.ok(vc.change("node-1", remove(2)))
	})
}

func TestOnlyABootThatRunsToItsEndCallsTheHook(t *testing.T) {
	var hooks []string
	vc := startStepped(t, simulator.Options{Hooks: noting(&hooks)})
	vc.SetBootTime(time.Minute)
	vc.ok(vc.Reset("node-1"))
	vc.at(30)
	vc.ok(vc.Reset("node-1"))
	vc.at(89)
	vc.ok(vc.Suspend("node-1"))
	vc.at(200)
	assert.Equal(t, []string{"off", "on", "off", "on"}, hooks)
	vc.ok(vc.PowerOn("node-1"))
	assert.Equal(t, []string{"off", "on", "off", "on", "booted"}, hooks)
}

func TestVMotionAndBootTime(t *testing.T) {
	bothWays(t, simulator.Assumptions{VMotionChangesBootTime: true}, func(vc *vcenter, changes bool) {
		before := *vc.read("node-1").Runtime.BootTime
		vc.ok(vc.Migrate("node-1", "host-3"))
		assert.Equal(vc.t, changes, vc.read("node-1").Runtime.BootTime.After(before))
	})
}
