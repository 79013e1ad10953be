package importer_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/vmdk-csi/vmdk-csi/internal/admin/admintest"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/importer"
	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestMain(m *testing.M) { admintest.Main(m) }

const vsanFolder = "5d2f8c5a-1c3e-77b0-9a41-020012345678"

func importAll(s *admintest.Site, o importer.Options, sources ...string) importer.Imports {
	o.Sources = sources
	result, err := importer.Run(s.Context(), s.Installation(), o)
	s.Must(err)
	return result
}

func imported(s *admintest.Site, o importer.Options, source string) importer.Imported {
	s.Helper()
	one := importAll(s, o, source).Imports[0]
	require.Empty(s.T, one.Error)
	return one
}

// requireRefused also checks that nothing was changed.
func requireRefused(s *admintest.Site, o importer.Options, source, says string) {
	s.Helper()
	s.ResetCounts()
	s.Kube.ClearActions()
	result := importAll(s, o, source)
	require.Contains(s.T, result.Imports[0].Error, says)
	require.True(s.T, result.Imports[0].Refused)
	require.Empty(s.T, admintest.Text(s.T, result))
	s.RequireReadOnly()
}

func newVMDK(s *admintest.Site, file string) simulator.Disk {
	d, err := s.AddVMDK(file, simulator.DiskSpec{SizeMB: 512})
	s.Must(err)
	return d
}

func TestImportTakesAPathInEveryForm(t *testing.T) {
	s := admintest.NewSite(t, driver.DefaultName, simulator.Options{Datacenter: "emea/dc 1", Datastores: []simulator.DatastoreSpec{{Name: "my ds", Cluster: "pod"}}})
	s.Must(s.AddFolderAlias("my ds", "friendly", vsanFolder))
	for source, file := range map[string]string{
		"[my ds] kubevols/a.vmdk":                    "kubevols/a.vmdk",
		"[pod/my ds] kubevols/b.vmdk":                "kubevols/b.vmdk",
		"  [my ds]kubevols//c ":                      "kubevols/c.vmdk",
		"[my ds] old disks/my data #1 100%?.vmdk":    "old disks/my data #1 100%?.vmdk",
		`[my\040ds]\040kubevols/d.vmdk`:              "kubevols/d.vmdk",
		"[my ds] " + vsanFolder + "/e.vmdk":          vsanFolder + "/e.vmdk",
		"[my ds] friendly/f.vmdk":                    vsanFolder + "/f.vmdk",
		"/vmfs/volumes/my ds/kubevols/g.vmdk":        "kubevols/g.vmdk",
		s.Datastore("my ds").URL + "kubevols/h.vmdk": "kubevols/h.vmdk",
		"[my ds] top-000001.vmdk":                    "top-000001.vmdk",
	} {
		before := newVMDK(s, file)
		one := imported(s, importer.Options{}, source)
		after := s.Current(before.Path)
		assert.Equal(t, after.ID, one.PersistentVolume.Spec.CSI.VolumeHandle, source)
		assert.Equal(t, before.File, after.File)
		assert.True(t, after.KeepAfterDeleteVM)
		assert.Equal(t, simulator.DefaultClusterID, after.Metadata[admintest.OwnerKey])
		assert.Equal(t, one.PersistentVolume, imported(s, importer.Options{}, source).PersistentVolume, source)
	}
}

