package controller

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

var twoDatastores = []simulator.DatastoreSpec{{Name: "first", Capacity: 2 << 40}, {Name: "second", Capacity: 1 << 40}}

func TestDeleteIsRepeatableAfterALostReply(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	id := f.create("a")
	f.sim.Inject(simulator.Fault{Kind: simulator.LoseReply, Method: "DeleteVStorageObject_Task"})
	f.retry(func() error { return f.delete(id) })
	f.must(f.delete(id))
	f.wantDisks(0)
}

func TestDeleteRefusesAnAttachedVolume(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	id := f.attached("a", "node-1")
	f.must(f.sim.PowerOff("node-1"))
	f.wantCode(f.delete(id), codes.FailedPrecondition, "node-1")
	f.wantOn(id, "node-1")
}

func TestRebuiltClusterAttachesOldVolumesButDoesNotDeleteThem(t *testing.T) {
	eachWay(t, map[string]simulator.Assumptions{"no inline metadata": {NoInlineMetadata: true}}, func(t *testing.T, a simulator.Assumptions) {
		f := newFixture(t, simulator.Options{Assumptions: a})
		f.sim.SetCatalogLag(patience)
		id := f.create("a")
		rebuilt := f.another(setup{file: simulator.ConfigOptions{ClusterID: "rebuilt"}})
		f.must(rebuilt.publish(id, "node-1"))
		f.must(rebuilt.unpublish(id, "node-1"))
		if rebuilt.delete(id) == nil {
			t.Fatal("it was deleted while the catalog did not show its owner")
		}
		f.sim.SetCatalogLag(0)
		f.wantCode(rebuilt.delete(id), codes.FailedPrecondition, simulator.DefaultClusterID, "vmdk-csi import")
		f.wantDisks(1)
	})
}

func TestVolumeOnASilentDatastoreIsNotGone(t *testing.T) {
	f := newFixture(t, simulator.Options{Datastores: twoDatastores})
	id := f.create("a")
	f.must(f.sim.SetDatastoreAccessible("first", false))
	f.restart()
	f.wantCode(f.delete(id), codes.Unavailable, "first")
	f.wantCode(f.publish(id, "node-1"), codes.Unavailable, "first")
	f.must(f.sim.SetDatastoreAccessible("first", true))
	f.must(f.delete(id))
	f.wantDisks(0)
}

func TestDeleteDoesNotClaimToHaveDeletedOtherKindsOfVolume(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	f.wantCode(f.delete("file:53bf6fb7-fe9f-4bf8-9fd8-7a589bf77760"), codes.InvalidArgument, "file volume")
}
