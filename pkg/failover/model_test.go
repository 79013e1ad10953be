package failover

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"
)

// settle takes steps until there are none.
func settle(t require.TestingT, policy Policy, f *facts) (steps []step, holds []reason) {
	for range maxSteps {
		d := decide(policy, *f)
		if d.step == stepNone {
			for _, h := range d.holds {
				holds = append(holds, h.reason)
			}
			return steps, holds
		}
		steps = append(steps, d.step)
		take(t, policy, f, d)
	}
	require.Fail(t, "the steps never end", "%v", steps)
	return nil, nil
}

// take checks that a step is safe, and applies it to the facts.
func take(t require.TestingT, policy Policy, f *facts, d decision) {
	seen := f.vm == vmRunning || f.vm == vmSuspended || f.vm == vmOff || f.vm == vmGone
	offTheVM := func(volumes []string) {
		require.True(t, seen, "%s without knowing the VM's disks", d.step)
		for _, v := range volumes {
			require.False(t, f.listed.Has(v), "%s before %s is off the VM", d.step, v)
			require.True(t, f.deleted || f.fence.hasVolume(v), "%s while Publish could put %s back", d.step, v)
		}
	}
	permitted := func() {
		require.True(t, seen && policy.Enabled && !policy.DryRun && !f.paused && !f.optedOut && f.spare, "%s is not permitted", d.step)
		if f.vm != vmOff && f.vm != vmGone {
			require.False(t, f.ready || f.partitionedAt.Equal(f.now) || policy.Unresponsive == Wait, "%s on a live VM", d.step)
		}
	}

	switch d.step {
	case stepMarkUnreachable, stepMarkReachable:
		f.markedUnreachable = d.step == stepMarkUnreachable
	case stepPowerOff:
		permitted()
		require.Equal(t, PowerOff, policy.Unresponsive)
		f.vm = vmOff
	case stepFence:
		permitted()
		f.fence = &d.fence
	case stepRemoveDisks:
		permitted()
		for _, v := range d.volumes {
			require.NotEqual(t, "boot", v)
			require.True(t, f.deleted || f.fence.hasVolume(v), "%s is removed unrecorded", v)
			for _, p := range f.pods {
				if slices.Contains(p.volumes, v) {
					require.False(t, p.staysPut, "%s loses a disk", p)
					require.True(t, f.vm == vmOff || !p.graceEnds.IsZero() && !p.graceEnds.After(f.now) && !p.optOut && !p.otherStorage && (p.replaceable || p.optIn),
						"%s loses a disk while it may run", p)
				}
			}
		}
		f.listed.Delete(d.volumes...)
	case stepReleaseVolumes:
		offTheVM(d.volumes)
		f.inUse.Delete(d.volumes...)
		f.awaitingKubelet = true
	case stepOutOfService:
		require.True(t, f.vm == vmOff || f.vm == vmGone, "out of service while the VM may run")
		for _, p := range f.pods {
			if !p.staysPut {
				offTheVM(p.volumes)
			}
		}
		f.outOfService = ours
	case stepDeletePods:
		for _, p := range d.pods {
			require.False(t, p.staysPut)
			offTheVM(p.volumes)
			f.pods = slices.DeleteFunc(f.pods, func(other pod) bool { return other.uid == p.uid })
		}
	case stepDeleteAttachment:
		offTheVM(d.volumes)
		require.True(t, f.deleted)
		for _, v := range d.volumes {
			delete(f.attachments, v)
		}
	case stepInService:
		require.Equal(t, ours, f.outOfService)
		f.outOfService = nobody
	case stepCancel:
		f.fence = &d.fence
	case stepUnfence:
		for _, v := range f.fence.Volumes {
			require.True(t, f.ready && !f.attached(v) && !f.inUse.Has(v) && !f.awaitingKubelet, "unfenced while kubelet may have %s", v)
		}
		require.NotEqual(t, ours, f.outOfService, "our taint would be stranded")
		f.fence = nil
	}
}

