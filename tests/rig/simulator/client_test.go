package simulator_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
	"github.com/vmware/govmomi/vslm"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

type ref = types.ManagedObjectReference

// vcenter is a Sim and a stock govmomi client, logged in to the driver's account.
type vcenter struct {
	*simulator.Sim
	t      testing.TB
	ctx    context.Context
	client *govmomi.Client
	fcds   *vslm.ObjectManager
	store  ref
}

// start gives the account every privilege, since these tests also power, snapshot and destroy VMs.
func start(t testing.TB, o simulator.Options) *vcenter {
	t.Helper()
	return startWith(t, simulator.EveryPrivilege, o)
}

func startWith(t testing.TB, roles simulator.Roles, o simulator.Options) *vcenter {
	o.Roles = roles
	t.Helper()
	return clientOf(t, simulator.New(t, o))
}

func clientOf(t testing.TB, sim *simulator.Sim) *vcenter {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	vc := &vcenter{Sim: sim, t: t, ctx: ctx}
	vc.login()
	vc.store = vc.Datastore(simulator.DefaultDatastore).Ref
	return vc
}

func (vc *vcenter) login() {
	client, err := vc.Connect(vc.ctx, vc.URL())
	require.NoError(vc.t, err)
	vc.t.Cleanup(client.CloseIdleConnections)
	vc.client, vc.fcds = client, vslm.NewObjectManager(client.Client)
}

func (vc *vcenter) ok(err error) {
	vc.t.Helper()
	require.NoError(vc.t, err)
}

func (vc *vcenter) fails(err error, want types.BaseMethodFault) {
	vc.t.Helper()
	require.Error(vc.t, err, "want %T", want)
	require.True(vc.t, fault.Is(err, want), "want %T, got %v", want, err)
}

func (vc *vcenter) violated(want ...simulator.ViolationKind) {
	vc.t.Helper()
	var got []simulator.ViolationKind
	for _, v := range vc.TakeViolations() {
		got = append(got, v.Kind)
	}
	require.Equal(vc.t, want, got)
}

func (vc *vcenter) result(task *object.Task, err error) (types.AnyType, error) {
	if err != nil {
		return nil, err
	}
	info, err := task.WaitForResult(vc.ctx)
	if err != nil {
		return nil, err
	}
	return info.Result, nil
}

func (vc *vcenter) wait(task *object.Task, err error) error {
	_, err = vc.result(task, err)
	return err
}

func (vc *vcenter) task(r ref) *object.Task { return object.NewTask(vc.client.Client, r) }

func (vc *vcenter) manager() ref { return *vc.client.ServiceContent.VStorageObjectManager }

func (vc *vcenter) vm(name string) *object.VirtualMachine {
	return object.NewVirtualMachine(vc.client.Client, vc.VM(name).Ref)
}

func (vc *vcenter) read(name string) (vm mo.VirtualMachine) {
	vc.t.Helper()
	vc.ok(vc.client.RetrieveOne(vc.ctx, vc.VM(name).Ref, nil, &vm))
	return vm
}

// device returns the disk in the slot after node-1's boot disk, or nil.
func (vc *vcenter) device() *types.VirtualDisk {
	disk, _ := object.VirtualDeviceList(vc.read("node-1").Config.Hardware.Device).FindByKey(2001).(*types.VirtualDisk)
	return disk
}

func backingOn(datastore ref) *types.VslmCreateSpecDiskFileBackingSpec {
	return &types.VslmCreateSpecDiskFileBackingSpec{VslmCreateSpecBackingSpec: types.VslmCreateSpecBackingSpec{Datastore: datastore}}
}

func (vc *vcenter) spec(name string) types.VslmCreateSpec {
	return types.VslmCreateSpec{Name: name, CapacityInMB: 16, BackingSpec: backingOn(vc.store)}
}

// made returns the disk that a task makes.
func (vc *vcenter) made(task *object.Task, err error) simulator.Disk {
	vc.t.Helper()
	result, err := vc.result(task, err)
	vc.ok(err)
	require.IsType(vc.t, types.VStorageObject{}, result)
	made, _ := result.(types.VStorageObject)
	return vc.disk(made.Config.Id.Id)
}

func (vc *vcenter) create(name string) simulator.Disk {
	vc.t.Helper()
	return vc.made(vc.fcds.CreateDisk(vc.ctx, vc.spec(name)))
}

func (vc *vcenter) disk(id string) simulator.Disk {
	vc.t.Helper()
	d, ok := vc.Disk(id)
	require.True(vc.t, ok, "disk %s does not exist", id)
	return d
}

func (vc *vcenter) associations(d simulator.Disk) (vms []string) {
	vc.t.Helper()
	res, err := methods.RetrieveVStorageObjectAssociations(vc.ctx, vc.client, &types.RetrieveVStorageObjectAssociations{
		This: vc.manager(), Ids: []types.RetrieveVStorageObjSpec{{Id: types.ID{Id: d.ID}, Datastore: vc.store}},
	})
	vc.ok(err)
	for _, a := range res.Returnval[0].VmDiskAssociations {
		vms = append(vms, a.VmId)
	}
	return vms
}

func add(d simulator.Disk, unit int32) *types.VirtualDeviceConfigSpec {
	return addAs(d, unit, types.VirtualDiskModePersistent)
}

func addAs(d simulator.Disk, unit int32, mode types.VirtualDiskMode) *types.VirtualDeviceConfigSpec {
	return &types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationAdd, Device: &types.VirtualDisk{VirtualDevice: types.VirtualDevice{
		Key: -1 - unit, ControllerKey: 1000, UnitNumber: &unit,
		Backing: &types.VirtualDiskFlatVer2BackingInfo{VirtualDeviceFileBackingInfo: types.VirtualDeviceFileBackingInfo{FileName: d.Path}, DiskMode: string(mode)},
	}}}
}

func remove(unit int32) *types.VirtualDeviceConfigSpec {
	return &types.VirtualDeviceConfigSpec{
		Operation: types.VirtualDeviceConfigSpecOperationRemove, Device: &types.VirtualDisk{VirtualDevice: types.VirtualDevice{Key: 2000 + unit}},
	}
}

func (vc *vcenter) begin(name string, changes ...types.BaseVirtualDeviceConfigSpec) (*object.Task, error) {
	return vc.vm(name).Reconfigure(vc.ctx, types.VirtualMachineConfigSpec{DeviceChange: changes})
}

func (vc *vcenter) change(name string, changes ...types.BaseVirtualDeviceConfigSpec) error {
	return vc.wait(vc.begin(name, changes...))
}
