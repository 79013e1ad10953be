package importer_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/internal/admin/admintest"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/importer"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestADiskIsImportedInTheVCenterThatHasIt(t *testing.T) {
	east, west := admintest.TwoSites(t)
	byName, byURL := newVMDK(west, "kubevols/a.vmdk"), newVMDK(west, "kubevols/b.vmdk")
	for source, path := range map[string]string{byName.Path: byName.Path, west.Datastore("own").URL + "kubevols/b.vmdk": byURL.Path} {
		one := imported(east, importer.Options{}, source)
		assert.Equal(t, admintest.WestHost, one.VCenter)
		assert.Equal(t, west.Current(path).ID, one.ID)
		assert.Equal(t, simulator.DefaultClusterID, west.Current(path).Metadata[admintest.OwnerKey])
	}
	requireRefused(east, importer.Options{}, "[own] kubevols/absent.vmdk", "does not exist")
	requireRefused(east, importer.Options{}, "[absent] kubevols/a.vmdk", "no datastore is named")
	_, err := importer.Run(t.Context(), east.Installation(), importer.Options{VCenter: "127.0.0.3", Sources: []string{byName.Path}})
	assert.ErrorContains(t, err, "--vcenter")
}

func TestAPathThatTwoVCentersHaveIsRefusedUntilOneIsChosen(t *testing.T) {
	east, west := admintest.TwoSites(t)
	path := newVMDK(east, "kubevols/a.vmdk").Path
	require.Equal(t, path, newVMDK(west, "kubevols/a.vmdk").Path)
	requireRefused(east, importer.Options{}, path, "choose one with --vcenter")
	assert.Equal(t, imported(east, importer.Options{VCenter: admintest.WestHost}, path).ID, west.Current(path).ID)
	assert.Empty(t, east.Current(path).ID)
}

func TestASharedDiskIsImportedThroughTheVCenterOfItsVM(t *testing.T) {
	east, west := admintest.TwoSites(t)
	d, err := east.AddVMDK("kubevols/a.vmdk", simulator.DiskSpec{Datastore: "both"})
	require.NoError(t, err)
	west.Must(west.Attach("node-3", d.Path))
	one := imported(east, importer.Options{}, d.Path)
	assert.Equal(t, admintest.WestHost, one.VCenter)
	assert.Equal(t, west.Current(d.Path).ID, one.ID)
	assert.True(t, west.Current(d.Path).KeepAfterDeleteVM)
}

func TestAnotherVCentersVMKeepsASharedDiskFromBeingAdopted(t *testing.T) {
	east, west := admintest.TwoSites(t)
	d, err := east.AddDisk(simulator.DiskSpec{Name: "a", Datastore: "both", Metadata: map[string]string{admintest.OwnerKey: "production"}})
	require.NoError(t, err)
	east.CatchUpCatalog()
	west.CatchUpCatalog()
	_, err = west.AddVM(simulator.VMSpec{Name: "theirs"})
	require.NoError(t, err)
	west.Must(west.Attach("theirs", d.ID))
	requireRefused(east, importer.Options{Adopt: true}, d.ID, "running VM theirs")
	requireRefused(east, importer.Options{Adopt: true, VCenter: admintest.EastHost}, d.ID, "running VM theirs")
}

func TestTheBootDiskOfAnotherVCentersVMIsRefused(t *testing.T) {
	// A VM's files are on the first datastore.
	o := simulator.Options{Nodes: 1, Datastores: []simulator.DatastoreSpec{{Name: "both", Shared: true}}}
	east, west := admintest.SitesOf(t, o, o)
	boot := west.VM("node-2").BootDisk
	require.True(t, strings.HasPrefix(boot, "[both] "), boot)
	// Unless its VM is known, a boot disk is told only by its name, and that is not held against a First Class Disk.
	all, _, err := east.Installation().Open(east.Context())
	east.Must(err)
	id, err := all[0].RegisterDisk(east.Context(), boot)
	all.Close()
	east.Must(err)
	requireRefused(east, importer.Options{}, id, "boot disk")
	requireRefused(east, importer.Options{VCenter: admintest.EastHost}, id, "boot disk")
}

func TestWhileAVCenterIsDownOnlyWhatItCannotObjectToIsImported(t *testing.T) {
	east, west := admintest.TwoSites(t)
	plain, inWest, ours := newVMDK(east, "kubevols/a.vmdk").Path, west.NewVolume("b"), east.NewVolume("c")
	east.Must(east.SetKeepAfterDeleteVM(ours, false))
	west.SetOutage(true)

	results := importAll(east, importer.Options{}, plain, inWest, ours).Imports
	for _, held := range results[:2] {
		assert.Contains(t, held.Error, "vCenter 127.0.0.2 cannot be asked")
		assert.False(t, held.Refused, "a retry may get further")
	}
	assert.Empty(t, east.Current(plain).ID)
	assert.Empty(t, results[2].Error)
	assert.True(t, east.Current(ours).KeepAfterDeleteVM)

	assert.Contains(t, results[0].Error, "add --vcenter 127.0.0.1")
	one := imported(east, importer.Options{VCenter: admintest.EastHost}, plain)
	assert.Equal(t, east.Current(plain).ID, one.ID)
	assert.Contains(t, one.Notes[0], "127.0.0.2 cannot be asked")
}
