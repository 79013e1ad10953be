package simulator

import (
	"fmt"
	"maps"
	"slices"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// hasConfig reports whether vCenter can read the VM's files.
func (v *vm) hasConfig() bool {
	return v.connection != types.VirtualMachineConnectionStateInaccessible && v.connection != types.VirtualMachineConnectionStateInvalid
}

// shownPower is the power state as vCenter believes it.
func (s *Sim) shownPower(v *vm) types.VirtualMachinePowerState {
	switch {
	case v.inTouch():
		return v.power
	case v.connectionState() != connected && s.opts.Assumptions.LostHostReportsPoweredOff:
		return poweredOff
	}
	return v.lastKnownPower
}

func (s *Sim) renderVM(v *vm) mo.Reference {
	m := &mo.VirtualMachine{ManagedEntity: v.managed(), Snapshot: v.snapshotInfo()}
	m.Runtime = types.VirtualMachineRuntimeInfo{
		Host: new(v.host.ref), ConnectionState: v.connectionState(), PowerState: s.shownPower(v),
		FaultToleranceState: types.VirtualMachineFaultToleranceStateNotConfigured,
	}
	if m.Runtime.PowerState != poweredOff {
		m.Runtime.BootTime = v.bootTime
	}
	s.showHA(v, &m.Runtime)
	m.Summary = types.VirtualMachineSummary{
		Vm: new(v.ref), Runtime: m.Runtime, OverallStatus: m.OverallStatus,
		Config: types.VirtualMachineConfigSummary{Name: v.name, VmPathName: v.vmx},
	}
	if !v.hasConfig() {
		return m
	}
	m.Config = s.configInfo(v, v.hardware, false)
	m.Guest = &types.GuestInfo{HostName: v.name, GuestId: m.Config.GuestId, GuestFamily: "linuxGuest"}
	summary := &m.Summary.Config
	summary.Uuid, summary.InstanceUuid, summary.HwVersion, summary.GuestId = v.uuid, v.instanceUUID, m.Config.Version, m.Config.GuestId
	for _, a := range v.slots {
		summary.NumVirtualDisks++
		if on := s.own(a.disk.datastore).ref; !slices.Contains(m.Datastore, on) {
			m.Datastore = append(m.Datastore, on)
		}
	}
	return m
}

func (s *Sim) configInfo(v *vm, h hardware, frozen bool) *types.VirtualMachineConfigInfo {
	config := &types.VirtualMachineConfigInfo{
		Name: v.name, Uuid: v.uuid, InstanceUuid: v.instanceUUID, ChangeVersion: v.changeVersion(), Modified: v.modified.UTC(),
		Version: fmt.Sprintf("vmx-%02d", v.hardwareVersion), GuestId: "other5xLinux64Guest", Annotation: v.annotation,
		Files:                 types.VirtualMachineFileInfo{VmPathName: v.vmx},
		Flags:                 types.VirtualMachineFlagInfo{DiskUuidEnabled: new(v.showsDiskUUIDs())},
		Hardware:              types.VirtualHardware{NumCPU: 2, MemoryMB: 4096, Device: s.devices(v.host, h, frozen)},
		ChangeTrackingEnabled: new(v.changeTracking), BootOptions: &types.VirtualMachineBootOptions{}, Template: v.template,
	}
	if v.encrypted {
		config.KeyId = &types.CryptoKeyId{KeyId: v.instanceUUID}
	}
	for _, key := range slices.Sorted(maps.Keys(v.extraConfig)) {
		config.ExtraConfig = append(config.ExtraConfig, &types.OptionValue{Key: key, Value: v.extraConfig[key]})
	}
	return config
}