func TestImportPrintsObjectsThatBindAndRetain(t *testing.T) {
	s := admintest.PlainSite(t)
	path := newVMDK(s, "kubevols/My Data: {x}.vmdk").Path
	result := importAll(s, importer.Options{FSType: "xfs"}, path)
	documents := strings.Split(admintest.Text(t, result), "---\n")
	require.Len(t, documents, 3)
	var volume corev1.PersistentVolume
	var claim corev1.PersistentVolumeClaim
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[1]), &volume))
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[2]), &claim))

	assert.Equal(t, &corev1.CSIPersistentVolumeSource{Driver: driver.DefaultName, VolumeHandle: s.Current(path).ID, FSType: "xfs"}, volume.Spec.CSI)
	assert.Equal(t, corev1.PersistentVolumeReclaimRetain, volume.Spec.PersistentVolumeReclaimPolicy)
	assert.Equal(t, &corev1.ObjectReference{Namespace: "default", Name: "my-data-x"}, volume.Spec.ClaimRef)
	assert.Equal(t, []string{"my-data-x", volume.Name, "", "512Mi"}, []string{claim.Name, claim.Spec.VolumeName, *claim.Spec.StorageClassName, claim.Spec.Resources.Requests.Storage().String()})

	// Again by its path and by its ID, before and after the objects are applied.
	s.ResetCounts()
	for _, source := range []string{path, strings.ToUpper(s.Current(path).ID)} {
		assert.Equal(t, admintest.Text(t, result), admintest.Text(t, importAll(s, importer.Options{FSType: "xfs"}, source)))
	}
	s.Add(&volume, &claim)
	assert.Equal(t, admintest.Text(t, result), admintest.Text(t, importAll(s, importer.Options{}, "pv/"+volume.Name)))
	s.RequireReadOnly()
}

func TestDryRunChangesNothingAndPrintsNothingToApply(t *testing.T) {
	s := admintest.PlainSite(t)
	result := importAll(s, importer.Options{DryRun: true, Adopt: true}, newVMDK(s, "kubevols/a.vmdk").Path, s.NewDisk("b", admintest.OwnerKey, "old").ID)
	s.RequireReadOnly()
	assert.Len(t, result.Imports[0].Changes, 3)
	assert.Contains(t, result.Imports[1].Changes[0], `adopt it from cluster-id "old"`)
	assert.Contains(t, admintest.Text(t, result), "# kind: PersistentVolumeClaim\n")
	assert.NotRegexp(t, `(?m)^[^#]`, admintest.Text(t, result))
}

func TestAnInterruptedImportIsFinishedByTheNext(t *testing.T) {
	for _, fault := range []simulator.Fault{
		{Kind: simulator.LoseReply, Method: "RegisterDisk", Times: simulator.Always},
		{Kind: simulator.LoseRequest, Method: "SetVStorageObjectControlFlags", Times: simulator.Always},
		{Kind: simulator.TaskFault, Method: "VCenterUpdateVStorageObjectMetadataEx_Task"},
	} {
		t.Run(fault.Method, func(t *testing.T) {
			s := admintest.PlainSite(t)
			s.SetCatalogLag(time.Hour)
			path := newVMDK(s, "kubevols/a.vmdk").Path
			s.Options.Progress = onCatalogWait(func() { s.SetCatalogLag(0) })
			s.Inject(fault)
			failed := importAll(s, importer.Options{}, path)
			s.ClearFaults()
			require.NotEmpty(t, failed.Imports[0].Error)
			assert.False(t, failed.Imports[0].Refused)
			assert.Empty(t, admintest.Text(t, failed))

			d := s.Current(imported(s, importer.Options{}, path).ID)
			assert.True(t, d.KeepAfterDeleteVM)
			assert.Equal(t, simulator.DefaultClusterID, d.Metadata[admintest.OwnerKey])
			assert.Len(t, s.Disks(), 1)
		})
	}
}

