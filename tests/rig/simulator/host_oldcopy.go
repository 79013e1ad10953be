package simulator

import (
	"slices"
	"time"
)

// oldCopy is a VM that still runs on an isolated host, after HA has registered it on another.
type oldCopy struct {
	vm       *vm
	hardware hardware
	bootTime *time.Time
	diskless bool
}

// hasGuest reports whether the VM's one sysfs tree, and its hooks, are still this copy's. A new copy takes them over.
func (c *oldCopy) hasGuest() bool { return c.vm.guestCopy == c }

// leaveOldCopy parts a running VM from its registration, which is then powered off.
func (s *Sim) leaveOldCopy(v *vm) {
	c := &oldCopy{vm: v, hardware: v.clone(), bootTime: v.bootTime, diskless: v.diskless}
	if v.writes() {
		v.host.keepLocks(v)
	}
	v.host.oldCopies = append(v.host.oldCopies, c)
	v.guestCopy, v.power, v.diskless, v.lockBroken = c, poweredOff, false, false
}

func (s *Sim) stopOldCopy(c *oldCopy) {
	if v := c.vm; c.hasGuest() {
		v.guestCopy, v.boot = nil, nil
		s.cutGuestDisks(v)
		s.callHook(s.opts.Hooks.PoweredOff, v)
	}
}

// settleOldCopy ends a VM's double life when the old copy's host is back. A copy that has kept its locks
// is the VM again, with the disks that it has open, whatever was done to the registration meanwhile.
func (s *Sim) settleOldCopy(c *oldCopy, h *host) {
	v := c.vm
	if c.diskless || !c.hasGuest() || v.destroyed {
		s.stopOldCopy(c)
		return
	}
	for _, a := range slices.Clone(v.slots) {
		v.release(a.disk)
	}
	for _, a := range c.hardware.slots {
		v.hold(a)
	}
	v.guestCopy, v.power, v.bootTime, v.controllers = nil, poweredOn, c.bootTime, c.hardware.controllers
	s.moveVM(v, h)
	s.reconfigured(v)
}

func (s *Sim) describeOldCopies(v *vm) (copies []OldCopy) {
	for _, h := range s.hosts {
		for _, c := range h.oldCopies {
			if c.vm == v {
				copies = append(copies, OldCopy{Host: h.name, HasDisks: !c.diskless})
			}
		}
	}
	return copies
}