// The world changes at random between any two steps, which also stands for a leader that dies after any step.
func TestEveryHistoryIsSafeAndHeals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policy, f := defaultPolicy, healthy()
		policy.Unresponsive = rapid.SampledFrom([]Mode{Detach, PowerOff, Wait}).Draw(t, "mode")
		volume := rapid.SampledFrom([]string{"va", "vb", "vc", "vd"})
		rarely := func(label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }
		serial := 0
		schedule := func(t *rapid.T) {
			serial++
			p := testPod(fmt.Sprint("p", serial), rapid.SliceOfNDistinct(volume, 1, 2, rapid.ID).Draw(t, "volumes")...)
			p.created, p.replaceable = f.now, !rarely("stateful")
			p.optIn, p.optOut, p.staysPut, p.otherStorage = rarely("optIn"), rarely("optOut"), rarely("staysPut"), rarely("otherStorage")
			f.pods = append(f.pods, p)
			for _, v := range p.volumes {
				f.attachments[v] = attachment{}
				if !f.fence.hasVolume(v) && !f.deleted && f.vm != vmGone {
					f.listed.Insert(v)
					f.inUse.Insert(v)
				}
			}
		}
		detach := func(*rapid.T) {
			for v := range sets.KeySet(f.attachments).Difference(volumesOf(f.pods)) {
				if !f.inUse.Has(v) || f.outOfService != nobody {
					delete(f.attachments, v)
					f.listed.Delete(v)
				}
			}
		}
		oneStep := func(t *rapid.T) {
			if d := decide(policy, f); d.step != stepNone {
				take(t, policy, &f, d)
			}
		}
		for range rapid.IntRange(0, 3).Draw(t, "pods") {
			schedule(t)
		}
		t.Repeat(map[string]func(*rapid.T){
			"step": oneStep,
			"steps": func(t *rapid.T) {
				for range rapid.IntRange(2, 6).Draw(t, "n") {
					oneStep(t)
				}
			},
			"schedule": schedule,
			"detach":   detach,
			"vm": func(t *rapid.T) {
				if f.vm != vmGone {
					f.vm = rapid.SampledFrom([]vmState{vmOff, vmRunning, vmSuspended, vmUnknown, vmUnreachable, vmAmbiguous, vmMissing, vmGone}).Draw(t, "state")
				}
				if f.vm == vmGone {
					f.listed = sets.New[string]()
				}
			},
			"silence": func(*rapid.T) {
				f.ready, f.notReadySince = false, f.now
				for i := range f.pods {
					if rapid.Bool().Draw(t, "evict") {
						f.pods[i].graceEnds = f.now.Add(time.Second)
					}
				}
			},
			"kubelet": func(t *rapid.T) {
				if f.vm == vmRunning && !f.deleted {
					f.ready, f.awaitingKubelet, f.inUse = true, false, volumesOf(f.pods).Insert(volume.Draw(t, "still mounted"))
				}
			},
			"time": func(*rapid.T) { f.now = f.now.Add(time.Minute) },
			"pin": func(t *rapid.T) {
				f.stuck = map[string]error{volume.Draw(t, "pinned"): errPinned}
			},
			"settings": func(*rapid.T) {
				f.paused, f.optedOut, f.spare = rarely("paused"), rarely("optedOut"), !rarely("alone")
				policy.Enabled, policy.DryRun = !rarely("disabled"), rarely("dryRun")
				if rarely("partition") {
					f.partitionedAt = f.now
				}
				if rarely("deleted") {
					f.deleted, f.ready, f.fence, f.outOfService, f.awaitingKubelet, f.inUse = true, false, nil, nobody, false, sets.New[string]()
				}
			},
		})

		if rapid.Bool().Draw(t, "ends powered off") {
			policy.Enabled, policy.DryRun = true, false
			f.vm, f.paused, f.optedOut, f.spare, f.stuck, f.now = vmOff, false, false, true, nil, f.now.Add(time.Minute)
			_, holds := settle(t, policy, &f)
			if !slices.Contains(holds, reasonNoDisks) && !slices.Contains(holds, reasonOptedOut) && len(f.attachments) > 0 {
				require.Empty(t, f.pods, "pods stay on a powered-off node")
			}
		}

		// Whatever happened and whatever the settings, a node that comes back loses every mark.
		f.vm, f.ready, f.deleted = vmRunning, true, false
		for range 3 {
			settle(t, policy, &f)
			detach(t)
			f.awaitingKubelet, f.inUse = false, volumesOf(f.pods)
		}
		settle(t, policy, &f)
		require.Nil(t, f.fence)
		require.Equal(t, nobody, f.outOfService)
		require.False(t, f.markedUnreachable)
	})
}
