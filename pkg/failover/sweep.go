package failover

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdk-csi/vmdk-csi/internal/lastcheck"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover/internal/decision"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover/internal/lists"
)

// sweepPrefix, before a node ID, is that VM's key in the leader's queue. No Node's name has a slash.
const sweepPrefix = "vm/"

func sweepKeys(nodeIDs ...string) (keys []string) {
	for _, id := range nodeIDs {
		keys = append(keys, sweepPrefix+id)
	}
	return keys
}

// sweep takes the abandoned disks off a VM as soon as its host is back, and then drops their records.
func (t *term) sweep(ctx context.Context, nodeID string) error {
	key := sweepPrefix + nodeID
	m := t.stateOf(key)
	for range maxSteps {
		records := t.caches.abandoned(nodeID)
		if len(records) == 0 {
			t.reportHolds(key, &m.holds, nil)
			t.dropState(key)
			return nil
		}
		volumes := sets.KeySet(records)
		node := records[sets.List(volumes)[0]].Annotations[decision.AbandonedPrefix+nodeID]
		d := decision.Sweep(t.readForSweep(ctx, nodeID, volumes), volumes, m.Stuck, time.Now())
		switch d.Step {
		case decision.StepRemoveDisks:
			t.removeAbandoned(ctx, node, nodeID, d.Volumes, records, m)
		case decision.StepForgetDisks:
			for _, volume := range d.Volumes {
				if err := t.recordAbandoned(ctx, records[volume], nodeID, nil, nil); err != nil {
					return fmt.Errorf("step %s: %w", d.Step, err)
				}
			}
			t.reportStep(node, d.Step, fmt.Sprintf("the VM no longer lists the abandoned volumes %s", lists.Brief(d.Volumes)))
		default:
			t.reportHolds(node, &m.holds, d.Holds)
			t.queue.AddAfter(key, decision.Recheck)
			return nil
		}
	}
	return fmt.Errorf("the abandoned disks of VM %s keep changing", nodeID)
}

// readForSweep costs no call while the host is lost.
func (t *term) readForSweep(ctx context.Context, nodeID string, volumes sets.Set[string]) decision.Reading {
	vm := describeVM(t.vc.VM(ctx, nodeID))
	switch {
	case vm.State.Known():
		return describeVM(t.vc.CurrentVM(ctx, nodeID, sets.List(volumes)...))
	case vm.State == decision.VMMissing && t.vc.ProveGone(ctx, nodeID, sets.List(volumes)) == nil:
		vm.State = decision.VMGone
	}
	return vm
}

func (t *term) removeAbandoned(ctx context.Context, node, nodeID string, volumes []string, records map[string]*corev1.PersistentVolume, m *nodeState) {
	// Another leader may have swept the VM, which may then have got a disk back for good.
	unswept := func(ctx context.Context) error {
		for _, volume := range volumes {
			if still, err := t.stillAbandoned(ctx, records[volume], nodeID); err != nil {
				return err
			} else if !still {
				return errStale
			}
		}
		return nil
	}
	failed := t.vc.RemoveDisks(lastcheck.With(ctx, unswept), nodeID, volumes, false)
	for volume, err := range failed {
		m.Stuck[volume] = decision.NewFailure(err)
	}
	if removed, _ := lists.Split(volumes, func(v string) bool { return failed[v] == nil }); len(removed) > 0 {
		t.reportStep(node, decision.StepRemoveDisks, fmt.Sprintf("removed the abandoned volumes %s from the VM, whose host is back", lists.Brief(removed)))
	}
}
