package failover

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

var (
	epoch         = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	defaultPolicy = Policy{Enabled: true, Unresponsive: Detach, PowerOffDelay: 30 * time.Second}
	errPinned     = fmt.Errorf("snapshot nightly: %w", vsphere.ErrPinned)
)

func testPod(name string, volumes ...string) pod {
	return pod{namespace: "default", name: name, uid: types.UID(name), volumes: volumes, created: epoch.Add(-time.Hour), replaceable: true}
}

// healthy is a node whose pod "a" uses volume "va".
func healthy() facts {
	return facts{
		now: epoch, nodeID: "vm", vm: vmRunning, bootTime: epoch.Add(-time.Hour), ready: true, spare: true,
		listed: sets.New("boot", "va"), inUse: sets.New("va"),
		attachments: map[string]attachment{"va": {}}, pods: []pod{testPod("a", "va")},
	}
}

type change func(*Policy, *facts)

func vmIs(s vmState) change { return func(_ *Policy, f *facts) { f.vm = s } }
func mode(m Mode) change    { return func(p *Policy, _ *facts) { p.Unresponsive = m } }

func firstPod(edit func(*pod)) change { return func(_ *Policy, f *facts) { edit(&f.pods[0]) } }
func with(edit func(*facts)) change   { return func(_ *Policy, f *facts) { edit(f) } }

func addPod(p pod) change {
	return with(func(f *facts) {
		f.pods = append(f.pods, p)
		for _, v := range p.volumes {
			f.listed.Insert(v)
			f.inUse.Insert(v)
			f.attachments[v] = attachment{}
		}
	})
}

var (
	off      = vmIs(vmOff)
	gone     = with(func(f *facts) { f.vm, f.listed = vmGone, nil })
	notReady = with(func(f *facts) { f.ready, f.notReadySince = false, epoch.Add(-time.Minute) })
	evicted  = firstPod(func(p *pod) { p.graceEnds = epoch })
	stateful = firstPod(func(p *pod) { p.replaceable = false })
	stays    = firstPod(func(p *pod) { p.staysPut = true })
	saysNo   = firstPod(func(p *pod) { p.optOut = true })
	paused   = with(func(f *facts) { f.paused = true })
	recorded = with(func(f *facts) {
		f.fence = &fence{NodeID: "vm", Since: epoch.Add(-time.Minute), Volumes: []string{"va"}, Pods: []types.UID{"a"}}
	})
	removed  = with(func(f *facts) { f.listed.Delete("va") })
	released = with(func(f *facts) { f.pods, f.awaitingKubelet = nil, true; f.inUse.Delete("va") })
	detached = with(func(f *facts) { delete(f.attachments, "va") })
	reported = with(func(f *facts) { f.awaitingKubelet = false })
	tainted  = with(func(f *facts) { f.outOfService = ours })
	pinned   = with(func(f *facts) { f.stuck = map[string]error{"vb": errPinned} })
)

