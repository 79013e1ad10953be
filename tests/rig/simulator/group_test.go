package simulator_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// startTwo starts two like vCenters, with a client in each.
func startTwo(t *testing.T, o simulator.Options) (g *simulator.Group, a, b *vcenter) {
	o.Roles = simulator.EveryPrivilege
	g = simulator.NewGroup(t, o, o)
	return g, clientOf(t, g.Sims[0]), clientOf(t, g.Sims[1])
}

func TestTwoVCentersShareReferencesAndNothingElse(t *testing.T) {
	t.Parallel()
	g, a, b := startTwo(t, simulator.Options{Nodes: 2})
	require.Len(t, g.Nodes(), 4)
	require.Same(t, b.Sim, g.SimOf("node-3"))
	require.Equal(t, g.VM("node-1").Ref, g.VM("node-3").Ref)
	require.NotEqual(t, a.read("node-1").Config.Uuid, b.read("node-3").Config.Uuid)
	require.Equal(t, a.store, b.store)
	require.NotEqual(t, a.Datastore(simulator.DefaultDatastore).URL, b.Datastore(simulator.DefaultDatastore).URL)
	require.NotEqual(t, a.client.ServiceContent.About.InstanceUuid, b.client.ServiceContent.About.InstanceUuid)

	d := a.create("only-in-a")
	_, found := b.Disk(d.ID)
	require.False(t, found)
	a.SetOutage(true)
	require.NotEqual(t, d.ID, b.create("only-in-b").ID)
	require.Len(t, g.Disks(), 2)
}

func TestOneFileNamesEveryVCenter(t *testing.T) {
	t.Parallel()
	g := simulator.NewGroup(t, simulator.Options{}, simulator.Options{})
	text, err := os.ReadFile(g.ConfigFile())
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(text), "[Global]"))
	require.Regexp(t, `(?s)"127.0.0.1".*`+g.Sims[0].Thumbprint()+`.*"127.0.0.2".*`+g.Sims[1].Thumbprint(), string(text))
	require.Regexp(t, `(?s)simulated-Passw0rd.*"127.0.0.2".*"wrong"`, g.Config(simulator.ConfigOptions{}, simulator.ConfigOptions{Password: "wrong"}))
}

var bothMount = []simulator.DatastoreSpec{{Name: simulator.DefaultDatastore, Shared: true}}

func TestAVMMovesBetweenVCentersWithItsDisks(t *testing.T) {
	t.Parallel()
	g, a, b := startTwo(t, simulator.Options{Nodes: 1})
	d := a.create("travels")
	a.ok(a.change("node-1", add(d, 1)))
	before := a.VM("node-1")
	require.Error(t, a.MoveVM("node-1", simulator.Destination{Sim: a.Sim}))
	a.ok(a.MoveVM("node-1", simulator.Destination{Sim: b.Sim, Host: "host-2"}))

	require.Same(t, b.Sim, g.SimOf("node-1"))
	after := b.read("node-1")
	require.Equal(t, before.UUID, after.Config.Uuid)
	require.Equal(t, types.VirtualMachinePowerStatePoweredOn, after.Runtime.PowerState)
	require.Equal(t, d.ID, b.device().VDiskId.Id)
	require.Equal(t, []string{after.Self.Value}, b.associations(d))
	require.Equal(t, d.File, b.disk(d.ID).File)

	left, err := object.NewSearchIndex(a.client.Client).FindAllByUuid(a.ctx, nil, before.UUID, true, nil)
	a.ok(err)
	require.Empty(t, left)
	a.fails(a.client.RetrieveOne(a.ctx, before.Ref, nil, &mo.VirtualMachine{}), &types.ManagedObjectNotFound{})
	_, err = a.fcds.Retrieve(a.ctx, a.store, d.ID)
	a.fails(err, &types.NotFound{})

	b.ok(b.change("node-1", remove(1)))
	b.ok(b.MoveVM("node-1", simulator.Destination{Sim: a.Sim}))
	require.Empty(t, a.VM("node-1").Disks)
	require.Len(t, b.Disks(), 1)
}

func TestAVMThatMovesLeavesItsDisksOnADatastoreThatBothMount(t *testing.T) {
	t.Parallel()
	_, a, b := startTwo(t, simulator.Options{Nodes: 1, Datastores: bothMount})
	d := a.create("stays")
	a.ok(a.change("node-1", add(d, 1)))
	a.ok(a.MoveVM("node-1", simulator.Destination{Sim: b.Sim}))
	require.Equal(t, d.Path, a.disk(d.ID).Path)
	require.Empty(t, a.associations(d))
	require.Len(t, b.associations(d), 1)
}

func TestADatastoreThatTwoVCentersMountHasOneSetOfDisks(t *testing.T) {
	t.Parallel()
	// The second vCenter has another reference for the datastore, and the first one's for a datastore of its own.
	g := simulator.NewGroup(t,
		simulator.Options{Roles: simulator.EveryPrivilege, Nodes: 1, Datastores: bothMount},
		simulator.Options{Roles: simulator.EveryPrivilege, Nodes: 1, Datastores: append([]simulator.DatastoreSpec{{Name: "own"}}, bothMount...)})
	a, b := clientOf(t, g.Sims[0]), clientOf(t, g.Sims[1])
	require.Equal(t, a.store, b.Datastore("own").Ref)
	require.Equal(t, a.Datastore(simulator.DefaultDatastore).URL, b.Datastore(simulator.DefaultDatastore).URL)

	a.ok(a.SetDatastoreAccessible(simulator.DefaultDatastore, false))
	d := b.create("made-by-b")
	a.ok(a.SetDatastoreAccessible(simulator.DefaultDatastore, true))
	for _, vc := range []*vcenter{a, b} {
		found, err := vc.fcds.Retrieve(vc.ctx, vc.store, d.ID)
		vc.ok(err)
		require.Equal(t, vc.store, found.Config.Backing.GetBaseConfigInfoBackingInfo().Datastore)
	}
	require.Len(t, g.Disks(), 1)
	b.ok(b.change("node-2", add(d, 1)))
	require.Contains(t, b.read("node-2").Datastore, b.store)
	b.ok(b.change("node-2", remove(1)))

	a.ok(a.wait(a.fcds.Delete(a.ctx, a.store, d.ID)))
	_, err := b.fcds.Retrieve(b.ctx, b.store, d.ID)
	b.fails(err, &types.NotFound{})
}

func TestOnlyTheFileLockTellsOfAVMInAnotherVCenter(t *testing.T) {
	t.Parallel()
	_, a, b := startTwo(t, simulator.Options{Nodes: 1, Datastores: bothMount})
	d := a.create("contested")
	a.ok(a.change("node-1", add(d, 1)))
	require.Empty(t, b.associations(d))

	b.fails(b.change("node-2", add(d, 1)), &types.GenericVmConfigFault{})
	b.violated(simulator.LockedDiskAttach)
	b.fails(b.wait(b.fcds.Delete(b.ctx, b.store, d.ID)), &types.FileLocked{})
	b.fails(b.wait(b.fcds.CreateSnapshot(b.ctx, b.store, d.ID, "s")), &types.FileLocked{})

	a.ok(a.PowerOff("node-1"))
	b.ok(b.change("node-2", add(d, 1)))
	b.violated(simulator.DiskOnTwoVMs)
	require.Error(t, a.PowerOn("node-1"))

	b.ok(b.change("node-2", remove(1)))
	b.ok(b.wait(b.fcds.Delete(b.ctx, b.store, d.ID)))
	b.violated(simulator.ListedDiskDeleted)
}
