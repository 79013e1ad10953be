package simulator

import (
	"errors"
	"slices"
	"strings"
	"time"
)

// Timeline says how long after a host's loss each of its consequences comes.
// In the zero value they all come at once, and a failed restart is not retried.
type Timeline struct {
	// Declared is when HA gives its verdict in runtime.dasHostState.
	Declared time.Duration
	// VMFSLocks and NFSLocks are how long a lock outlasts its host's access to storage.
	// vSAN and vVols are given the time of VMFS.
	VMFSLocks, NFSLocks time.Duration
	// Restart is when HA registers the VMs elsewhere and powers them on. It waits for Declared,
	// and a power-on waits for locks that are running out.
	Restart time.Duration
	// Retries are when HA tries a failed restart again, each counted from the first attempt.
	Retries []time.Duration
	// NotResponding is when vCenter notices. Until then it shows the host and its VMs as they last were.
	NotResponding time.Duration
}

// ModelledTimeline has the times that VMware documents or its users report. None was measured by this project.
func ModelledTimeline() Timeline {
	return Timeline{
		Declared: 18 * time.Second, VMFSLocks: 16 * time.Second, NFSLocks: 35 * time.Second,
		Restart: 30 * time.Second, NotResponding: time.Minute,
		Retries: []time.Duration{2 * time.Minute, 6 * time.Minute, 14 * time.Minute, 30 * time.Minute},
	}
}

// Faster returns the same course of events at a positive multiple of the speed.
func (t Timeline) Faster(times int) Timeline {
	t.Retries = slices.Clone(t.Retries)
	for _, d := range t.durations() {
		*d /= time.Duration(times)
	}
	return t
}

func (t *Timeline) durations() []*time.Duration {
	all := []*time.Duration{&t.Declared, &t.VMFSLocks, &t.NFSLocks, &t.Restart, &t.NotResponding}
	for i := range t.Retries {
		all = append(all, &t.Retries[i])
	}
	return all
}

func (t Timeline) check() error {
	if slices.ContainsFunc(t.durations(), func(d *time.Duration) bool { return *d < 0 }) || !slices.IsSorted(t.Retries) {
		return errors.New("a timeline's durations cannot be negative, and its retries must be in order")
	}
	return nil
}

func (t Timeline) lockLifetime(d *disk) time.Duration {
	if strings.HasPrefix(d.datastore.kind, "NFS") {
		return t.NFSLocks
	}
	return t.VMFSLocks
}
