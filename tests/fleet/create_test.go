package fleet

import (
	"context"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

func TestAVolumeIsMadeInTheVCenterOfItsZone(t *testing.T) {
	f := twoSites(t)
	require.Equal(t, f.group.VM("node-1").Ref, f.group.VM("node-3").Ref)
	for zone, node := range map[string]string{"east": "node-1", "west": "node-3"} {
		volume, err := f.tryCreate(request("in-"+zone, zone, "east", "west"))
		f.must(err)
		require.Len(t, volume.GetAccessibleTopology(), 1)
		require.Equal(t, zone, volume.GetAccessibleTopology()[0].GetSegments()[zoneKey])
		f.wantIn(f.group.SimOf(node), volume.GetVolumeId())
		f.lifecycle(volume.GetVolumeId(), node)
	}
}

func TestWithoutZonesADatastoreOrPolicyPicksTheVCenter(t *testing.T) {
	east, west := datastores("same", "east-only"), datastores("same", "west-only")
	west.Policies = []simulator.PolicySpec{{Name: "gold", Datastores: []string{"west-only"}}}
	f := newFixture(t, east, west, withoutZones)
	f.wantIn(f.east, f.create(with(request("by-name"), "datastore", "east-only")))
	f.wantIn(f.west, f.create(with(request("by-url"), "datastoreurl", f.west.Datastore("same").URL)))
	f.wantIn(f.west, f.create(with(request("by-policy"), "storagepolicyname", "gold")))

	f.wantCode(f.refusal(request("vague")), codes.InvalidArgument, eastHost, westHost, "datastoreurl")
	f.wantCode(f.refusal(with(request("vague"), "datastore", "same")), codes.InvalidArgument, eastHost, westHost, "datastoreurl")
	f.wantCode(f.refusal(with(request("vague"), "datastore", "typo")), codes.InvalidArgument, "east-only", "west-only")

	// An outage does not make a vague request a clear one.
	f.setDown(f.west, true)
	f.wantCode(f.refusal(request("vague")), codes.InvalidArgument, eastHost, westHost)
	f.wantCode(f.refusal(with(request("vague"), "datastore", "same")), codes.Unavailable, westHost)
	f.wantIn(f.east, f.create(with(request("meanwhile"), "datastore", "east-only")))
	f.restart()
	f.wantCode(f.refusal(request("vague")), codes.Unavailable, westHost)
	f.wantCode(f.refusal(with(request("vague"), "datastore", "west-only")), codes.Unavailable, westHost)
	f.wantIn(f.east, f.create(with(request("after-restart"), "datastore", "east-only")))
	require.Zero(t, f.named("vague"))
}

func TestAVCenterWithoutNodesDoesNotMakeARequestVague(t *testing.T) {
	f := twoSites(t, withoutZones, func(f *fixture) {
		delete(f.nodes, "node-1")
		delete(f.nodes, "node-2")
	})
	f.wantIn(f.west, f.create(request("pvc")))
}

func TestAZoneInBothVCentersNeedsADatastore(t *testing.T) {
	f := newFixture(t, datastores("east-only"), datastores("west-only"), func(f *fixture) { f.zones[f.nodes["node-3"]][zoneKey] = "east" })
	f.wantCode(f.refusal(request("pvc", "east")), codes.InvalidArgument, "zone=east", eastHost, westHost)
	f.wantIn(f.west, f.create(with(request("pvc", "east"), "datastore", "west-only")))

	// That zone has a node which could not attach a volume of the west.
	volume, err := f.tryCreate(request("other", "west"))
	f.must(err)
	require.Len(t, volume.GetAccessibleTopology(), 1)
}

func TestAZoneWithoutTheDatastoreIsPassedOver(t *testing.T) {
	f := newFixture(t, datastores("east-only"), datastores("west-only"))
	f.wantIn(f.west, f.create(with(request("pvc", "east", "west"), "datastore", "west-only")))
	f.wantCode(f.refusal(with(request("other", "east"), "datastore", "west-only")), codes.ResourceExhausted, "zone=east")
}

func TestACreateMovesOnOnlyFromAVCenterThatHasRefusedIt(t *testing.T) {
	f := twoSites(t)
	f.setDown(f.east, true)
	for range 2 {
		f.wantCode(f.refusal(request("pvc", "east", "west")), codes.Unavailable, eastHost)
		f.restart()
	}
	require.Zero(t, f.named("pvc"))
	f.wantIn(f.west, f.create(request("other", "west", "east")))

	f.must(f.east.SetDatastoreFree(simulator.DefaultDatastore, 0))
	f.setDown(f.east, false)
	f.wantIn(f.west, f.create(request("pvc", "east", "west")))
	f.wantCode(f.refusal(request("third", "east")), codes.ResourceExhausted, eastHost)
}

func TestARetryWithItsZonesInAnotherOrderGetsTheSameDisk(t *testing.T) {
	f := twoSites(t)
	id := f.create(request("pvc", "west", "east"))
	f.restart()
	require.Equal(t, id, f.create(request("pvc", "east", "west")))
	require.Equal(t, 1, f.named("pvc"))
}

func TestACreateOfUnknownOutcomeWaitsForItsVCenter(t *testing.T) {
	f := twoSites(t)
	hold := f.west.Inject(simulator.Fault{Kind: simulator.HoldTask, Method: "CreateDisk_Task"})
	ctx, giveUp := context.WithCancel(f.ctx)
	go func() {
		<-hold.Hit()
		giveUp()
	}()
	_, err := f.CreateVolume(ctx, request("pvc", "west", "east"))
	f.wantCode(err, codes.Aborted)
	f.setDown(f.west, true)
	hold.Release()

	ctx, giveUp = context.WithTimeout(f.ctx, wait.Patience/30)
	defer giveUp()
	_, err = f.CreateVolume(ctx, request("pvc", "east", "west"))
	require.Error(t, err)
	f.setDown(f.west, false)
	f.retry(func() error { return f.refusal(request("pvc", "east", "west")) })
	require.Equal(t, 1, f.named("pvc"))
}

func TestACopyIsMadeInTheVCenterOfItsSource(t *testing.T) {
	f := twoSites(t)
	source := f.create(request("source", "west"))
	snapshot := f.snapshot(source, "snapshot")
	restore, clone := request("restore", "east", "west"), request("clone", "east", "west")
	restore.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot}}}
	clone.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: source}}}
	f.restart()
	restored := f.create(restore)
	f.wantIn(f.west, restored)
	f.wantIn(f.west, f.create(clone))

	elsewhere := request("elsewhere", "east")
	elsewhere.VolumeContentSource = restore.GetVolumeContentSource()
	f.wantCode(f.refusal(elsewhere), codes.ResourceExhausted, westHost, "zone=east")

	f.must(f.deleteSnapshot(snapshot))
	f.must(f.delete(source))
	require.Equal(t, restored, f.create(restore), "a retry does not need the source")
	f.wantCode(f.refusal(elsewhere), codes.NotFound)
}

