package controller

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestTheOfficialDriversClassesWork(t *testing.T) {
	f := newFixture(t, tiers(simulator.Options{}))
	d := f.provision(createRequest("policy", map[string]string{"storagePolicyName": "Bronze", "fstype": "ext4"}))
	require.Equal(t, []string{"slow", "Bronze"}, []string{d.Datastore, d.Policy})
	both := map[string]string{"StoragePolicyName": "Any tier", "DatastoreURL": f.sim.Datastore("slow").URL}
	d = f.provision(createRequest("both", both))
	require.Equal(t, []string{"slow", "Any tier"}, []string{d.Datastore, d.Policy})
	both["StoragePolicyName"] = "Gold"
	f.wantCode(f.try(createRequest("neither", both)), codes.ResourceExhausted, `slow does not fit storage policy "Gold"`)
	f.wantCode(f.try(createRequest("policy", withPolicy("Gold"))), codes.AlreadyExists)
}

func TestOnlyClassesWithAPolicyNeedThePolicyService(t *testing.T) {
	f := newFixture(t, tiers(simulator.Options{}))
	f.must(f.sim.Revoke("StorageProfile.View", ""))
	f.wantCode(f.try(createRequest("a", withPolicy("Gold"))), codes.Unavailable, "StorageProfile.View")
	f.create("b")
	f.sim.Grant("StorageProfile.View")
	f.sim.ExpireSessions()
	f.retry(func() error { return f.try(createRequest("a", withPolicy("Gold"))) })
}

func TestWhenNothingFitsEachDatastoreGivesItsReason(t *testing.T) {
	f := newFixture(t, simulator.Options{Datastores: []simulator.DatastoreSpec{
		{Name: "down"}, {Name: "serviced"}, {Name: "full"}, {Name: "forbidden"}, {Name: "cheap"},
		{Name: "far", Hosts: []string{"host-3"}}, {Name: "local", Hosts: []string{"host-1"}},
	}, Policies: []simulator.PolicySpec{{Name: "Gold", Datastores: []string{"down", "serviced", "full", "forbidden", "far", "local"}}}})
	f.must(f.sim.SetDatastoreAccessible("down", false))
	f.must(f.sim.SetDatastoreMaintenance("serviced", true))
	f.must(f.sim.SetDatastoreFree("full", 63<<20))
	f.must(f.sim.Revoke(simulator.FileManagement, "forbidden"))
	f.inKubernetes()
	req := createRequest("a", withPolicy("Gold"))
	f.wantCode(f.try(req), codes.ResourceExhausted,
		"down is inaccessible", "serviced is in maintenance", "full has only 63 MiB free", "forbidden does not grant",
		"cheap does not fit", "far is reached by no node", "local is local to one host")
	f.sim.Grant(simulator.FileManagement)
	f.sim.SetRTT(20 * time.Millisecond) // so that the new list comes only to a create that waits for it
	require.Equal(t, "forbidden", f.provision(req).Datastore)
}

func TestABurstSpreadsOverADatastoreCluster(t *testing.T) {
	f := newFixture(t, simulator.Options{Datastores: []simulator.DatastoreSpec{
		{Name: "outside", Capacity: 9 << 40}, {Name: "a", Cluster: "pod"}, {Name: "b", Cluster: "pod"}, {Name: "c", Cluster: "pod"},
	}})
	held := f.sim.Inject(simulator.Fault{Kind: simulator.HoldTask, Method: "CreateDisk_Task", Times: simulator.Always})
	done := make(chan []error)
	go func() {
		done <- atOnce([]string{"1", "2", "3", "4", "5", "6"}, func(name string) error {
			return f.try(createRequest(name, map[string]string{"datastore": "pod"}))
		})
	}()
	f.until("all six run", func() bool { return held.Hits() == 6 })
	held.Release()
	require.Equal(t, make([]error, 6), <-done)
	counts := map[string]int{}
	for _, d := range f.sim.Disks() {
		counts[d.Datastore]++
	}
	require.Equal(t, map[string]int{"a": 2, "b": 2, "c": 2}, counts)
}

func TestACreateCostsAtMostFiveCallsWhateverTheNumberOfDisks(t *testing.T) {
	f := newFixture(t, tiers(simulator.Options{Disks: 600})).inKubernetes()
	for name, parameters := range map[string]map[string]string{"plain": nil, "policy": withPolicy("Gold")} {
		f.provision(createRequest(name, parameters))
		for n := range 3 {
			f.sim.ResetCounts()
			f.provision(createRequest(fmt.Sprint(name, n), parameters))
			require.LessOrEqual(t, f.sim.Counts().TotalCalls(), 5, "%v", f.sim.Counts().Calls)
		}
	}
}