func TestImportRefusesABootDisk(t *testing.T) {
	s := admintest.NewSite(t, driver.DefaultName, simulator.Options{OtherVMs: 3, VMs: []simulator.VMSpec{{Name: "off", PoweredOff: true}}})
	for _, vm := range []string{"node-1", "other-1", "off"} {
		requireRefused(s, importer.Options{Adopt: true}, s.VM(vm).BootDisk, "is the boot disk of VM "+vm)
	}
	s.Add(admintest.InTreePV("wrong", "[pod/shared-1] node-2/node-2"))
	requireRefused(s, importer.Options{}, "pv/wrong", "is the boot disk of VM node-2")
	s.Must(s.AddFolderAlias("shared-1", vsanFolder, "node-1"))
	requireRefused(s, importer.Options{}, "[shared-1] "+vsanFolder+"/node-1.vmdk", "is the boot disk of VM node-1")
	s.Must(s.SnapshotVM("node-1", "nightly"))
	requireRefused(s, importer.Options{}, "[shared-1] node-1/node-1-000001.vmdk", "is the boot disk of VM node-1")
	s.Must(s.SetHidden("other-2", true))
	requireRefused(s, importer.Options{}, s.VM("other-2").BootDisk, "boot disk of a hidden or unregistered VM")
}

func TestImportRefusesABootDiskThatSomeoneHasRegistered(t *testing.T) {
	s := admintest.NewSite(t, driver.DefaultName, simulator.Options{OtherVMs: 1})
	var id string
	t.Run("register", func(t *testing.T) {
		someone := *s
		someone.T = t
		var err error
		id, err = someone.Controller().RegisterDisk(t.Context(), s.VM("other-1").BootDisk)
		require.NoError(t, err)
	})
	requireRefused(s, importer.Options{}, id, "is the boot disk of VM other-1")
	s.Must(s.SetHidden("other-1", true))
	requireRefused(s, importer.Options{}, id, "may be the boot disk")
}

func TestImportExplainsWhatIsNoDisk(t *testing.T) {
	s := admintest.PlainSite(t)
	s.Must(s.Attach("node-1", newVMDK(s, "kubevols/pinned.vmdk").Path))
	s.Must(s.SnapshotVM("node-1", "nightly"))
	newVMDK(s, "kubevols/a.vmdk")
	newVMDK(s, "kubevols/a-000002.vmdk")
	s.Add(admintest.PV("nfs", "nfs.csi.k8s.io", "x"))
	for source, says := range map[string]string{
		"":                                        "neither",
		"kubevols/a.vmdk":                         "neither",
		"[shared-1] a\nb":                         "neither",
		"[shared-1]":                              "in quotes",
		"[shared-1] ../other/a.vmdk":              "names no file",
		"[shared-9] kubevols/a.vmdk":              "; shared-1",
		"[shared-1] kubevols/b.vmdk":              "does not exist",
		"[shared-1] kubevols/a-flat.vmdk":         "name [shared-1] kubevols/a.vmdk",
		"[shared-1] kubevols/a-000002.vmdk":       "snapshot's delta",
		"[shared-1] kubevols/pinned.vmdk":         "snapshot chain of VM node-1",
		vsanFolder:                                "is on none",
		s.NewDisk("pvc-1.unfinished-0123abcd").ID: "unfinished copy",
		"pv/none":                                 "there is no PersistentVolume",
		"pv/nfs":                                  "not a vSphere disk",
	} {
		requireRefused(s, importer.Options{}, source, says)
	}
}

func TestImportCarriesAnInTreeVolumeOver(t *testing.T) {
	s := admintest.PlainSite(t)
	path := newVMDK(s, "kubevols/kubernetes-dynamic-pvc-1.vmdk").Path
	s.Must(s.Attach("node-1", path))
	old := admintest.InTreePV("orders", "[pod/shared-1] kubevols/kubernetes-dynamic-pvc-1.vmdk")
	old.Spec.MountOptions, old.Spec.StorageClassName, old.Spec.PersistentVolumeReclaimPolicy = []string{"noatime"}, "thin", corev1.PersistentVolumeReclaimDelete
	labels := map[string]string{"app": "true"}
	s.Add(old, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "orders", Labels: labels}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "orders"}})
	for _, source := range []string{"pv/orders", path} {
		requireRefused(s, importer.Options{}, source, `kubectl patch pv orders -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`)
	}

	old.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	_, err := s.Kube.CoreV1().PersistentVolumes().Update(t.Context(), old, metav1.UpdateOptions{})
	require.NoError(t, err)
	one := imported(s, importer.Options{}, "pv/orders")
	spec, claim := one.PersistentVolume.Spec, one.PersistentVolumeClaim
	assert.Equal(t, []string{s.Current(path).ID, "xfs", "noatime", "thin", "shop", "orders"},
		[]string{spec.CSI.VolumeHandle, spec.CSI.FSType, spec.MountOptions[0], *claim.Spec.StorageClassName, claim.Namespace, claim.Name})
	assert.Equal(t, labels, claim.Labels)
	assert.Contains(t, one.Notes[0], "kubectl delete pvc -n shop orders && kubectl delete pv orders")
}

