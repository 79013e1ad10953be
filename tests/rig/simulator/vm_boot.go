package simulator

import "time"

// guestBoot is a guest's start, from the power-on until Options.BootTime has passed.
type guestBoot struct{ due bool }

// SetBootTime applies to VMs that are powered on from now on.
func (s *Sim) SetBootTime(d time.Duration) { s.set(func() { s.opts.BootTime = d }) }

func (s *Sim) startBoot(v *vm) {
	b := &guestBoot{due: s.opts.BootTime <= 0}
	if v.boot = b; b.due {
		s.finishBoot(v)
		return
	}
	s.after(s.opts.BootTime, func() {
		b.due = true
		s.finishBoot(v)
	})
}

// finishBoot ends the VM's present boot if it is due. A suspended guest's ends when it resumes.
func (s *Sim) finishBoot(v *vm) {
	if v.boot != nil && v.boot.due && v.power != suspended {
		v.boot = nil
		s.callHook(s.opts.Hooks.Booted, v)
	}
}

func (v *vm) booting() bool { return v.boot != nil && v.power == poweredOn }