// newZones has node-1 and node-2 in zone a, node-3 and node-4 in zone b, each on a host of its own.
func newZones(t *testing.T) *fixture {
	f := newFixture(t, simulator.Options{
		Nodes: 4, Hosts: []simulator.HostSpec{{Name: "a1"}, {Name: "a2"}, {Name: "b1"}, {Name: "b2"}},
		Datastores: []simulator.DatastoreSpec{
			{Name: "in-a", Hosts: []string{"a1", "a2"}, Capacity: 3 << 40}, {Name: "in-b", Hosts: []string{"b1", "b2"}, Capacity: 2 << 40},
			{Name: "stretched", Capacity: 1 << 40}, {Name: "partly-b", Hosts: []string{"a1", "a2", "b1"}, Capacity: 1 << 30},
		},
	})
	zones := map[string]map[string]string{}
	for name, zone := range map[string]string{"node-1": "a", "node-2": "a", "node-3": "b", "node-4": "b"} {
		zones[f.nodes[name]] = map[string]string{"region": "eu", "zone": zone}
	}
	f.setup.controller.Zones = func() map[string]map[string]string { return zones }
	return f.inKubernetes()
}

func inZones(req *csi.CreateVolumeRequest, preferred string, requisite ...string) *csi.CreateVolumeRequest {
	zone := func(name string) *csi.Topology {
		return &csi.Topology{Segments: map[string]string{"region": "eu", "zone": name}}
	}
	req.AccessibilityRequirements = &csi.TopologyRequirement{Preferred: []*csi.Topology{zone(preferred)}}
	for _, name := range requisite {
		req.AccessibilityRequirements.Requisite = append(req.AccessibilityRequirements.Requisite, zone(name))
	}
	return req
}

func (f *fixture) wantPlaced(req *csi.CreateVolumeRequest, datastore string, zones ...string) {
	f.t.Helper()
	res, err := f.CreateVolume(f.ctx, req)
	f.must(err)
	require.Equal(f.t, datastore, f.disk(res.GetVolume().GetVolumeId()).Datastore)
	var got []string
	for _, topology := range res.GetVolume().GetAccessibleTopology() {
		require.Equal(f.t, []string{"region", "zone"}, slices.Sorted(maps.Keys(topology.GetSegments())))
		got = append(got, topology.GetSegments()["zone"])
	}
	require.Equal(f.t, zones, got)
}

func TestAVolumeGoesToItsZoneAndNamesEveryZoneThatReachesIt(t *testing.T) {
	f := newZones(t)
	on := func(name, datastore string) *csi.CreateVolumeRequest {
		return createRequest(name, map[string]string{"datastore": datastore})
	}
	f.wantPlaced(inZones(createRequest("preferred", nil), "b", "a", "b"), "in-b", "b")
	f.wantPlaced(inZones(on("second choice", "in-a"), "b", "a", "b"), "in-a", "a")
	f.wantPlaced(inZones(on("mere preference", "in-a"), "b"), "in-a", "a")
	f.wantPlaced(createRequest("anywhere", nil), "stretched", "a", "b")
	f.wantPlaced(inZones(on("both", "stretched"), "a", "a"), "stretched", "a", "b")
	f.wantPlaced(inZones(on("not for half a zone", "partly-b"), "a", "a"), "partly-b", "a")
	f.wantPlaced(inZones(on("unless made for it", "partly-b"), "b", "b"), "partly-b", "a", "b")

	f.wantCode(f.try(inZones(on("x", "in-a"), "b", "b")), codes.ResourceExhausted, "zone=b", "in-a is reached by no node")
	f.wantCode(f.try(inZones(createRequest("x", nil), "c", "c")), codes.ResourceExhausted, "zone=c has no node")
	f.wantCode(f.try(inZones(createRequest("preferred", nil), "a", "a")), codes.AlreadyExists, "requested zones")

	source := f.provision(on("source", "in-a")).ID
	f.wantPlaced(inZones(cloneRequest("moved", source, nil), "b", "b"), "in-b", "b")

	f.must(f.sim.IsolateHost("b2"))
	f.awaitUnreachable("node-4")
	f.wantPlaced(inZones(on("a lost host costs no zone", "stretched"), "a", "a"), "stretched", "a", "b")
}

func TestCapacityIsWhatAZoneAndAClassCanUse(t *testing.T) {
	f := newZones(t)
	for datastore, free := range map[string]int64{"in-a": 800 << 20, "in-b": 0, "stretched": 100 << 20, "partly-b": 10 << 20} {
		f.setFree(datastore, free)
	}
	for _, c := range []struct {
		zone, datastore string
		total, largest  int64
	}{{"a", "", 910, 800}, {"b", "", 110, 100}, {"b", "in-a", 0, 0}, {"a", "stretched", 100, 100}, {"c", "", 0, 0}} {
		total, largest := f.capacity(map[string]string{"datastore": c.datastore, "csi.storage.k8s.io/fstype": "xfs"}, map[string]string{"zone": c.zone})
		require.Equal(t, []int64{c.total, c.largest}, []int64{total >> 20, largest >> 20}, "%+v", c)
	}
	res, err := f.GetCapacity(f.ctx, &csi.GetCapacityRequest{VolumeCapabilities: []*csi.VolumeCapability{access(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER, "")}})
	f.must(err)
	require.Zero(t, res.GetAvailableCapacity())
}
