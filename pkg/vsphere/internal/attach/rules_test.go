package attach

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

func vmRef(name string) session.Ref { return session.Ref{Type: "VirtualMachine", Value: name} }

func isNode(vm session.Ref) bool { return vm.Value == "node" }

func holder(name string, power types.VirtualMachinePowerState, listed bool) visibleVM {
	return visibleVM{listed: listed, VM: &inventory.VM{
		Ref: vmRef(name), Name: name, UUID: name, Version: "1", Connection: types.VirtualMachineConnectionStateConnected, Power: power,
	}}
}

func disconnected(v visibleVM) visibleVM {
	v.Connection = types.VirtualMachineConnectionStateDisconnected
	return v
}

func TestRulesOverADisksHolders(t *testing.T) {
	const on, off, suspended = types.VirtualMachinePowerStatePoweredOn, types.VirtualMachinePowerStatePoweredOff, types.VirtualMachinePowerStateSuspended
	refused, unknown := model.ErrRefused, model.ErrUnavailable
	of := func(vms ...visibleVM) holders { return holders{vms: vms} }
	for name, c := range map[string]struct {
		holders              holders
		attach, delete, grow error
		takeFrom             int
		growsOnNode          bool
	}{
		"nobody":                      {holders: of()},
		"named, but without the disk": {holders: of(holder("node", on, false))},
		"a running node":              {holders: of(holder("node", on, true)), attach: refused, delete: refused, growsOnNode: true},
		"a suspended node":            {holders: of(holder("node", suspended, true)), attach: refused, delete: refused, growsOnNode: true},
		"a node that is off":          {holders: of(holder("node", off, true)), takeFrom: 1, delete: refused, growsOnNode: true},
		"another VM":                  {holders: of(holder("backup", on, true)), attach: refused, delete: refused, grow: refused},
		"one off and one running":     {holders: of(holder("node", off, true), holder("backup", on, true)), attach: refused, delete: refused, grow: refused},
		"off on a lost host":          {holders: of(disconnected(holder("node", off, true))), attach: unknown, delete: refused, grow: unknown},
		"a stale absence":             {holders: of(disconnected(holder("node", on, false))), attach: unknown, delete: refused, grow: unknown},
		"a hidden VM":                 {holders: holders{hidden: []hiddenVM{{name: "vm-9"}}}, attach: unknown, delete: unknown, grow: unknown},
		"a consumer without a VM":     {holders: holders{unnamed: []string{"vm-9"}}, attach: unknown, delete: unknown, grow: unknown},
	} {
		t.Run(name, func(t *testing.T) {
			takeFrom, err := c.holders.mayAttach()
			require.ErrorIs(t, err, c.attach)
			assert.Len(t, takeFrom, c.takeFrom)
			require.ErrorIs(t, c.holders.mayDelete(), c.delete)
			through, err := c.holders.mayGrow(isNode)
			require.ErrorIs(t, err, c.grow)
			assert.Equal(t, c.growsOnNode, through != nil)
		})
	}
}

func TestAVMIsNotGoneWhileAHolderCouldBeIt(t *testing.T) {
	known, nameless := holder("other", "", true), holder("other", "", true)
	nameless.UUID = ""
	const node = "42000000-0000-0000-0000-000000000001"
	require.NoError(t, holders{vms: []visibleVM{known}}.noneCouldBe(node))
	require.ErrorIs(t, holders{vms: []visibleVM{known}}.noneCouldBe("a-name"), model.ErrRefused)
	for _, h := range []holders{{vms: []visibleVM{nameless}}, {vms: []visibleVM{holder(node, "", true)}}, {hidden: []hiddenVM{{}}}, {unnamed: []string{"vm-9"}}} {
		assert.ErrorIs(t, h.noneCouldBe(node), model.ErrUnavailable)
	}
}

func TestOnlyNodesCountAsPublished(t *testing.T) {
	h := holders{vms: []visibleVM{holder("node", "", true), holder("backup", "", true)}, hidden: []hiddenVM{{ref: vmRef("proxy")}}}
	ids, err := h.nodeIDs(isNode)
	require.NoError(t, err)
	assert.Equal(t, []string{"node"}, ids)
	_, err = holders{hidden: []hiddenVM{{ref: vmRef("node")}}}.nodeIDs(isNode)
	assert.ErrorIs(t, err, model.ErrUnavailable)
}

func TestAnySourceIsEnoughToNameAHolder(t *testing.T) {
	a, b := []session.Ref{vmRef("a")}, []session.Ref{vmRef("b")}
	assert.Equal(t, candidates{vms: a}, mergeSources(a, nil, nil))
	assert.Equal(t, candidates{vms: b, associated: b}, mergeSources(nil, b, nil))
	assert.Equal(t, candidates{vms: a, associated: a}, mergeSources(a, a, nil))
}

func TestEachConsumerNeedsAVMThatMayHoldTheDisk(t *testing.T) {
	a, free := []session.Ref{vmRef("a")}, []*inventory.VM{{Ref: vmRef("a")}}
	for name, c := range map[string]struct {
		found candidates
		free  []*inventory.VM
		want  []string
	}{
		"no VM":                       {found: candidates{consumers: []string{"x"}}, want: []string{"x"}},
		"one for each":                {found: candidates{vms: a, consumers: []string{"x"}}},
		"one too many":                {found: candidates{vms: a, consumers: []string{"x", "y"}}, want: []string{"x", "y"}},
		"a stale association":         {found: candidates{vms: a, consumers: []string{"x"}}, free: free, want: []string{"x"}},
		"stale in both of the places": {found: candidates{vms: a, consumers: []string{"a"}}, free: free},
	} {
		assert.Equal(t, c.want, c.found.unnamed(c.free), name)
	}
}

func TestAnAttachsTargetHidesNoOtherHolder(t *testing.T) {
	target, other := &inventory.VM{Ref: vmRef("target")}, &inventory.VM{Ref: vmRef("other")}
	both := []session.Ref{target.Ref, other.Ref}
	require.NoError(t, candidates{vms: both[:1], consumers: []string{"target"}}.noneBut(target, nil))
	require.NoError(t, candidates{vms: both}.noneBut(target, []*inventory.VM{other}))
	assert.Equal(t, &heldError{holders: both[1:]}, candidates{vms: both}.noneBut(target, nil))
	assert.ErrorContains(t, candidates{vms: both[:1], consumers: []string{"hidden"}}.noneBut(target, nil), "hidden")
}

func TestAnAbandonerHidesNoOtherHolder(t *testing.T) {
	target, dead := &inventory.VM{Ref: vmRef("target")}, &inventory.VM{Ref: vmRef("dead")}
	one := []session.Ref{dead.Ref}
	require.NoError(t, candidates{vms: one}.noneBut(target, nil, dead))
	require.NoError(t, candidates{vms: one, associated: one, consumers: []string{"its own"}}.noneBut(target, nil, dead))
	require.ErrorContains(t, candidates{vms: one, consumers: []string{"hidden"}}.noneBut(target, nil, dead), "hidden")
	require.ErrorContains(t, candidates{vms: one, associated: one, consumers: []string{"its own", "hidden"}}.noneBut(target, nil, dead), "hidden")
	assert.Equal(t, &heldError{holders: []session.Ref{vmRef("other")}}, candidates{vms: append(one, vmRef("other"))}.noneBut(target, nil, dead))
}
