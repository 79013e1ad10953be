package controller

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

const register = "RegisterDisk"

var twoShared = []simulator.DatastoreSpec{{Name: "shared-1"}, {Name: "shared-2"}}

// plainVMDK makes a disk as the in-tree plugin did, on the given VMs, and returns its path.
func (f *fixture) plainVMDK(file string, vms ...string) string {
	f.t.Helper()
	d, err := f.sim.AddVMDK(file, simulator.DiskSpec{SizeMB: 64})
	f.must(err)
	for _, vm := range vms {
		f.must(f.sim.Attach(vm, d.Path))
	}
	return d.Path
}

func (f *fixture) growTo(id string, mib int64) error {
	_, err := f.ControllerExpandVolume(f.ctx, &csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: mib << 20}})
	return err
}

// listedNames reads all pages, and gives each entry as its handle followed by the IDs of its nodes.
func (f *fixture) listedNames(pageSize int32) (lines []string) {
	f.t.Helper()
	for req := (&csi.ListVolumesRequest{MaxEntries: pageSize}); ; {
		res, err := f.ListVolumes(f.ctx, req)
		f.must(err)
		require.True(f.t, pageSize == 0 || len(res.GetEntries()) <= int(pageSize))
		for _, e := range res.GetEntries() {
			lines = append(lines, strings.Join(append([]string{e.GetVolume().GetVolumeId()}, e.GetStatus().GetPublishedNodeIds()...), " "))
		}
		if req.StartingToken = res.GetNextToken(); req.GetStartingToken() == "" {
			return lines
		}
	}
}

func TestAttachedPlainVMDKIsTakenOverInPlace(t *testing.T) {
	eachWay(t, map[string]simulator.Assumptions{
		"devices have no ID": {ReconfigureOmitsDiskID: true}, "only the catalog has metadata": {NoInlineMetadata: true},
	}, func(t *testing.T, a simulator.Assumptions) {
		f := newFixture(t, simulator.Options{Assumptions: a, Datastores: twoShared})
		path := f.plainVMDK("kubevols/a.vmdk", "node-1")
		f.must(f.publish(path, "node-1"))
		id := f.disk(path).ID
		require.True(t, f.disk(id).KeepAfterDeleteVM)
		require.Zero(t, f.sim.Counts().Tasks[reconfigure], "the running pod's disk was touched")

		f.must(f.growTo(path, 128))
		require.EqualValues(t, 128, f.disk(id).SizeMB)
		f.must(f.sim.MoveDisk(id, "shared-2"))
		f.sim.CatchUpCatalog()
		f.restart()
		f.wantCode(f.delete(path), codes.FailedPrecondition, "node-1")
		f.must(f.unpublish(path, "node-1"))
		f.must(f.publish(path, "node-2"))
		f.wantOn(id, "node-2")
		f.must(f.sim.Destroy("node-2"))
		f.wantOn(id)
		f.must(f.unpublish(path, "node-2"))
		f.must(f.delete(path))
		f.must(f.delete(path))
		f.wantDisks(0)
	})
}

// The in-tree plugin attached its disks as independent.
func TestIndependentPlainVMDKIsTakenOverAndGrowsFromItsNextAttach(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	path := f.plainVMDK("kubevols/a.vmdk")
	f.must(f.sim.Reconfigure("node-1", types.VirtualMachineConfigSpec{DeviceChange: []types.BaseVirtualDeviceConfigSpec{&types.VirtualDeviceConfigSpec{
		Operation: types.VirtualDeviceConfigSpecOperationAdd,
		Device: &types.VirtualDisk{VirtualDevice: types.VirtualDevice{
			Key: -1, ControllerKey: 1000, UnitNumber: new(int32(5)),
			Backing: &types.VirtualDiskFlatVer2BackingInfo{DiskMode: string(vsphere.IndependentPersistent), VirtualDeviceFileBackingInfo: types.VirtualDeviceFileBackingInfo{FileName: path}},
		}},
	}}}))
	f.must(f.publish(path, "node-1"))
	f.wantCode(f.growTo(path, 128), codes.FailedPrecondition, "stop its pod")
	f.must(f.unpublish(path, "node-1"))
	f.must(f.publish(path, "node-1"))
	f.must(f.growTo(path, 128))
	require.EqualValues(t, 128, f.disk(path).SizeMB)
	f.wantOn(path, "node-1")
}

