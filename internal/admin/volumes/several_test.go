package volumes_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/admin/admintest"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/volumes"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const goneID = "7c1e5a3e-0b1d-4a52-9c55-2f6d0f1f8a90"

func TestTheDisksOfAllVCentersAreListedEachOnce(t *testing.T) {
	east, west := admintest.TwoSites(t)
	east.NewVolume("a")
	west.Must(west.Attach("node-3", west.NewVolume("b")))
	shared := admintest.NewSharedDisk(east, west, "c")
	east.Add(admintest.PV("c", driver.DefaultName, shared))
	west.Must(west.Attach("node-4", shared))

	list := listVolumes(east, false)
	require.NoError(t, list.Incomplete())
	require.Len(t, list.Volumes, 3)
	assert.Regexp(t, `SIZE +VCENTER +DATASTORE .*
.* shop/a +1Gi +127.0.0.1 +own +- +0 +ok
.* shop/b +1Gi +127.0.0.2 +own +node-3 +0 +ok
.* shop/c +1Gi +127.0.0.1, 127.0.0.2 +both +node-4 +0 +ok`, admintest.Text(t, list))
	assert.Zero(t, west.Sessions())
}

func TestOneVCenterIsNotNamedInTheOutput(t *testing.T) {
	s := admintest.PlainSite(t)
	s.NewVolume("a")
	list := listVolumes(s, false)
	encoded, err := json.Marshal(list)
	require.NoError(t, err)
	assert.NotRegexp(t, `(?i)vcenter`, string(encoded)+admintest.Text(t, list))
}

func TestNothingIsAnOrphanUntilEveryVCenterHasAnswered(t *testing.T) {
	for name, silence := range map[string]func(*admintest.Site){
		"outage":         func(s *admintest.Site) { s.SetOutage(true) },
		"wrong password": func(s *admintest.Site) { s.SetPassword("rotated") },
	} {
		t.Run(name, func(t *testing.T) {
			east, west := admintest.TwoSites(t)
			inEast, inWest, loose := east.NewVolume("a"), west.NewVolume("b"), admintest.NewSharedDisk(east, west, "c")
			east.Add(admintest.PV("gone", driver.DefaultName, goneID))
			assert.Equal(t, map[string]volumes.Status{loose: "no-pv", goneID: "no-disk"}, statuses(listVolumes(east, true)))

			silence(west)
			list := listVolumes(east, false)
			assert.Equal(t, map[string]volumes.Status{inEast: "ok", inWest: "unknown", loose: "unknown", goneID: "unknown"}, statuses(list))
			assert.ErrorContains(t, list.Incomplete(), "vCenter 127.0.0.2 cannot be asked")
			assert.Len(t, list.FailedVCenters, 1)
			assert.LessOrEqual(t, west.Counts().FailedLogins, 1)

			east.SetOutage(true)
			_, err := volumes.Run(t.Context(), east.Installation(), false)
			assert.Regexp(t, "127.0.0.1 cannot be asked.*127.0.0.2 cannot be asked", err)
		})
	}
}

func TestADiskIsNotMissingWhileItsVCenterHasADatastoreDownOrIsNotConfigured(t *testing.T) {
	east, west := admintest.TwoSites(t)
	id := west.NewDisk("b", admintest.OwnerKey, simulator.DefaultClusterID).ID
	pv := admintest.PV("b", driver.DefaultName, id)
	pv.Spec.CSI.VolumeAttributes = map[string]string{handle.HomeKey: "datastore-1@" + admintest.WestHost}
	east.Add(pv)
	west.Must(west.SetDatastoreAccessible("own", false))
	list := listVolumes(east, true)
	assert.Equal(t, map[string]volumes.Status{id: "unknown"}, statuses(list))
	assert.Equal(t, []string{"own in 127.0.0.2"}, list.Unsearched)

	east.Options.ConfigFile = east.ConfigFile()
	list = listVolumes(east, true)
	assert.Equal(t, map[string]volumes.Status{id: "unknown"}, statuses(list))
	assert.Contains(t, list.Volumes[0].Detail, "was made in vCenter 127.0.0.2")
}

func TestOfTwoDisksForOneClaimInTwoVCentersNeitherIsSpareYet(t *testing.T) {
	east, west := admintest.TwoSites(t)
	east.Add(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "1234"}})
	first, second := east.NewDisk("pvc-1234", admintest.OwnerKey, simulator.DefaultClusterID), west.NewDisk("pvc-1234", admintest.OwnerKey, simulator.DefaultClusterID)
	assert.Empty(t, listVolumes(east, true).Volumes)
	east.Add(admintest.PV("db", driver.DefaultName, second.ID))
	assert.Equal(t, map[string]volumes.Status{first.ID: "spare"}, statuses(listVolumes(east, true)))
}