func TestCapacityIsThatOfTheZonesVCenter(t *testing.T) {
	f := newFixture(t, datastores("east-only"), datastores("west-only"), func(f *fixture) {
		f.must(f.east.SetDatastoreFree("east-only", 10<<30))
		f.must(f.west.SetDatastoreFree("west-only", 30<<30))
	})
	capacity := func(zone, datastore string) (gib int64, _ error) {
		req := &csi.GetCapacityRequest{}
		if zone != "" {
			req.AccessibleTopology = topologies(zone)[0]
		}
		if datastore != "" {
			req.Parameters = map[string]string{"datastore": datastore}
		}
		res, err := f.GetCapacity(f.ctx, req)
		return res.GetAvailableCapacity() >> 30, err
	}
	for _, c := range []struct {
		zone, datastore string
		want            int64
	}{{"", "", 40}, {"east", "", 10}, {"west", "", 30}, {"", "west-only", 30}, {"east", "west-only", 0}, {"north", "", 0}} {
		wait.For(t, "the capacity is right", func() error {
			got, err := capacity(c.zone, c.datastore)
			f.must(err)
			return wait.Expect(got == c.want, "%+v: got %d", c, got)
		})
	}
	_, err := capacity("east", "typo")
	f.wantCode(err, codes.InvalidArgument)

	f.setDown(f.west, true)
	got, err := capacity("east", "")
	f.must(err)
	require.EqualValues(t, 10, got)
	_, err = capacity("west", "")
	f.wantCode(err, codes.Unavailable, westHost)
}

// csi-provisioner sends every zone, with the pod's first.
func TestACreateDoesNotNeedTheVCenterOfItsLaterZones(t *testing.T) {
	for name, fault := range map[string]simulator.Fault{
		"it hangs":            {Kind: simulator.HoldRequest, Times: simulator.Always},
		"its storage is sick": {Kind: simulator.SOAPFault, Method: "ListVStorageObject", Times: simulator.Always},
	} {
		t.Run(name, func(t *testing.T) {
			f := twoSites(t)
			f.attached("far", "node-3")
			defer f.west.Inject(fault).Release()
			f.wantIn(f.east, f.create(request("pvc", "east", "west")))
			require.NoError(t, f.fleet.Clients()[1].Ready(), "the create waited until the other's session was given up")
		})
	}
}
