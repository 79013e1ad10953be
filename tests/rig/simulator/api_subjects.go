package simulator

import (
	"strings"

	"github.com/vmware/govmomi/vim25/types"
)

// datastoresOf names the datastores that vCenter must reach to serve a call. Taking a disk off a VM needs none.
func (s *Sim) datastoresOf(c *call) (names []string) {
	byRef := func(r ref) {
		if ds, err := s.datastoreAt(r); err == nil {
			names = append(names, ds.name)
		}
	}
	byPath := func(path string) {
		if name, _, ok := strings.Cut(strings.TrimPrefix(path, "["), "] "); ok {
			names = append(names, name)
		}
	}
	byRef(c.this)
	if r, ok := argument[ref](c, "Datastore"); ok {
		byRef(r)
	}
	if path, ok := argument[string](c, "Name"); ok {
		byPath(path)
	}
	if id, ok := argument[types.ID](c, "Id"); ok && c.endpoint != vimEndpoint && s.byID[id.Id] != nil {
		byRef(s.own(s.byID[id.Id].datastore).ref)
	}
	if spec, ok := argument[types.VslmCreateSpec](c, "Spec"); ok && spec.BackingSpec != nil {
		byRef(spec.BackingSpec.GetVslmCreateSpecBackingSpec().Datastore)
	}
	if spec, ok := argument[types.VslmRelocateSpec](c, "Spec"); ok && spec.BackingSpec != nil {
		byRef(spec.BackingSpec.GetVslmCreateSpecBackingSpec().Datastore)
	}
	asked, _ := argument[[]types.RetrieveVStorageObjSpec](c, "Ids")
	for _, spec := range asked {
		byRef(spec.Datastore)
	}
	config, _ := argument[types.VirtualMachineConfigSpec](c, "Spec")
	for _, change := range config.DeviceChange {
		spec := change.GetVirtualDeviceConfigSpec()
		if spec.Device == nil || spec.Operation == types.VirtualDeviceConfigSpecOperationRemove {
			continue
		}
		if file, ok := spec.Device.GetVirtualDevice().Backing.(types.BaseVirtualDeviceFileBackingInfo); ok {
			byPath(file.GetVirtualDeviceFileBackingInfo().FileName)
		}
	}
	return names
}