func TestImportDoesNotMixUpFilesOfOneNameInVSANFolders(t *testing.T) {
	s := admintest.PlainSite(t)
	folders := map[string]string{"orders": vsanFolder, "stock": strings.Replace(vsanFolder, "5d", "6e", 1)}
	for name, folder := range folders {
		s.Must(s.AddFolderAlias("shared-1", name, folder))
		newVMDK(s, folder+"/data.vmdk")
		old := admintest.InTreePV(name, "[shared-1] "+name+"/data.vmdk")
		old.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		s.Add(old)
	}
	requireRefused(s, importer.Options{}, "[shared-1] "+vsanFolder+"/data.vmdk", "may have this disk")
	for range 2 {
		for name, folder := range folders {
			one := imported(s, importer.Options{}, "pv/"+name)
			assert.Equal(t, name, one.PersistentVolumeClaim.Name)
			assert.Equal(t, s.Current("[shared-1] "+folder+"/data.vmdk").ID, one.ID)
		}
	}
}

func TestImportGivesADiskNoSecondVolumeAndAClaimNoSecondDisk(t *testing.T) {
	s := admintest.PlainSite(t)
	id := s.NewVolume("db")
	assert.Nil(t, imported(s, importer.Options{}, id).PersistentVolume)
	requireRefused(s, importer.Options{Claim: "shop/other"}, id, "already has this disk")

	result := importAll(s, importer.Options{}, newVMDK(s, "a/data.vmdk").Path, newVMDK(s, "b/data.vmdk").Path, newVMDK(s, "b/logs.vmdk").Path)
	assert.Contains(t, result.Imports[1].Error, "the claim default/data exists for another volume")
	assert.Empty(t, s.Current("[shared-1] b/data.vmdk").ID)
	assert.Equal(t, 2, strings.Count(admintest.Text(t, result), "kind: PersistentVolumeClaim"))
}

func TestAdoptionLetsTheRefusedDeleteSucceed(t *testing.T) {
	for _, key := range []string{admintest.OwnerKey, admintest.CNSOwnerKey} {
		t.Run(key, func(t *testing.T) {
			s := admintest.NewSite(t, driver.DefaultName, simulator.Options{OtherVMs: 1})
			id := s.NewDisk("db", key, "production").ID
			s.Add(admintest.PV("db", driver.DefaultName, id))
			requireRefused(s, importer.Options{}, id, "add --adopt")
			s.Must(s.Attach("other-1", id))
			requireRefused(s, importer.Options{Adopt: true}, id, "running VM other-1, which is not a node here")
			s.Must(s.Detach("other-1", id))

			vc := s.Controller()
			err := vc.DeleteVolume(t.Context(), id)
			require.ErrorIs(t, err, vsphere.ErrRefused)
			require.ErrorContains(t, err, "`vmdk-csi import --adopt "+id+"`")
			require.ErrorIs(t, vc.ClaimDisk(t.Context(), id, vsphere.Record{}, "staging"), vsphere.ErrRefused)

			imported(s, importer.Options{Adopt: true}, id)
			require.NoError(t, vc.DeleteVolume(t.Context(), id))
			assert.Empty(t, s.Disks())
		})
	}
}

