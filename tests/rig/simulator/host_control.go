package simulator

import (
	"fmt"
	"slices"
)

// Isolation is what a live host is cut off from. Each includes those before it. The VMs keep their own network.
type Isolation int

const (
	// FromVCenter is the management network. HA still sees the host's heartbeats on the datastores,
	// shows it as networkIsolated, and leaves its VMs alone.
	FromVCenter Isolation = iota + 1
	// FromHeartbeats is also the heartbeat datastores. HA declares the host dead, but its VMs
	// still write to their disks and keep the locks, so every restart fails.
	FromHeartbeats
	// FromStorage is every datastore. The VMs run on without their disks and the locks expire,
	// so HA starts a second copy of each.
	FromStorage
	// fromPower is the host's death.
	fromPower
)

// IsolateHost cuts a host off from vCenter. Its VMs run on and keep their locks.
func (s *Sim) IsolateHost(name string) error { return s.IsolateHostFrom(name, FromVCenter) }

// IsolateHostFrom cuts a live host off. A later call can cut off more, but only RestoreHost gives anything back.
func (s *Sim) IsolateHostFrom(name string, from Isolation) error {
	if from < FromVCenter || from > FromStorage {
		return fmt.Errorf("%d is no kind of isolation", from)
	}
	return s.controlHost(name, func(h *host) { s.loseHost(h, from) })
}

// KillHost is a host's death. Its VMs stop at once, and the rest follows Options.Timeline.
func (s *Sim) KillHost(name string) error {
	return s.controlHost(name, func(h *host) { s.loseHost(h, fromPower) })
}

// RestoreHost brings a host back, and vCenter learns the true state of its VMs. Those that died with it stay off,
// unless HA has yet to restart them. A copy of a VM that has lost a lock to another is powered off.
func (s *Sim) RestoreHost(name string) error { return s.controlHost(name, s.regainHost) }

func (s *Sim) controlHost(name string, change func(*host)) error {
	return s.control(func() error {
		h, err := s.hostNamed(name)
		if err != nil {
			return err
		}
		change(h)
		s.runDue()
		s.hostChanged(h)
		return nil
	})
}

// SetTimeline applies to hosts that are lost from now on.
func (s *Sim) SetTimeline(t Timeline) error {
	return s.control(func() error {
		if err := t.check(); err != nil {
			return err
		}
		s.opts.Timeline = t
		return nil
	})
}

// SetHA turns vSphere HA on or off in the clusters of that name. On, it acts on hosts that are lost from now on.
// Off, it drops the restarts that it had yet to make.
func (s *Sim) SetHA(cluster string, on bool) error {
	return s.control(func() error { return s.setHA(cluster, on) })
}

func (s *Sim) setHA(cluster string, on bool) error {
	members := slices.DeleteFunc(slices.Clone(s.hosts), func(h *host) bool { return h.parent.name != cluster })
	if len(members) == 0 {
		return fmt.Errorf("no cluster is named %q", cluster)
	}
	for _, h := range members {
		h.ha = on
		for _, v := range s.vmsOf(h) {
			if !on {
				v.failover = nil
			}
		}
		s.hostChanged(h)
	}
	return nil
}

// SetHARestart sets a VM's restart priority to disabled, or back. See VMSpec.NoHARestart.
func (s *Sim) SetHARestart(name string, restart bool) error {
	return s.controlVM(name, func(v *vm) error {
		v.noRestart = !restart
		return nil
	})
}

// RestartOnHost plays HA by hand, whether or not it is on: a lost host's VM boots at once on another host with
// its disks. A copy that still runs is stopped first, as HA's isolation response does, and its locks are freed.
func (s *Sim) RestartOnHost(name, toHost string) error {
	return s.controlVM(name, func(v *vm) error {
		if !v.host.silent() || !v.registered {
			return fmt.Errorf("VM %s is not registered on a lost host", name)
		}
		to, err := s.hostNamed(toHost)
		if err != nil {
			return err
		}
		if err := to.checkTakes(v); err != nil {
			return err
		}
		s.halt(v)
		v.host.dropLocks(func(l *strayLock) bool { return l.vm == v })
		s.reregister(v, to)
		return s.powerOnForHA(v)
	})
}