func TestEverySpellingOfAPathIsOneDiskWithOneWriter(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	f.must(f.sim.AddFolderAlias("shared-1", "kubevols", "5f3a1c2e-0b1d-4a52-9c55-2f6d0f1f8a90"))
	path := f.plainVMDK("5f3a1c2e-0b1d-4a52-9c55-2f6d0f1f8a90/My Disk.vmdk", "node-1")
	f.must(f.publish(path, "node-1"))
	id := f.disk(path).ID
	for _, name := range []string{
		id, "[shared-1] kubevols/My Disk.vmdk", "[shared-1]kubevols//My Disk", " [pod/shared-1] /kubevols/My Disk.vmdk ", `[shared-1]\040kubevols/My\040Disk.vmdk`,
		"/vmfs/volumes/shared-1/kubevols/My Disk.vmdk", f.sim.Datastore("shared-1").URL + "kubevols/My Disk.vmdk",
	} {
		f.must(f.publish(name, "node-1"))
		f.wantCode(f.publish(name, "node-2"), codes.FailedPrecondition, "node-1")
	}
	f.wantOn(id, "node-1")
	f.wantDisks(1)
	f.wantCode(f.publish("[shared-1] kubevols/my disk.vmdk", "node-1"), codes.NotFound)
	f.wantCode(f.publish("[shared-1] ../a.vmdk", "node-1"), codes.InvalidArgument)
	f.wantCode(f.delete("a.vmdk"), codes.InvalidArgument)
}

func TestPathAndIDThatRaceGetOneWriter(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	d, err := f.sim.AddDisk(simulator.DiskSpec{Name: "a"})
	f.must(err)
	nodes := map[string]string{d.ID: "node-1", d.Path: "node-2"}
	errs := atOnce([]string{d.ID, d.Path}, func(name string) error { return f.publish(name, nodes[name]) })
	require.True(t, (errs[0] == nil) != (errs[1] == nil), "%v", errs)
	require.Len(t, f.disk(d.ID).Holders, 1)
}

func TestPathStandsForItsDiskAfterAnotherHasTakenIt(t *testing.T) {
	for name, lag := range map[string]time.Duration{"the catalog knows": 0, "the catalog lags": time.Hour} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, simulator.Options{Datastores: twoShared})
			f.sim.SetCatalogLag(lag)
			path := f.plainVMDK("kubevols/a.vmdk")
			f.must(f.publish(path, "node-1"))
			id := f.disk(path).ID
			f.must(f.sim.MoveDisk(id, "shared-2"))
			f.plainVMDK("kubevols/a.vmdk")

			f.restart()
			f.must(f.unpublish(path, "node-1"))
			f.wantOn(id)
			f.must(f.delete(path))
			f.wantDisks(0)
			require.Empty(t, f.disk(path).ID, "the other file was registered")
		})
	}
}

func TestFileAtAPathIsNotTakenWhileItsRecordCannotBeLookedFor(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	path := f.plainVMDK("kubevols/a.vmdk")
	f.sim.Inject(simulator.Fault{Kind: simulator.SOAPFault, Method: "VslmListVStorageObjectForSpec", Times: simulator.Always})
	f.wantCode(f.delete(path), codes.Unavailable, "catalog")
	require.Empty(t, f.disk(path).ID)
}

func TestUnresolvablePathIsNeverDeletedOrDetached(t *testing.T) {
	f := newFixture(t, simulator.Options{Datastores: twoShared})
	moved := f.plainVMDK("kubevols/a.vmdk", "node-1")
	f.must(f.sim.MoveDisk(moved, "shared-2"))
	for _, path := range []string{moved, "[renamed] kubevols/a.vmdk"} {
		f.wantCode(f.delete(path), codes.FailedPrecondition, "does not prove", "Retain")
		f.wantCode(f.unpublish(path, "node-1"), codes.FailedPrecondition, "does not prove", "finalizer")
		f.wantCode(f.unpublish(path, ""), codes.FailedPrecondition, "does not prove")
		f.wantCode(f.publish(path, "node-2"), codes.NotFound)
	}

	path := f.plainVMDK("kubevols/b.vmdk", "node-1")
	f.must(f.sim.SetDatastoreAccessible("shared-1", false))
	f.wantCode(f.delete(path), codes.Unavailable)
	f.wantCode(f.unpublish(path, "node-1"), codes.Unavailable)
}

func TestBootDiskIsNoInTreeVolume(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	const boot = "[shared-1] node-1/node-1.vmdk"
	f.wantCode(f.publish(boot, "node-1"), codes.FailedPrecondition, "boot disk")
	f.must(f.sim.PowerOff("node-1"))
	f.wantCode(f.publish(boot, "node-2"), codes.FailedPrecondition, "boot disk")
	f.wantCode(f.unpublish(boot, "node-1"), codes.FailedPrecondition, "boot disk")
	f.wantCode(f.growTo(boot, 1<<20), codes.FailedPrecondition, "boot disk")
	f.wantCode(f.delete(boot), codes.FailedPrecondition, "boot disk")
	f.must(f.unpublish(boot, "node-2"))
	f.wantOn(boot, "node-1")
	require.Empty(t, f.disk(boot).ID)
}

