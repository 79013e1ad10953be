package simulator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/tests/simulator"
)

func TestStockClientFindsAndControlsVMs(t *testing.T) {
	vc := start(t, simulator.Options{Nodes: 2, Datacenter: "emea/dc-1"})
	finder := find.NewFinder(vc.client.Client)
	dc, err := finder.DefaultDatacenter(vc.ctx)
	vc.ok(err)
	assert.Equal(t, "/emea/dc-1", dc.InventoryPath)
	vm, err := finder.SetDatacenter(dc).VirtualMachine(vc.ctx, "node-1")
	vc.ok(err)
	_, err = finder.DefaultDatastore(vc.ctx)
	vc.ok(err)
	d := vc.create("a")
	vc.ok(vc.change("node-1", add(d, 1)))
	assert.Equal(t, d.ID, vc.device("node-1", 1).VDiskId.Id)

	vc.fails(vc.wait(vm.Destroy(vc.ctx)), &types.InvalidPowerState{})
	vc.ok(vc.wait(vm.PowerOff(vc.ctx)))
	assert.Equal(t, types.VirtualMachinePowerStatePoweredOff, vc.read("node-1").Runtime.PowerState)
	vc.ok(vc.wait(vm.PowerOn(vc.ctx)))
	vc.ok(vc.wait(vm.PowerOff(vc.ctx)))
	vc.ok(vc.wait(vm.Destroy(vc.ctx)))
	assert.Len(t, vc.Nodes(), 1)
	assert.Empty(t, vc.disk(d.ID).Holders)
	_, err = vm.PowerState(vc.ctx)
	vc.fails(err, &types.ManagedObjectNotFound{})
}