func TestDecisions(t *testing.T) {
	fullFailover := []step{stepFence, stepRemoveDisks, stepReleaseVolumes, stepOutOfService, stepDeletePods}
	hotFailover := []step{stepFence, stepRemoveDisks, stepReleaseVolumes, stepDeletePods}
	bystander := testPod("b", "vb")
	bystander.staysPut = true

	for _, c := range []struct {
		name    string
		given   []change
		steps   []step
		holds   []reason
		staying []string // the pods left, if some are and some are not
	}{
		{name: "healthy"},
		{name: "healthy with a terminating pod", given: []change{evicted}},

		{name: "powered off while still Ready", given: []change{off}, steps: fullFailover},
		{name: "powered off under wait", given: []change{off, stateful, mode(Wait)}, steps: fullFailover},
		{name: "powered off with most nodes Not Ready", given: []change{off, with(func(f *facts) { f.partitionedAt = epoch })}, steps: fullFailover},
		{name: "powered off, pod opted out of hot removal", given: []change{off, saysNo}, steps: fullFailover},
		{name: "powered off, pod deleted already", given: []change{off, with(func(f *facts) { f.pods = nil })}, steps: fullFailover[:4]},
		{name: "powered off without our volumes", given: []change{off, detached, removed, with(func(f *facts) { f.pods = nil })}},
		{name: "powered off without the node's disks", given: []change{off, removed}, holds: []reason{reasonNoDisks}},
		{name: "powered off with an operator's taint", given: []change{off, with(func(f *facts) { f.outOfService = theirs })}, steps: hotFailover},
		{name: "gone", given: []change{gone}, steps: []step{stepFence, stepReleaseVolumes, stepOutOfService, stepDeletePods}},
		{name: "powered off and Node deleted", given: []change{off, with(func(f *facts) { f.deleted, f.inUse = true, nil })},
			steps: []step{stepRemoveDisks, stepDeletePods, stepDeleteAttachment}},
		{name: "running and Node deleted", given: []change{evicted, with(func(f *facts) { f.deleted, f.ready = true, false })}},

		{name: "not found", given: []change{vmIs(vmMissing), notReady, evicted}, holds: []reason{reasonMissing}},
		{name: "vCenter down", given: []change{vmIs(vmUnknown), notReady, evicted}, holds: []reason{reasonVCenter}},
		{name: "twins", given: []change{vmIs(vmAmbiguous), notReady, evicted}, holds: []reason{reasonAmbiguous}},
		{name: "name reused", given: []change{vmIs(vmReplaced), notReady, evicted}, holds: []reason{reasonAmbiguous}},
		{name: "host lost", given: []change{vmIs(vmUnreachable), notReady, evicted, mode(PowerOff)}, steps: []step{stepMarkUnreachable}, holds: []reason{reasonUnreachable}},
		{name: "host back", given: []change{with(func(f *facts) { f.markedUnreachable = true })}, steps: []step{stepMarkReachable}},
		{name: "suspended", given: []change{vmIs(vmSuspended), notReady, evicted}, holds: []reason{reasonSuspended}},
		{name: "suspended but Ready under power-off", given: []change{vmIs(vmSuspended), mode(PowerOff)}},
		{name: "suspended under power-off", given: []change{vmIs(vmSuspended), notReady, mode(PowerOff)}, steps: append([]step{stepPowerOff}, fullFailover...)},

		{name: "detach before eviction", given: []change{notReady}, holds: []reason{reasonEviction}},
		{name: "detach in the grace period", given: []change{notReady, firstPod(func(p *pod) { p.graceEnds = epoch.Add(time.Second) })}, holds: []reason{reasonEviction}},
		{name: "detach", given: []change{notReady, evicted}, steps: hotFailover},
		{name: "detach spares other pods", given: []change{notReady, evicted, addPod(testPod("b", "vb"))}, steps: hotFailover, holds: []reason{reasonEviction}, staying: []string{"b"}},
		{name: "detach of a StatefulSet's pod", given: []change{notReady, evicted, stateful}, holds: []reason{reasonNotReplaced}},
		{name: "detach of an annotated StatefulSet's pod", given: []change{notReady, evicted, stateful, firstPod(func(p *pod) { p.optIn = true })}, steps: hotFailover},
		{name: "detach of an opted-out pod", given: []change{notReady, evicted, saysNo}, holds: []reason{reasonOptedOut}},
		{name: "detach of a tolerating pod", given: []change{notReady, evicted, stays}, holds: []reason{reasonOptedOut}},
		{name: "detach with other storage", given: []change{notReady, evicted, firstPod(func(p *pod) { p.otherStorage = true })}, holds: []reason{reasonOtherStorage}},
		{name: "detach of a shared disk", given: []change{notReady, evicted, addPod(testPod("b", "va"))}, holds: []reason{reasonEviction, reasonShared}},
		{name: "detach of a volume whose pod is gone", given: []change{notReady, with(func(f *facts) { f.pods = nil })}, holds: []reason{reasonPodGone}},
		{name: "detach in a partition", given: []change{notReady, evicted, with(func(f *facts) { f.partitionedAt = epoch })}, holds: []reason{reasonPartition}},
		{name: "wait", given: []change{notReady, evicted, mode(Wait)}, holds: []reason{reasonWaitMode}},

		{name: "power-off", given: []change{notReady, stateful, mode(PowerOff)}, steps: append([]step{stepPowerOff}, fullFailover...)},
		{name: "power-off within the delay", given: []change{notReady, mode(PowerOff), with(func(f *facts) { f.notReadySince = epoch })}, holds: []reason{reasonDelay}},
		{name: "power-off of a booting VM", given: []change{notReady, mode(PowerOff), with(func(f *facts) { f.bootTime = epoch.Add(-40 * time.Second) })}, holds: []reason{reasonDelay}},
		{name: "power-off of a VM that booted before the node turned Not Ready", given: []change{notReady, mode(PowerOff), with(func(f *facts) {
			f.silentSince, f.bootTime = epoch.Add(-2*time.Minute), epoch.Add(-90*time.Second)
		})}, holds: []reason{reasonDelay}},
		{name: "power-off of a VM that fell silent soon after its boot", given: []change{notReady, mode(PowerOff), with(func(f *facts) {
			f.bootTime, f.silentSince = epoch.Add(-3*time.Minute), epoch.Add(-2*time.Minute)
		})}, steps: append([]step{stepPowerOff}, fullFailover...)},
		{name: "power-off just after a partition", given: []change{notReady, mode(PowerOff), with(func(f *facts) { f.partitionedAt = epoch.Add(-5 * time.Second) })}, holds: []reason{reasonPartition}},
		{name: "power-off with an opted-out pod", given: []change{notReady, mode(PowerOff), saysNo}, holds: []reason{reasonOptedOut}},
		{name: "power-off with a tolerating pod", given: []change{notReady, mode(PowerOff), stays}, holds: []reason{reasonOptedOut}},
		{name: "power-off of a VM without the disks", given: []change{notReady, mode(PowerOff), removed}, holds: []reason{reasonNoDisks}},

		{name: "disabled", given: []change{off, func(p *Policy, _ *facts) { p.Enabled = false }}},
		{name: "dry run", given: []change{off, func(p *Policy, _ *facts) { p.DryRun = true }}, holds: []reason{reasonDryRun}},
		{name: "dry run of power-off", given: []change{notReady, mode(PowerOff), func(p *Policy, _ *facts) { p.DryRun = true }}, holds: []reason{reasonDryRun}},
		{name: "paused", given: []change{off, paused}, holds: []reason{reasonPaused}},
		{name: "node opted out", given: []change{off, with(func(f *facts) { f.optedOut = true })}, holds: []reason{reasonOptedOut}},
		{name: "no other node", given: []change{off, with(func(f *facts) { f.spare = false })}, holds: []reason{reasonNoSpare}},
		{name: "tolerating pod alone", given: []change{off, stays}, holds: []reason{reasonOptedOut}},
		{name: "tolerating pod beside another", given: []change{off, addPod(bystander)}, steps: fullFailover, holds: []reason{reasonOptedOut}, staying: []string{"b"}},
		{name: "no taint while a pod shares with a tolerating one", given: []change{off, addPod(bystander), addPod(testPod("c", "vb"))},
			steps: hotFailover, holds: []reason{reasonOptedOut, reasonShared}, staying: []string{"b", "c"}},
		{name: "pinned disk holds only its pod", given: []change{off, addPod(testPod("b", "vb", "vc")), pinned}, steps: hotFailover, holds: []reason{reasonPinned}, staying: []string{"b"}},
		{name: "failed removal", given: []change{off, with(func(f *facts) { f.stuck = map[string]error{"va": errors.New("503")} })}, steps: []step{stepFence}, holds: []reason{reasonRemoval}},

		{name: "powered on before the removal", given: []change{recorded}, steps: []step{stepCancel, stepUnfence}},
		{name: "paused before the removal", given: []change{off, recorded, paused}, steps: []step{stepCancel, stepUnfence}, holds: []reason{reasonPaused}},
		{name: "powered on after the removal", given: []change{recorded, removed}, steps: hotFailover[2:]},
		{name: "powered on after the taint", given: []change{recorded, removed, tainted}, steps: []step{stepInService, stepReleaseVolumes, stepDeletePods}},
		{name: "disabled after the removal", given: []change{off, recorded, removed, func(p *Policy, _ *facts) { p.Enabled = false }}, steps: hotFailover[2:]},
		{name: "no release while vCenter is down", given: []change{recorded, removed, vmIs(vmUnknown)}, holds: []reason{reasonVCenter}},
		{name: "kubelet lists the volume again", given: []change{recorded, removed, released, with(func(f *facts) { f.inUse.Insert("va") })}, steps: []step{stepReleaseVolumes}},
		{name: "newcomer on a fenced node", given: []change{off, recorded, removed, released, tainted, with(func(f *facts) {
			f.pods = []pod{{name: "b", uid: "b", volumes: []string{"va"}, created: epoch}}
		})}, holds: []reason{reasonEviction}},
		{name: "newcomer on a node that is back", given: []change{recorded, removed, released, reported, with(func(f *facts) { f.pods = []pod{testPod("b", "va")} })},
			steps: []step{stepCancel, stepUnfence}},

		{name: "fence stays while off", given: []change{off, recorded, removed, released, detached, reported, tainted}},
		{name: "fence stays while Not Ready", given: []change{recorded, removed, released, detached, reported, notReady}},
		{name: "fence stays while attached", given: []change{recorded, removed, released, reported}},
		{name: "fence stays until kubelet reports", given: []change{recorded, removed, released, detached}},
		{name: "fence stays while kubelet has the mount", given: []change{recorded, removed, released, detached, reported, with(func(f *facts) { f.inUse.Insert("va") })}},
		{name: "fence is lifted", given: []change{recorded, removed, released, detached, reported, tainted}, steps: []step{stepInService, stepUnfence}},
		{name: "fence is lifted for a new VM", given: []change{vmIs(vmReplaced), recorded, removed, released, detached, reported, tainted}, steps: []step{stepInService, stepUnfence}},
		{name: "taint stays while vCenter is down", given: []change{vmIs(vmUnknown), recorded, released, detached, tainted}},
		{name: "taint is lifted by the Lease while vCenter is down", given: []change{vmIs(vmUnknown), recorded, released, detached, tainted, with(func(f *facts) { f.lease = leaseRenewing })},
			steps: []step{stepInService}},
		{name: "an operator's taint is not lifted", given: []change{recorded, removed, released, detached, reported, with(func(f *facts) { f.outOfService = theirs })}, steps: []step{stepUnfence}},
	} {
		t.Run(c.name, func(t *testing.T) {
			policy, f := defaultPolicy, healthy()
			for _, apply := range c.given {
				apply(&policy, &f)
			}
			steps, holds := settle(t, policy, &f)
			assert.Equal(t, c.steps, steps)
			assert.ElementsMatch(t, c.holds, holds)
			if c.staying != nil {
				var names []string
				for _, p := range f.pods {
					names = append(names, p.name)
				}
				assert.Equal(t, c.staying, names)
			}
		})
	}
}