func TestVMDKThatCannotBeRegisteredIsDetachedByItsName(t *testing.T) {
	for _, method := range []vsphere.AttachMethod{vsphere.AttachBatch, vsphere.AttachSingle} {
		t.Run(string(method), func(t *testing.T) {
			f := newFixture(t, simulator.Options{}, setup{vsphere: vsphere.Options{AttachMethod: method}})
			path, other := f.plainVMDK("kubevols/a.vmdk", "node-1"), f.plainVMDK("kubevols/b.vmdk", "node-1")
			f.sim.Inject(simulator.Fault{Kind: simulator.SOAPFault, Method: register, Err: &types.NotSupported{}, Times: simulator.Always})
			f.must(f.unpublish(path, "node-1"))
			f.wantOn(path)
			f.wantOn(other, "node-1")
			f.must(f.unpublish(path, "node-1"))
		})
	}
}

func TestVMDKIsNotRegisteredUnderAVMSnapshotOrOnAVMThatIsNoNode(t *testing.T) {
	var node2 string
	f := newFixture(t, simulator.Options{}, setup{vsphere: vsphere.Options{Nodes: func() []string { return []string{node2} }}})
	node2 = f.nodes["node-2"]
	foreign, pinned := f.plainVMDK("kubevols/a.vmdk", "node-1"), f.plainVMDK("kubevols/b.vmdk", "node-2")
	f.must(f.sim.SnapshotVM("node-2", "nightly"))
	f.wantCode(f.publish(foreign, "node-2"), codes.FailedPrecondition, "not a node")
	f.wantCode(f.publish(pinned, "node-2"), codes.FailedPrecondition, "snapshot")
	f.wantCode(f.unpublish(pinned, "node-2"), codes.FailedPrecondition, "snapshot")
	f.wantDisks(0)
}

func TestRegistrationWaitsForItsVMsReconfigure(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	path := f.plainVMDK("kubevols/a.vmdk", "node-1")
	end, err := f.sim.StartForeignTask(simulator.ForeignTask{User: "admin", DescriptionID: "VirtualMachine.reconfigure", On: "node-1"})
	f.must(err)
	done := make(chan error, 1)
	go func() { done <- f.publish(path, "node-1") }()
	wait.Consistently(t, "the disk stays plain", time.Second, func() error { return wait.Expect(f.disk(path).ID == "", "it is registered") })
	end()
	f.must(<-done)
	require.True(t, f.disk(path).KeepAfterDeleteVM)
}

func TestOwnReconfigureWaitsForARegistration(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	path, other := f.plainVMDK("kubevols/a.vmdk", "node-1"), f.create("other")
	held := f.sim.Inject(simulator.Fault{Kind: simulator.HoldRequest, Method: register})
	done := make(chan error, 2)
	go func() { done <- f.publish(path, "node-1") }()
	f.await(held.Hit())
	go func() { done <- f.publish(other, "node-1") }()
	wait.Consistently(t, "the VM is left alone", time.Second, func() error { return wait.Expect(f.sim.Counts().Tasks[reconfigure] == 0, "it was reconfigured") })
	held.Release()
	f.must(<-done)
	f.must(<-done)
}

func TestIDThatSomeoneElsesReconfigureTakesAwayIsNotUsed(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	path := f.plainVMDK("kubevols/a.vmdk", "node-1")
	other, stranger := f.create("other"), f.another(setup{})
	held := f.sim.Inject(simulator.Fault{Kind: simulator.HoldRequest, Method: register})
	reconfiguring := f.sim.Inject(simulator.Fault{Kind: simulator.HoldTask, Method: reconfigure})
	done := make(chan error, 2)
	go func() { done <- f.publish(path, "node-1") }()
	f.await(held.Hit())
	go func() { done <- stranger.publish(other, "node-1") }()
	f.await(reconfiguring.Hit())
	held.Release()
	wait.Until(t, "the first ID has its flag", func() bool { return f.disk(path).KeepAfterDeleteVM })
	lost := f.disk(path).ID
	reconfiguring.Release()

	f.must(<-done)
	f.must(<-done)
	require.NotContains(t, []string{"", lost}, f.disk(path).ID)
	require.True(t, f.disk(path).KeepAfterDeleteVM)
	f.must(f.unpublish(path, "node-1"))
	f.wantOn(path)
}

