package fleet

import (
	"context"
	"errors"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// VM returns a node's VM from the watch of its vCenter.
func (f *Fleet) VM(ctx context.Context, nodeID string) (vsphere.VM, error) {
	if m := f.only(); m != nil {
		return m.VM(ctx, nodeID)
	}
	at, err := f.findNode(ctx, nodeID, watched)
	return at.vm, err
}

// CurrentVM also notices a second VM with the node's UUID in another vCenter.
func (f *Fleet) CurrentVM(ctx context.Context, nodeID string, volumeIDs ...string) (vm vsphere.VM, err error) {
	err = f.onNode(ctx, nodeID, afresh, func(m *member) (err error) {
		vm, err = m.CurrentVM(ctx, nodeID, volumeIDs...)
		return err
	})
	return vm, err
}

// PowerOff cuts the power of a node's VM.
func (f *Fleet) PowerOff(ctx context.Context, nodeID string) error {
	return f.onNode(ctx, nodeID, watched, func(m *member) error { return m.PowerOff(ctx, nodeID) })
}

// PowerOn starts a node's VM.
func (f *Fleet) PowerOn(ctx context.Context, nodeID string) error {
	return f.onNode(ctx, nodeID, watched, func(m *member) error { return m.PowerOn(ctx, nodeID) })
}

// RemoveDisks takes volumes off a node's VM, and returns the failures by volume ID.
func (f *Fleet) RemoveDisks(ctx context.Context, nodeID string, volumeIDs []string, onlyIfOff bool) map[string]error {
	failures := map[string]error{}
	if err := f.onNode(ctx, nodeID, watched, func(m *member) error {
		failures = m.RemoveDisks(ctx, nodeID, volumeIDs, onlyIfOff)
		return nil
	}); err != nil {
		for _, id := range volumeIDs {
			failures[id] = err
		}
	}
	return failures
}

// onNode does work in the vCenter of a node, and follows a VM that leaves it meanwhile.
func (f *Fleet) onNode(ctx context.Context, nodeID string, need recency, work func(*member) error) error {
	if m := f.only(); m != nil {
		return work(m)
	}
	for range maxRounds {
		at, err := f.findNode(ctx, nodeID, need)
		if err != nil {
			return err
		}
		if err := work(at.member); !errors.Is(err, vsphere.ErrVMNotFound) {
			return at.blame(err)
		}
	}
	return keepsMoving("the VM of node " + nodeID)
}

func keepsMoving(what string) error {
	return errorf(vsphere.ErrBusy, "%s keeps moving between vCenters", what)
}

// ProveGone takes the proof of every vCenter.
func (f *Fleet) ProveGone(ctx context.Context, nodeID string, volumeIDs []string) error {
	if m := f.only(); m != nil {
		return m.ProveGone(ctx, nodeID, volumeIDs)
	}
	survey(ctx, f.all())
	// A VM that moves while they are asked can be missed at both ends, so it takes two rounds.
	for range 2 {
		if err := doAll(ctx, f.all(), func(ctx context.Context, m *member) error {
			var own []string
			for _, id := range volumeIDs {
				if f.mayHave(m, id) {
					own = append(own, id)
				}
			}
			return m.ProveGone(ctx, nodeID, own)
		}); err != nil {
			return err
		}
	}
	return nil
}

// VCenterOf returns the host of the vCenter that last showed a node's VM, without a call. It is "" if none or several have.
// Where there is one vCenter, every node is in it.
func (f *Fleet) VCenterOf(nodeID string) string {
	if m := f.only(); m != nil {
		return m.host()
	}
	if claimants := f.claimantsOfNode(strings.ToLower(nodeID)); len(claimants) == 1 {
		return claimants[0].host()
	}
	return ""
}

// ClientOf returns the client of the vCenter that has a VM with one of the BIOS UUIDs, which are tried in order.
// Where there is one vCenter, it does not look.
func (f *Fleet) ClientOf(ctx context.Context, uuids ...string) (*vsphere.Client, error) {
	if m := f.only(); m != nil {
		return m.Client, nil
	}
	failure := errorf(vsphere.ErrVMNotFound, "there is no UUID to find the VM by")
	for _, uuid := range uuids {
		at, err := f.findNode(ctx, uuid, watched)
		if err == nil {
			return at.Client, nil
		}
		// While one vCenter is silent, another may still have the VM under the next UUID.
		if errors.Is(failure, vsphere.ErrVMNotFound) {
			failure = err
		}
		if errors.Is(err, vsphere.ErrAmbiguous) {
			return nil, err
		}
	}
	return nil, failure
}