func TestAdoptionOfAnInTreeDiskKeepsItsPersistentVolume(t *testing.T) {
	s := admintest.NewSite(t, takeover.DriverName, simulator.Options{})
	d := s.NewDisk("db", admintest.OwnerKey, "production")
	pv := admintest.InTreePV("db", d.Path)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	s.Add(pv)
	vc := s.Controller()
	_, err := vc.AdoptPath(t.Context(), d.Path, d.ID)
	require.NoError(t, err)
	require.ErrorIs(t, vc.DeleteVolume(t.Context(), d.ID), vsphere.ErrRefused)

	assert.Nil(t, imported(s, importer.Options{Adopt: true}, d.ID).PersistentVolume)
	require.NoError(t, vc.DeleteVolume(t.Context(), d.ID))
}

func TestAnotherClustersDiskIsKnownUnderItsFoldersOtherName(t *testing.T) {
	s := admintest.PlainSite(t)
	s.Must(s.AddFolderAlias("shared-1", "kubevols", vsanFolder))
	path := newVMDK(s, vsanFolder+"/a.vmdk").Path
	imported(s, importer.Options{}, path)
	s.Must(s.WriteConfig(s.ConfigFile(), simulator.ConfigOptions{ClusterID: "drill"}))
	assert.Contains(t, importAll(s, importer.Options{}, "[shared-1] kubevols/a.vmdk").Imports[0].Error, "add --adopt")
	assert.Equal(t, simulator.DefaultClusterID, s.Current(path).Metadata[admintest.OwnerKey])
}

func TestAnImportedVolumeStaysInTheZonesThatReachIt(t *testing.T) {
	s := admintest.NewSite(t, driver.DefaultName, simulator.Options{Datastores: []simulator.DatastoreSpec{{Name: "east", Hosts: []string{"host-2"}}, {Name: "shared"}}})
	s.InstallController("config", "--topology-keys=zone")
	for node, zone := range map[string]string{"node-1": "west", "node-2": "east"} {
		s.EditNode(node, func(n *corev1.Node) { n.Labels = map[string]string{"zone": zone} })
	}
	spec := imported(s, importer.Options{Block: true}, newVMDK(s, "kubevols/a.vmdk").Path).PersistentVolume.Spec
	assert.Equal(t, []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "zone", Operator: "In", Values: []string{"east"}}}}}, spec.NodeAffinity.Required.NodeSelectorTerms)
	assert.Equal(t, corev1.PersistentVolumeBlock, *spec.VolumeMode)
}

func TestImportChecksItsOptionsBeforeItConnects(t *testing.T) {
	s := admintest.PlainSite(t)
	for says, o := range map[string]importer.Options{
		"NAMESPACE/NAME":  {Claim: "shop/a\nkind: Pod"},
		"give one disk":   {Claim: "shop/a", Sources: []string{"[shared-1]", "kubevols/a.vmdk"}},
		"--storage-class": {StorageClass: "a b"},
		"use ext4":        {FSType: "ntfs"},
		"raw block":       {FSType: "xfs", Block: true},
	} {
		_, err := importer.Run(t.Context(), s.Installation(), o)
		assert.ErrorContains(t, err, says)
	}
	assert.Zero(t, s.Counts().TotalCalls())
}

func TestImportRefusesAFileSystemThatWouldNeverMount(t *testing.T) {
	s := admintest.PlainSite(t)
	old := admintest.InTreePV("orders", newVMDK(s, "kubevols/orders.vmdk").Path)
	old.Spec.VsphereVolume.FSType, old.Spec.PersistentVolumeReclaimPolicy = "btrfs", corev1.PersistentVolumeReclaimRetain
	s.Add(old)
	requireRefused(s, importer.Options{}, "pv/orders", `holds "btrfs"`)
	assert.Equal(t, corev1.PersistentVolumeBlock, *imported(s, importer.Options{Block: true}, "pv/orders").PersistentVolume.Spec.VolumeMode)
}