func TestAdoptionThatIsCutShortIsFinishedByTheNextController(t *testing.T) {
	for _, method := range []string{register, "SetVStorageObjectControlFlags", "VCenterUpdateVStorageObjectMetadataEx_Task"} {
		t.Run(method, func(t *testing.T) {
			f := newFixture(t, simulator.Options{Datastores: twoShared})
			path := f.plainVMDK("kubevols/a.vmdk", "node-1")
			broken := f.sim.Inject(simulator.Fault{Kind: simulator.LoseRequest, Method: method, Times: simulator.Always})
			require.Error(t, f.giveUpAt(broken.Hit(), func(f *fixture) error { return f.publish(path, "node-1") }))
			f.stop()
			broken.Release()
			f.start()
			f.retry(func() error { return f.publish(path, "node-1") })
			d := f.disk(path)
			require.True(t, d.KeepAfterDeleteVM)

			f.must(f.sim.MoveDisk(d.ID, "shared-2"))
			f.restart()
			f.must(f.unpublish(path, "node-1"))
			f.wantOn(d.ID)
		})
	}
}

func TestInTreeClassMakesAVolumeThatGoesByItsPath(t *testing.T) {
	f := newFixture(t, simulator.Options{Datastores: twoShared})
	req := createRequest("pvc-1", map[string]string{"csimigration": "true", "datastore-migrationparam": "pod/shared-2", "diskformat-migrationparam": "thin"})
	res, err := f.CreateVolume(f.ctx, req)
	f.must(err)
	again, err := f.CreateVolume(f.ctx, req)
	f.must(err)
	id, path := res.GetVolume().GetVolumeId(), res.GetVolume().GetVolumeContext()["initialvolumefilepath"]
	require.Equal(t, f.disk(id).Path, path)
	require.Equal(t, path, again.GetVolume().GetVolumeContext()["initialvolumefilepath"])
	require.Equal(t, "shared-2", f.disk(id).Datastore)

	f.must(f.sim.MoveDisk(id, "shared-1"))
	f.sim.CatchUpCatalog()
	f.restart()
	f.must(f.publish(path, "node-1"))
	f.wantOn(id, "node-1")
	f.must(f.unpublish(path, "node-1"))
	f.must(f.delete(path))

	_, err = f.tryCreate("pvc-2", map[string]string{"csimigration": "true", "hostfailurestotolerate-migrationparam": "1"})
	f.wantCode(err, codes.InvalidArgument, "hostfailurestotolerate", "storage policy")
	f.wantDisks(0)
}

func TestListNamesADiskByItsPathsToo(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	want := []string{f.create("other")}
	for _, file := range []string{"a", "b"} {
		path, spelled := f.plainVMDK("kubevols/"+file+".vmdk"), "[shared-1] kubevols/"+file
		f.must(f.publish(path, "node-1"))
		f.must(f.publish(spelled, "node-1"))
		for _, name := range []string{f.disk(path).ID, path, spelled} {
			want = append(want, name+" "+f.nodes["node-1"])
		}
	}
	slices.Sort(want)
	for size := range int32(len(want) + 1) {
		assert.Equal(t, want, slices.Sorted(slices.Values(f.listedNames(size))), "in pages of %d", size)
	}
}

func TestRestoreDrillDoesNotDeleteAnInTreeDisk(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	path := f.plainVMDK("kubevols/a.vmdk")
	f.must(f.publish(path, "node-1"))
	f.must(f.unpublish(path, "node-1"))
	f.sim.CatchUpCatalog()
	drill := f.another(setup{file: simulator.ConfigOptions{ClusterID: "drill"}})
	f.wantCode(drill.delete(path), codes.FailedPrecondition, "belongs to cluster-id")
	f.wantDisks(1)
	f.must(f.delete(path))
	f.wantDisks(0)
}

func TestInTreeDiskIsKeptWhileItsRecordsDoNotTellWhoseItIs(t *testing.T) {
	f := newFixture(t, simulator.Options{Assumptions: simulator.Assumptions{NoInlineMetadata: true}})
	f.sim.SetCatalogLag(time.Hour)
	path := f.plainVMDK("kubevols/a.vmdk")
	drill := f.another(setup{file: simulator.ConfigOptions{ClusterID: "drill"}})
	for _, cluster := range []*fixture{f, drill} {
		f.must(cluster.publish(path, "node-1"))
		f.must(cluster.unpublish(path, "node-1"))
	}
	f.sim.CatchUpCatalog()
	for _, cluster := range []*fixture{f, drill} {
		f.wantCode(cluster.delete(path), codes.FailedPrecondition, "import --adopt")
	}
}
