package admintest

import (
	"testing"

	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// The hosts of the vCenters of TwoSites.
const (
	EastHost = "127.0.0.1"
	WestHost = "127.0.0.2"
)

// TwoSites are two vCenters under one cluster and one configuration file. East has node-1 and node-2, and west node-3 and node-4.
// Each has a datastore "own" of its own, and both mount "both". The test runs in parallel with others.
func TwoSites(t *testing.T) (east, west *Site) {
	o := simulator.Options{Nodes: 2, Datastores: []simulator.DatastoreSpec{{Name: "own"}, {Name: "both", Shared: true}}}
	return SitesOf(t, o, o)
}

// SitesOf is TwoSites with other options.
func SitesOf(t *testing.T, inEast, inWest simulator.Options) (east, west *Site) {
	t.Parallel()
	group := simulator.NewGroup(t, inEast, inWest)
	east = siteOf(t, driver.DefaultName, group.Sims[0], group.ConfigFile(), group.Nodes())
	return east, &Site{Sim: group.Sims[1], T: t, Kube: east.Kube, Options: east.Options}
}

// NewSharedDisk makes a disk of this cluster on the datastore that both of TwoSites mount, and returns its ID.
func NewSharedDisk(east, west *Site, name string) string {
	d, err := east.AddDisk(simulator.DiskSpec{Name: name, Datastore: "both", KeepAfterDeleteVM: true, Metadata: map[string]string{OwnerKey: simulator.DefaultClusterID}})
	east.Must(err)
	east.CatchUpCatalog()
	west.CatchUpCatalog()
	return d.ID
}
