package inspect

import (
	"context"
	"path"
	"regexp"
	"slices"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// use is a VM's use of a VMDK.
type use struct {
	vm     *inventory.VM
	device inventory.Device
	boots  bool
}

// usesOf finds the VMs that list a file, nodes or not: a plain VMDK keeps no list of its consumers.
// The backing UUID, if known, tells apart two files whose paths may be the same.
func (c *call) usesOf(ctx context.Context, file vmdkPath, store *inventory.Datastore, uuid string) ([]use, error) {
	all, err := c.w.EveryVM(ctx, "datastore")
	if err != nil {
		return nil, err
	}
	// Each datacenter has a reference of its own for a datastore that they share.
	mayBeStore := func(r session.Ref) bool {
		known := c.w.Datastore(r)
		return known == nil || known.URL == store.URL
	}
	var neighbours []session.Ref
	for _, vm := range all {
		if slices.ContainsFunc(session.ValueOf[types.ArrayOfManagedObjectReference](vm, "datastore").ManagedObjectReference, mayBeStore) {
			neighbours = append(neighbours, vm.Obj)
		}
	}
	var uses []use
	for page := range slices.Chunk(neighbours, fcd.PageSize) {
		objects, err := c.readForUses(ctx, page...)
		if err != nil {
			return nil, session.Unavailable("reading the VMs on datastore "+store.Name, err)
		}
		for _, object := range objects {
			uses = append(uses, usesBy(object, c.namesOf(file, store), uuid)...)
		}
	}
	return uses, nil
}

// readForUses reads what usesBy needs to know of VMs.
func (c *call) readForUses(ctx context.Context, vms ...session.Ref) ([]types.ObjectContent, error) {
	return c.w.Retrieve(ctx, session.PropertiesOf(vms, append([]string{"config.files.vmPathName", "config.bootOptions"}, inventory.VMProperties...)...))
}

// namesOf returns a file's path in each datacenter that mounts its datastore.
func (c *call) namesOf(file vmdkPath, store *inventory.Datastore) []vmdkPath {
	names := []vmdkPath{file}
	for _, object := range c.w.StorageOf(store.Ref) {
		names = append(names, vmdkPath{object.Name, file.file})
	}
	return names
}

func usesBy(object types.ObjectContent, names []vmdkPath, uuid string) (uses []use) {
	m := &inventory.VM{Ref: object.Obj}
	for _, property := range object.PropSet {
		m.Set(property.Name, property.Val)
	}
	var bootOrder []int32
	for _, entry := range session.ValueOf[types.VirtualMachineBootOptions](object, "config.bootOptions").BootOrder {
		if disk, ok := entry.(*types.VirtualMachineBootOptionsBootableDiskDevice); ok {
			bootOrder = append(bootOrder, disk.DeviceKey)
		}
	}
	boot := bootDisks(m.Disks, bootOrder, session.ValueOf[string](object, "config.files.vmPathName"))
	for _, d := range m.Disks {
		if slices.ContainsFunc(d.Files, func(name string) bool {
			listed, err := parseVMDKPath(name)
			mayBeSameDisk := uuid == "" || d.UUID == "" || d.UUID == uuid
			return err == nil && slices.ContainsFunc(names, func(file vmdkPath) bool {
				return listed == file || listed.base() == file || (listed.mayBe(file) && mayBeSameDisk)
			})
		}) {
			uses = append(uses, use{m, d, slices.Contains(boot, d.Key)})
		}
	}
	return uses
}

// inTreeName matches the in-tree plugin's folder, and the names that it gave, since on vSAN that folder shows as a UUID.
var inTreeName = regexp.MustCompile(`\] kubevols/|-dynamic-pvc-`)

// bootDisks returns the keys of the disks that a VM may boot from. Without a boot order that is its first disk, or,
// since SATA and NVMe disks come after SCSI disks, the first in its own folder.
// An in-tree volume never counts as the first disk, which it is on a node that boots from SATA or NVMe.
func bootDisks(disks []inventory.Device, bootOrder []int32, vmxPath string) []int32 {
	if len(bootOrder) > 0 {
		return bootOrder
	}
	var all, atHome, boot []int32
	for _, d := range disks {
		if !slices.ContainsFunc(d.Files, inTreeName.MatchString) {
			all = append(all, d.Key)
		}
		if len(d.Files) > 0 && path.Dir(d.Files[0]) == path.Dir(vmxPath) {
			atHome = append(atHome, d.Key)
		}
	}
	for _, keys := range [][]int32{all, atHome} {
		if len(keys) > 0 {
			boot = append(boot, slices.Min(keys))
		}
	}
	return boot
}

func refuseBootDisk(file vmdkPath, uses []use) error {
	for _, u := range uses {
		if u.boots {
			return model.Errorf(model.ErrRefused, "%s is the boot disk of VM %s, so it cannot be a volume; if it holds only data, remove it from that VM first, keeping its files", file, u.vm.Name)
		}
	}
	return nil
}
