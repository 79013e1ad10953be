package failover

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Mode says what to do about a node that is Not Ready while its VM is not powered off.
type Mode string

// The modes.
const (
	Detach   Mode = "detach"
	PowerOff Mode = "power-off"
	Wait     Mode = "wait"
)

// Policy is the administrator's choice. Whatever it says, a fence that exists is followed by its release.
type Policy struct {
	Enabled       bool
	DryRun        bool
	Unresponsive  Mode
	PowerOffDelay time.Duration // from the moment that the node turned Not Ready
}

const (
	maxGrace = 30 * time.Second
	// Nodes come back from a network fault one by one, and the last must not be taken for lost.
	partitionSettle = 20 * time.Second
	// A VM that has just booted gets this long to bring its node up.
	bootGrace = 5 * time.Minute
	// A pod bound to a fenced node by name comes straight back, and would be deleted in a tight loop.
	newcomerGrace = 10 * time.Second
)

// reason labels a hold, in Events and in the held_nodes metric.
type reason string

const (
	reasonVCenter      reason = "VCenterUnavailable"
	reasonAmbiguous    reason = "VMAmbiguous"
	reasonUnreachable  reason = "VMUnreachable"
	reasonMissing      reason = "VMNotFound"
	reasonSuspended    reason = "VMSuspended"
	reasonNoDisks      reason = "DisksNotOnVM"
	reasonWaitMode     reason = "WaitMode"
	reasonDelay        reason = "PowerOffDelay"
	reasonEviction     reason = "AwaitingEviction"
	reasonNotReplaced  reason = "PodNotOptedIn"
	reasonPodGone      reason = "PodGone"
	reasonOptedOut     reason = "OptedOut"
	reasonOtherStorage reason = "OtherStorage"
	reasonShared       reason = "SharedVolume"
	reasonPaused       reason = "Paused"
	reasonNoSpare      reason = "NoOtherNode"
	reasonPartition    reason = "MostNodesNotReady"
	reasonDryRun       reason = "DryRun"
	reasonPinned       reason = "DiskPinned"
	reasonRemoval      reason = "RemovalFailed"
)

var allReasons = []reason{
	reasonVCenter, reasonAmbiguous, reasonUnreachable, reasonMissing, reasonSuspended, reasonNoDisks, reasonWaitMode,
	reasonDelay, reasonEviction, reasonNotReplaced, reasonOptedOut, reasonOtherStorage, reasonShared, reasonPaused,
	reasonNoSpare, reasonPartition, reasonDryRun, reasonPinned, reasonRemoval, reasonPodGone,
}

// hold is a decision not to act.
type hold struct {
	reason  reason
	message string
	pod     *pod      // nil when it concerns the whole node
	until   time.Time // when it ends by itself, if it does
}

func holdf(r reason, format string, args ...any) hold {
	return hold{reason: r, message: fmt.Sprintf(format, args...)}
}

// intent is what the policy wants taken from a node now.
type intent struct {
	powerOff bool
	pods     []pod
	volumes  sets.Set[string]
	holds    []hold
}

func (i intent) acts() bool { return i.powerOff || len(i.volumes) > 0 }

func held(h hold) intent { return intent{holds: []hold{h}} }

func (p Policy) intend(f facts) intent {
	if !p.Enabled || len(f.attachments) == 0 && f.fence == nil {
		return intent{}
	}
	want := p.byState(f)
	if !want.acts() && (len(want.holds) == 0 || !f.optedOut) {
		return want
	}
	switch {
	case f.optedOut:
		return held(holdf(reasonOptedOut, "the node has the label %s=false; remove it to let its volumes move", SettingKey))
	case f.paused:
		return held(holdf(reasonPaused, "failover is paused; remove the CSIDriver's annotation %s to resume", SettingKey))
	case !f.vm.down() && f.now.Before(f.partitionedAt.Add(partitionSettle)):
		return held(holdf(reasonPartition, "more than half of the nodes are or just were Not Ready, which looks like a network fault; power the VM off if it is really lost"))
	case !f.spare:
		return held(holdf(reasonNoSpare, "no other node is Ready and schedulable; failover starts when one is"))
	case p.DryRun && want.powerOff:
		return held(holdf(reasonDryRun, "dry run: would power off the VM (%s)", f.detail))
	case p.DryRun:
		return held(holdf(reasonDryRun, "dry run: would fence volumes %s and force-delete pods %s (%s)", list(sets.List(want.volumes)), list(want.pods), f.detail))
	}
	return want
}

// byState is the table of docs/failover.md.
func (p Policy) byState(f facts) intent {
	if len(f.attachments) == 0 && len(f.pods) == 0 {
		return intent{}
	}
	switch f.vm {
	case vmUnknown:
		return held(holdf(reasonVCenter, "vCenter cannot say whether the VM runs, so nothing would move if the node were lost: %s", f.detail))
	case vmAmbiguous:
		return held(holdf(reasonAmbiguous, "%s; failover is off for this node until one VM alone has its UUID", f.detail))
	case vmUnreachable:
		return held(holdf(reasonUnreachable, "%s, so it may still be writing. Wait for vSphere HA or for the host; or make sure that the host is off, remove the VM from the inventory, and give the node the taint node.kubernetes.io/out-of-service=nodeshutdown:NoExecute", f.detail))
	case vmMissing:
		return held(holdf(reasonMissing, "vCenter shows no such VM, but it is not proven gone: %s", f.detail))
	case vmReplaced:
		return held(holdf(reasonAmbiguous, "the node is no longer the VM that its volumes were attached to; failover resumes once the node plugin has registered the new one"))
	case vmOff, vmGone:
		return takeAll(f)
	}
	switch {
	case f.ready || f.deleted:
		return intent{}
	case p.Unresponsive == PowerOff:
		return p.powerOff(f)
	case f.vm == vmSuspended:
		return held(holdf(reasonSuspended, "%s; resume it, or power it off to move its volumes", f.detail))
	case p.Unresponsive == Detach:
		return takeEvicted(f)
	}
	return held(holdf(reasonWaitMode, "the node is Not Ready, its VM runs, and --unresponsive-node is wait; power the VM off to move its volumes"))
}

