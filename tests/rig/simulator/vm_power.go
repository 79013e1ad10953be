package simulator

import (
	"time"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/guestdisk"
)

func (s *Sim) powerOn(v *vm) error {
	if err := v.reachable(); err != nil {
		return err
	}
	if v.power == poweredOn {
		return v.wrongPower(poweredOn)
	}
	for _, a := range v.slots {
		if !s.exists(a.disk) {
			return fileNotFound(a.disk.path)
		}
		if a.disk.lockedAgainst(v) {
			return fileLocked(a.disk.path)
		}
	}
	resumes := v.power == suspended
	v.power, v.failover, v.guestCopy = poweredOn, nil, nil
	s.reconfigured(v)
	for _, a := range v.slots {
		a.disk.breakExpiredLocks()
	}
	if resumes {
		s.callHook(s.opts.Hooks.Resumed, v)
		s.finishBoot(v)
		return nil
	}
	v.bootTime = new(time.Now().UTC())
	for _, a := range v.slots {
		s.noteFailure(s.plug(v, a))
	}
	s.callHook(s.opts.Hooks.PoweredOn, v)
	s.startBoot(v)
	return nil
}

func (s *Sim) powerOff(v *vm) error {
	if v.power == poweredOff {
		return v.wrongPower(poweredOff)
	}
	s.halt(v)
	return nil
}

// halt stops a VM if it is not off already.
func (s *Sim) halt(v *vm) {
	if v.power == poweredOff {
		return
	}
	s.cutGuestDisks(v)
	v.power, v.boot, v.diskless, v.lockBroken = poweredOff, nil, false, false
	s.touch(&v.object)
	s.callHook(s.opts.Hooks.PoweredOff, v)
}

func (s *Sim) cutGuestDisks(v *vm) {
	if v.guest != nil {
		s.noteFailure(v.guest.PowerOff())
	}
}

func (s *Sim) suspend(v *vm) error {
	if v.power != poweredOn {
		return v.wrongPower(poweredOn)
	}
	v.power = suspended
	s.touch(&v.object)
	s.callHook(s.opts.Hooks.Suspended, v)
	return nil
}

func (s *Sim) reset(v *vm) error {
	if err := v.reachable(); err != nil {
		return err
	}
	if v.power != poweredOn {
		return v.wrongPower(poweredOn)
	}
	// The VM stays powered on, so vCenter keeps the time of its power-on.
	defer func(bootTime *time.Time) { v.bootTime = bootTime }(v.bootTime)
	s.halt(v)
	return s.powerOn(v)
}

// showsGuest reports whether a slot's disk is a device in the VM's guest.
func (s *Sim) showsGuest(v *vm, a slot) bool {
	return s.opts.GuestDisks && v.guest != nil && v.power != poweredOff && !v.diskless && !a.disk.boot
}

func (s *Sim) plug(v *vm, a slot) error {
	if !s.showsGuest(v, a) {
		return nil
	}
	if err := a.disk.materialize(); err != nil {
		return err
	}
	d := guestdisk.Disk{File: a.disk.file, Bus: int(a.bus), Unit: int(a.unit)}
	if v.showsDiskUUIDs() {
		d.UUID = a.disk.uuid
	}
	return v.guest.Plug(d)
}

func (s *Sim) unplug(v *vm, a slot) error {
	if !s.showsGuest(v, a) {
		return nil
	}
	return v.guest.Unplug(int(a.bus), int(a.unit))
}

// callHook runs a hook without the lock, after the VM's earlier ones.
func (s *Sim) callHook(hook func(VM), v *vm) {
	if hook == nil || v.guest == nil || s.ctx.Err() != nil {
		return
	}
	state, previous, done := s.describeVM(v), v.lastHook, make(chan struct{})
	v.lastHook = done
	s.hooksDue = append(s.hooksDue, done)
	s.work.Go(func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		hook(state)
	})
}
