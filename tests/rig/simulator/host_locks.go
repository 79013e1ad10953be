package simulator

import "slices"

// A VM that runs has the locks of its disks, and needs no record of them. A strayLock is any other lock:
// one that a silent host holds for a VM that has died, has lost its storage, or is now registered elsewhere.
type strayLock struct {
	disk *disk
	vm   *vm
}

// keepLocks makes the locks of a VM outlast its running on this host.
func (h *host) keepLocks(v *vm) {
	for _, a := range v.slots {
		l := &strayLock{a.disk, v}
		h.locks, a.disk.strayLocks = append(h.locks, l), append(a.disk.strayLocks, l)
	}
}

func (h *host) dropLocks(match func(*strayLock) bool) {
	h.locks = slices.DeleteFunc(h.locks, func(l *strayLock) bool {
		if !match(l) {
			return false
		}
		l.disk.strayLocks = slices.DeleteFunc(l.disk.strayLocks, func(other *strayLock) bool { return other == l })
		return true
	})
}

// writes reports whether the VM runs and can reach its disks.
func (v *vm) writes() bool { return v.power == poweredOn && !v.diskless }

// lockedAgainst reports whether v, which may be nil, would find the disk locked.
func (d *disk) lockedAgainst(v *vm) bool {
	return len(d.strayLocks) > 0 || slices.ContainsFunc(d.holders, func(h *vm) bool { return h != v && h.writes() })
}

// breakExpiredLocks follows a VM's opening of the disk. Those that ran without it can never have it back.
func (d *disk) breakExpiredLocks() {
	for _, h := range d.holders {
		h.lockBroken = h.lockBroken || h.diskless
	}
}