// takeAll is for a VM that is off or gone.
func takeAll(f facts) intent {
	attached := sets.KeySet(f.attachments)
	// A VM without the node's disks may be a copy of the node's real VM, which we cannot see.
	if f.vm == vmOff && f.fence == nil && !f.deleted && !f.listed.HasAny(attached.UnsortedList()...) {
		return held(holdf(reasonNoDisks, "%s but has none of the node's disks, so it may not be this node's VM; if it is, give the node the out-of-service taint", f.detail))
	}
	want := choose(f, func(p pod) hold {
		if p.staysPut {
			return staysPut(p)
		}
		if ends := p.created.Add(newcomerGrace); f.fence != nil && !f.fence.hasPod(p.uid) && p.created.After(f.fence.Since) && f.now.Before(ends) {
			h := holdf(reasonEviction, "pod %s was bound to the node after it was fenced, and will be deleted shortly", p)
			h.until = ends
			return h
		}
		return hold{}
	})
	// Kubernetes also waits for the dead kubelet to unmount the volumes of pods that are gone already.
	want.volumes = want.volumes.Union(attached.Difference(volumesOf(f.pods)))
	return want
}

// takeEvicted is for a VM that runs. It fences disks but not processes.
func takeEvicted(f facts) intent {
	want := choose(f, func(p pod) hold {
		switch {
		case p.staysPut:
			return staysPut(p)
		case p.optOut:
			return optedOut(p)
		case p.otherStorage:
			return holdf(reasonOtherStorage, "pod %s can write to another driver's storage, which cannot be fenced; power the VM off to move it", p)
		case !p.replaceable && !p.optIn:
			return holdf(reasonNotReplaced, "pod %s may still be running, and Kubernetes promises that only one copy does; power the VM off, or annotate the pod %s=true", p, SettingKey)
		case p.graceEnds.IsZero() || f.now.Before(p.graceEnds):
			h := holdf(reasonEviction, "pod %s moves once it is evicted and its grace period is over; its tolerationSeconds set the wait", p)
			h.until = p.graceEnds
			return h
		}
		return hold{}
	})
	// Without its pod, nothing says whether the process may lose the disk.
	for _, volume := range sets.List(sets.KeySet(f.attachments).Difference(volumesOf(f.pods))) {
		if f.listed.Has(volume) && f.inUse.Has(volume) && !f.fence.hasVolume(volume) {
			want.holds = append(want.holds, holdf(reasonPodGone, "volume %s is still mounted for a pod that no longer exists, and Kubernetes waits six minutes for that; power the VM off to move it now", volume))
		}
	}
	return want
}

func (p Policy) powerOff(f facts) intent {
	for _, candidate := range f.pods {
		switch {
		case candidate.staysPut:
			return held(staysPut(candidate))
		case candidate.optOut:
			return held(optedOut(candidate))
		}
	}
	if !f.listed.HasAny(sets.KeySet(f.attachments).UnsortedList()...) {
		return held(holdf(reasonNoDisks, "%s but has none of the node's disks, so it is not powered off", f.detail))
	}
	due := f.notReadySince.Add(p.PowerOffDelay)
	// A node turns Not Ready most of a minute after a reset or a host's death, when its VM is booting already.
	if booted := f.bootTime.Add(max(p.PowerOffDelay, bootGrace)); f.bootTime.After(f.silentSince) && booted.After(due) {
		due = booted
	}
	if f.now.Before(due) {
		h := holdf(reasonDelay, "the VM will be powered off at %s unless the node is Ready by then", due.UTC().Format(time.RFC3339))
		h.until = due
		return held(h)
	}
	return intent{powerOff: true}
}

func staysPut(p pod) hold {
	return holdf(reasonOptedOut, "pod %s tolerates the out-of-service taint without a time limit, so it is left alone", p)
}

func optedOut(p pod) hold {
	return holdf(reasonOptedOut, "pod %s has the annotation %s=false; power the VM off to move it", p, SettingKey)
}

// choose takes the pods against which there is no objection. A disk that a remaining pod uses
// stays, and so then does every other pod that uses it.
func choose(f facts, objection func(pod) hold) intent {
	var want intent
	var staying []pod
	stay := func(p pod, h hold) {
		h.pod = &p
		staying, want.holds = append(staying, p), append(want.holds, h)
	}
	for _, p := range f.pods {
		if h := objection(p); h.reason != "" {
			stay(p, h)
		} else {
			want.pods = append(want.pods, p)
		}
	}
	for {
		kept := volumesOf(staying)
		var sharing []pod
		sharing, want.pods = split(want.pods, func(p pod) bool { return slices.ContainsFunc(p.volumes, kept.Has) })
		if len(sharing) == 0 {
			break
		}
		for _, p := range sharing {
			stay(p, holdf(reasonShared, "pod %s shares a volume with a pod that stays on the node", p))
		}
	}
	want.volumes = volumesOf(want.pods)
	return want
}

// list keeps Events short on a node with many volumes.
func list[T any](items []T) string {
	const shown = 5
	if len(items) > shown {
		return fmt.Sprintf("%v and %d more", items[:shown], len(items)-shown)
	}
	return fmt.Sprint(items)
}
