package failover

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// step is one write to vCenter or Kubernetes, and the label of the steps_total metric.
type step string

const (
	stepNone             step = ""
	stepMarkUnreachable  step = "mark-unreachable"
	stepMarkReachable    step = "mark-reachable"
	stepPowerOff         step = "power-off"
	stepFence            step = "fence"
	stepRemoveDisks      step = "remove-disks"
	stepReleaseVolumes   step = "release-volumes"
	stepOutOfService     step = "out-of-service"
	stepDeletePods       step = "delete-pods"
	stepDeleteAttachment step = "delete-attachments"
	stepInService        step = "in-service"
	stepCancel           step = "cancel"
	stepUnfence          step = "unfence"
)

var allSteps = []step{
	stepMarkUnreachable, stepMarkReachable, stepPowerOff, stepFence, stepRemoveDisks, stepReleaseVolumes,
	stepOutOfService, stepDeletePods, stepDeleteAttachment, stepInService, stepCancel, stepUnfence,
}

// decision is the next step or, when there is none, the reasons for not doing more.
type decision struct {
	step    step
	volumes []string
	pods    []pod
	fence   fence // the record to write, for stepFence and stepCancel
	holds   []hold
}

// decide is a pure function. It gives one step at a time and remembers nothing, so a new leader
// that sees the same facts carries on where the old one died.
func decide(policy Policy, f facts) decision {
	if s := correctMarks(f); s != stepNone {
		return decision{step: s}
	}
	want := policy.intend(f)
	if want.powerOff {
		return decision{step: stepPowerOff}
	}
	for _, next := range []func(facts, intent) decision{enter, remove, release, cancel, unfence} {
		if d := next(f, want); d.step != stepNone {
			return d
		}
	}
	for _, volume := range sets.List(want.volumes.Intersection(f.listed)) {
		r := reasonRemoval
		if errors.Is(f.stuck[volume], vsphere.ErrPinned) {
			r = reasonPinned
		}
		want.holds = append(want.holds, holdf(r, "volume %s is still on the VM, and its pod moves once it can be removed: %v", volume, f.stuck[volume]))
	}
	return decision{holds: want.holds}
}

// correctMarks keeps what the Node says about its VM true.
func correctMarks(f facts) step {
	alive := f.vm == vmRunning || f.vm == vmSuspended || f.vm == vmReplaced || !f.vm.down() && f.lease == leaseRenewing
	switch {
	case f.deleted:
		return stepNone
	case f.outOfService == ours && alive:
		return stepInService
	case f.vm == vmUnreachable && !f.markedUnreachable:
		return stepMarkUnreachable
	case f.markedUnreachable && f.vm.known() && f.vm != vmGone:
		return stepMarkReachable
	}
	return stepNone
}

// enter records what is about to be taken, before anything is.
func enter(f facts, want intent) decision {
	if f.deleted || all(want.volumes.UnsortedList(), f.fence.hasVolume) && all(want.pods, f.recorded) {
		return decision{}
	}
	next := fence{Since: f.now}
	if f.fence != nil {
		next = *f.fence
	}
	recorded, _ := split(f.pods, f.recorded)
	next.NodeID = f.nodeID
	next.Volumes = sets.List(want.volumes.Clone().Insert(next.Volumes...))
	next.Pods = uids(append(recorded, want.pods...))
	return decision{step: stepFence, fence: next, volumes: sets.List(want.volumes), pods: want.pods}
}

func remove(f facts, want intent) decision {
	volumes, _ := split(sets.List(want.volumes), func(v string) bool { return f.listed.Has(v) && f.stuck[v] == nil })
	if len(volumes) == 0 {
		return decision{}
	}
	return decision{step: stepRemoveDisks, volumes: volumes}
}

// release lets Kubernetes move the pods whose disks are all fenced, whether or not the policy still wants them.
func release(f facts, want intent) decision {
	free, staying := split(f.pods, func(p pod) bool {
		return (f.recorded(p) || f.deleted && want.has(p)) && all(p.volumes, f.fenced)
	})
	needed := volumesOf(staying)
	loose, _ := split(sets.List(sets.KeySet(f.attachments)), func(v string) bool {
		return f.fenced(v) && !needed.Has(v) && (!f.deleted || want.volumes.Has(v))
	})

	// This comes first even where the taint would do: the attach/detach controller goes by the
	// last status of a Node that is deleted, and forgets its taints.
	if inUse, _ := split(loose, f.inUse.Has); len(inUse) > 0 {
		return decision{step: stepReleaseVolumes, volumes: inUse}
	}
	// The taint has Kubernetes delete every pod that does not tolerate it, fenced or not.
	safe := all(staying, func(p pod) bool { return p.staysPut }) && all(want.volumes.UnsortedList(), f.fenced)
	if f.vm.down() && !f.deleted && f.outOfService == nobody && want.acts() && safe {
		return decision{step: stepOutOfService}
	}
	if doomed, _ := split(free, func(p pod) bool { return !p.forced }); len(doomed) > 0 {
		return decision{step: stepDeletePods, pods: doomed}
	}
	// With no Node left to edit, the attach/detach controller would wait six minutes. It notices
	// a missing VolumeAttachment within one.
	if left, _ := split(loose, func(v string) bool { return !f.attachments[v].deleting }); f.deleted && len(left) > 0 {
		return decision{step: stepDeleteAttachment, volumes: left}
	}
	return decision{}
}

// cancel drops from the record what is no longer to be taken: the VM came back before its disks
// were removed, say. A pod that has lost only some of its disks stays recorded until kubelet is
// back. The attacher's reconcile then restores them.
func cancel(f facts, want intent) decision {
	if f.fence == nil || !f.vm.known() && f.vm != vmReplaced {
		return decision{}
	}
	recorded, _ := split(f.pods, f.recorded)
	kept, spared := split(recorded, func(p pod) bool {
		return want.has(p) || !f.back() && slices.ContainsFunc(p.volumes, f.fenced)
	})
	keep, used := volumesOf(kept).Union(want.volumes), volumesOf(f.pods)
	dropped, volumes := split(f.fence.Volumes, func(v string) bool {
		return !keep.Has(v) && (f.listed.Has(v) || f.back() && used.Has(v))
	})
	if len(dropped) == 0 && len(spared) == 0 {
		return decision{}
	}
	next := *f.fence
	next.Volumes, next.Pods = volumes, uids(kept)
	return decision{step: stepCancel, fence: next, volumes: dropped, pods: spared}
}

// unfence ends a failover once kubelet can no longer hand a dead mount to a new pod.
func unfence(f facts, _ intent) decision {
	if f.fence == nil || f.outOfService == ours || f.awaitingKubelet {
		return decision{}
	}
	clean := f.ready && !f.vm.down() && f.vm != vmSuspended && !slices.ContainsFunc(f.pods, f.recorded) &&
		!slices.ContainsFunc(f.fence.Volumes, func(v string) bool { return f.attached(v) || f.inUse.Has(v) })
	if len(f.fence.Volumes) > 0 && !clean {
		return decision{}
	}
	return decision{step: stepUnfence}
}

func (f facts) recorded(p pod) bool { return f.fence.hasPod(p.uid) }

func (i intent) has(p pod) bool {
	return slices.ContainsFunc(i.pods, func(other pod) bool { return other.uid == p.uid })
}

func uids(pods []pod) []types.UID {
	set := sets.New[types.UID]()
	for _, p := range pods {
		set.Insert(p.uid)
	}
	return sets.List(set)
}

func all[T any](items []T, test func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !test(item) })
}
