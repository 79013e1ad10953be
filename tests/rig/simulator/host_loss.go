package simulator

import (
	"slices"

	"github.com/vmware/govmomi/vim25/types"
)

// loss is a host's time away, from its first isolation or its death until RestoreHost.
type loss struct {
	extent Isolation
	// noticed is set once vCenter shows the host as not responding.
	noticed bool
	// verdict is HA's, and empty until it has one.
	verdict types.ClusterDasFdmAvailabilityState
}

// silent is the truth: nothing that vCenter sends reaches the host.
func (h *host) silent() bool { return h.loss != nil }

// lost is what vCenter shows, some time after the host fell silent.
func (h *host) lost() bool { return h.silent() && h.loss.noticed }

// reachable fails as a request to the host would.
func (h *host) reachable() error {
	switch {
	case h.lost():
		return faultf(&types.HostNotConnected{}, "Unable to communicate with the remote host, since it is disconnected.")
	case h.silent():
		return hostCommunication()
	}
	return nil
}

// loseHost starts a loss, or widens one.
func (s *Sim) loseHost(h *host, extent Isolation) {
	if !h.silent() {
		s.startLoss(h)
	}
	before := h.loss.extent
	if extent <= before {
		return
	}
	h.loss.extent = extent
	if before < FromStorage && extent >= FromStorage {
		s.cutStorage(h)
	}
	if extent == fromPower {
		for _, v := range s.vmsOf(h) {
			s.halt(v)
		}
		for _, c := range h.oldCopies {
			s.stopOldCopy(c)
		}
		h.oldCopies = nil
	}
	if h.ha {
		s.alertHA(h)
	}
}

func (s *Sim) startLoss(h *host) {
	for _, v := range s.vmsOf(h) {
		v.remember()
	}
	l, delay := &loss{}, s.opts.Timeline.NotResponding
	h.loss = l
	if s.opts.Assumptions.LostHostShowsEarly {
		delay = min(delay, s.opts.Timeline.Declared)
	}
	s.after(delay, func() {
		l.noticed = true
		s.hostChanged(h)
	})
}

// cutStorage takes the disks from all that runs on a host. The locks stay on them until they expire.
func (s *Sim) cutStorage(h *host) {
	for _, v := range s.vmsOf(h) {
		if v.writes() {
			h.keepLocks(v)
		}
		if v.power != poweredOff {
			v.diskless = true
			s.cutGuestDisks(v)
		}
	}
	for _, c := range h.oldCopies {
		if c.diskless = true; c.hasGuest() {
			s.cutGuestDisks(c.vm)
		}
	}
	for _, l := range h.locks {
		s.after(s.opts.Timeline.lockLifetime(l.disk), func() { h.dropLocks(func(other *strayLock) bool { return other == l }) })
	}
}

func (s *Sim) regainHost(h *host) {
	if !h.silent() {
		return
	}
	died := h.loss.extent == fromPower
	h.loss = nil
	h.dropLocks(func(*strayLock) bool { return true })
	for _, c := range h.oldCopies {
		s.settleOldCopy(c, h)
	}
	h.oldCopies = nil
	for _, v := range s.vmsOf(h) {
		if !died {
			v.failover = nil
		}
		if v.diskless {
			s.regainDisks(v)
		}
	}
}

// regainDisks lets a VM that ran without storage go on, unless one of its disks was taken or deleted meanwhile.
func (s *Sim) regainDisks(v *vm) {
	if v.lockBroken || slices.ContainsFunc(v.slots, func(a slot) bool { return !s.exists(a.disk) }) {
		s.halt(v)
		return
	}
	v.diskless = false
	for _, a := range v.slots {
		s.noteFailure(s.plug(v, a))
	}
}
