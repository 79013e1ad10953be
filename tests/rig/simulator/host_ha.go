package simulator

import (
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/types"
)

const (
	hostDown     = types.ClusterDasFdmAvailabilityStateHostDown
	hostIsolated = types.ClusterDasFdmAvailabilityStateNetworkIsolated
)

// failover is HA's intent to bring one VM back. Any power-on ends it.
type failover struct {
	// begun is set once HA has declared the host dead.
	begun bool
	// retries are those that are left, and waited how long after the first attempt the latest came.
	retries []time.Duration
	waited  time.Duration
}

// alertHA schedules what HA does about a loss that has just begun or widened.
func (s *Sim) alertHA(h *host) {
	l, timeline, verdict := h.loss, s.opts.Timeline, hostDown
	if l.extent == FromVCenter {
		verdict = hostIsolated
	}
	s.after(timeline.Declared, func() {
		if h.loss == l && h.ha {
			s.declare(h, verdict)
		}
	})
	if verdict != hostDown {
		return
	}
	for _, v := range s.vmsOf(h) {
		if !v.registered || v.lastKnownPower != poweredOn {
			continue
		}
		if v.failover != nil {
			continue // HA keeps to the attempts that it has planned.
		}
		f := &failover{retries: slices.Clone(timeline.Retries)}
		v.failover = f
		delay := max(timeline.Restart, timeline.Declared)
		for _, a := range v.slots {
			if l.extent >= FromStorage && !v.noRestart {
				delay = max(delay, timeline.lockLifetime(a.disk))
			}
		}
		s.after(delay, func() { s.attempt(v, f) })
	}
}

func (s *Sim) declare(h *host, verdict types.ClusterDasFdmAvailabilityState) {
	known := h.loss.verdict == hostDown
	if !known {
		h.loss.verdict = verdict
	}
	if verdict == hostDown && s.masterOf(h) != nil {
		if !known {
			s.postHostFailed(h)
		}
		for _, v := range s.vmsOf(h) {
			if v.failover != nil {
				v.failover.begun = true
			}
		}
	}
	s.hostChanged(h)
}

// attempt is one try at a failover, which schedules the next if it fails.
func (s *Sim) attempt(v *vm, f *failover) {
	if v.failover != f {
		return
	}
	defer s.touch(&v.object)
	if v.noRestart {
		v.failover = nil
		waits := v.power != poweredOff && s.opts.Assumptions.RunningVMsAreNotReregistered
		if to := s.hostFor(v); to != nil && !waits {
			s.reregister(v, to)
		}
		return
	}
	err := s.restart(v)
	if err == nil {
		return
	}
	if s.masterOf(v.host) != nil {
		s.postFailoverFailed(v, err)
	}
	if len(f.retries) == 0 || s.opts.Assumptions.FailedRestartIsFinal {
		v.failover = nil
		return
	}
	s.after(f.retries[0]-f.waited, func() { s.attempt(v, f) })
	f.waited, f.retries = f.retries[0], f.retries[1:]
}

func (s *Sim) restart(v *vm) error {
	to := s.hostFor(v)
	if to == nil {
		return faultf(&types.NoCompatibleHost{}, "No host is compatible with the virtual machine.")
	}
	var taken []*disk
	var err error
	for _, a := range v.slots {
		switch d := a.disk; {
		case !s.exists(d):
			err = fileNotFound(d.path)
		case v.writes() || len(d.strayLocks) > 0:
			err = diskLocked("Cannot open the disk '%s'.", d.path)
		case d.lockedAgainst(v) && s.opts.Assumptions.RestartLeavesTakenDisksOut:
			taken = append(taken, d)
		case d.lockedAgainst(v):
			err = diskLocked("Cannot open the disk '%s'.", d.path)
		}
	}
	if err == nil || s.opts.Assumptions.FailedRestartMovesTheVM {
		s.reregister(v, to)
	}
	if err != nil {
		return err
	}
	for _, d := range taken {
		v.release(d)
	}
	return s.powerOnForHA(v)
}

// hostFor picks where HA puts a VM: where it is if that host answers, or else the cluster's emptiest host that can take it.
func (s *Sim) hostFor(v *vm) (best *host) {
	if !v.host.silent() {
		return v.host
	}
	for _, h := range s.hosts {
		if h.parent == v.host.parent && h.checkTakes(v) == nil && (best == nil || len(s.vmsOf(h)) < len(s.vmsOf(best))) {
			best = h
		}
	}
	return best
}

// reregister puts a VM on a host, powered off. It cannot stop a copy that runs on the silent one.
func (s *Sim) reregister(v *vm, to *host) {
	if v.host == to {
		return
	}
	if v.power != poweredOff {
		s.leaveOldCopy(v)
	}
	s.moveVM(v, to)
	if s.opts.Assumptions.HAChangesTheReference {
		s.displace(&v.entity)
		s.register(v)
	}
}

func (s *Sim) powerOnForHA(v *vm) error {
	if err := s.powerOn(v); err != nil {
		return err
	}
	s.postRestarted(v)
	return nil
}
