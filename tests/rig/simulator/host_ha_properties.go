package simulator

import "github.com/vmware/govmomi/vim25/types"

// masterOf returns the master of a host's cluster, or nil if HA has given up on every host there. Elections take no time.
func (s *Sim) masterOf(member *host) *host {
	for _, h := range s.hosts {
		if h.parent == member.parent && (!h.silent() || h.loss.verdict == "") {
			return h
		}
	}
	return nil
}

// dasHostState is a host's runtime.dasHostState.
func (s *Sim) dasHostState(h *host) *types.ClusterDasFdmHostState {
	if !h.ha {
		return nil
	}
	master, state := s.masterOf(h), types.ClusterDasFdmAvailabilityStateConnectedToMaster
	switch {
	case master == nil:
		return &types.ClusterDasFdmHostState{State: string(types.ClusterDasFdmAvailabilityStateFdmUnreachable)}
	case master == h:
		state = types.ClusterDasFdmAvailabilityStateMaster
	case h.silent() && h.loss.verdict != "":
		state = h.loss.verdict
	}
	return &types.ClusterDasFdmHostState{State: string(state), StateReporter: new(master.ref)}
}

// showHA adds dasVmProtection and vmFailoverInProgress to a VM's runtime.
func (s *Sim) showHA(v *vm, runtime *types.VirtualMachineRuntimeInfo) {
	if s.opts.APIVersion != VSphere65 {
		runtime.VmFailoverInProgress = new(v.failover != nil && v.failover.begun && !v.noRestart)
	}
	if v.host.ha {
		wanted := v.failover != nil || runtime.PowerState == poweredOn
		runtime.DasVmProtection = &types.VirtualMachineRuntimeInfoDasProtectionState{
			DasProtected: wanted && (!v.noRestart || s.opts.Assumptions.DisabledRestartShowsProtected),
		}
	}
}
