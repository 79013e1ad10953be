package controller

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// newPreferring is newZones with zones from tags, and these datastores preferred, by zone or region.
func newPreferring(t *testing.T, preferred map[string][]string) *fixture {
	f := newZones(t)
	for zone, datastores := range preferred {
		f.must(f.sim.SetTag(simulator.TagSpec{Category: "cns.vmware.topology-preferred-datastores", Name: zone, On: datastores}))
	}
	f.must(f.sim.SetTag(simulator.TagSpec{Category: "another", Name: "a", On: []string{"in-a"}}))
	f.setup.file.Extra = "[Labels]\ntopology-categories = \"region, zone\"\n"
	f.restart()
	return f
}

func TestAVolumeGoesToItsZonesPreferredDatastoreAndStaysInThatZone(t *testing.T) {
	f := newPreferring(t, map[string][]string{"a": {"stretched"}, "b": {"partly-b"}})
	on := func(datastore string) map[string]string { return map[string]string{"datastore": datastore} }
	f.wantPlaced(inZones(createRequest("preferred", nil), "a", "a"), "stretched", "a")
	require.Equal(t, 1, f.sim.Sessions(), "the REST session has ended")

	f.sim.ResetCounts()
	f.wantPlaced(inZones(createRequest("the class comes first", on("in-a")), "a", "a"), "in-a", "a")
	f.wantPlaced(inZones(createRequest("not for half a zone", nil), "b", "b"), "in-b", "b")
	f.wantPlaced(inZones(createRequest("another zone's", on("stretched")), "b", "b"), "stretched", "a", "b")
	f.wantPlaced(inZones(createRequest("either zone", on("stretched")), "b", "a", "b"), "stretched", "a")
	require.Zero(t, f.sim.Counts().Calls["REST"], "the tags are read once")

	f.restart()
	f.wantPlaced(inZones(createRequest("preferred", nil), "a", "a"), "stretched", "a")
	f.setFree("stretched", 0)
	f.wantPlaced(inZones(createRequest("it is full", nil), "a", "a"), "in-a", "a")
}

func TestARegionsPreferenceHoldsInEachOfItsZones(t *testing.T) {
	f := newPreferring(t, map[string][]string{"eu": {"stretched"}})
	f.wantPlaced(inZones(createRequest("volume", nil), "b", "b"), "stretched", "a", "b")
}

func TestVolumesAreMadeWhileTheTagsCannotBeRead(t *testing.T) {
	f := newPreferring(t, map[string][]string{"a": {"stretched"}})
	f.sim.SetRESTDown(true)
	f.wantPlaced(inZones(createRequest("volume", nil), "a", "a"), "in-a", "a")
}

func TestNoTagIsReadUnlessTheZonesComeFromTags(t *testing.T) {
	f := newZones(t)
	f.wantPlaced(inZones(createRequest("volume", nil), "a", "a"), "in-a", "a")
	require.Zero(t, f.sim.Counts().Calls["REST"])
}
