package fleet

import (
	"context"
	"errors"
	"slices"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// Attach goes to the node's vCenter. It calls no other, unless one claims the volume or mounts its datastore.
func (f *Fleet) Attach(ctx context.Context, volumeID, nodeID string, mode vsphere.DiskMode) (diskUUID string, err error) {
	if m := f.only(); m != nil {
		return m.Attach(ctx, volumeID, nodeID, mode)
	}
	for round := range maxRounds {
		at, err := f.findNode(ctx, nodeID, forChange)
		if err != nil {
			return "", err
		}
		survey(ctx, without(f.all(), at.member))
		if round > 0 || len(without(f.claimantsOf(volumeID), at.member)) > 0 {
			if err := f.checkReach(ctx, volumeID, at); err != nil {
				return "", err
			}
		}
		diskUUID, err := at.Attach(ctx, volumeID, nodeID, mode)
		if !errors.Is(err, vsphere.ErrVolumeNotFound) && !errors.Is(err, vsphere.ErrVMNotFound) {
			return diskUUID, at.blame(err)
		}
	}
	return "", keepsMoving("volume " + volumeID + " or the VM of node " + nodeID)
}

// checkReach returns nil if the volume is one disk, and the node's vCenter shows it.
func (f *Fleet) checkReach(ctx context.Context, volumeID string, at site) error {
	showing, err := f.search(ctx, volumeID, at.member)
	if err != nil || slices.Contains(showing, at.member) {
		return err
	}
	return errorf(vsphere.ErrRefused, "volume %s is in vCenter %s, and VM %s is in vCenter %s; run the pod on a node of the volume's vCenter", volumeID, hosts(showing), at.vm.Name, at.host())
}

// Detach goes to the node's vCenter. A VM that none has must be proven gone by all.
func (f *Fleet) Detach(ctx context.Context, volumeID, nodeID string) error {
	if m := f.onlyFor(volumeID); m != nil {
		return m.Detach(ctx, volumeID, nodeID)
	}
	if nodeID == "" {
		return f.detachAll(ctx, f.all(), volumeID, "")
	}
	missed := 0
	for range maxRounds {
		at, err := f.findNode(ctx, nodeID, forChange)
		switch {
		case err == nil:
			if err := f.detachAt(ctx, at, volumeID, nodeID); !errors.Is(err, vsphere.ErrVMNotFound) {
				return err
			}
		case !errors.Is(err, vsphere.ErrVMNotFound):
			return err
		default:
			if err := f.detachFromMissing(ctx, volumeID, nodeID); err != nil {
				return err
			}
			// A VM or a volume that moves while they are asked can be missed at both ends, so it takes two rounds.
			if missed++; missed == 2 {
				return nil
			}
		}
	}
	return keepsMoving("the VM of node " + nodeID)
}

// detachFromMissing is for a VM that no vCenter shows. The one that last did has a say, even if it does not show the volume.
func (f *Fleet) detachFromMissing(ctx context.Context, volumeID, nodeID string) error {
	survey(ctx, f.all())
	asked := where(f.all(), func(m *member) bool { return f.mayHave(m, volumeID) })
	if err := f.detachAll(ctx, asked, volumeID, nodeID); err != nil {
		return err
	}
	return doAll(ctx, without(f.claimantsOfNode(nodeID), asked...), func(ctx context.Context, m *member) error { return m.ProveGone(ctx, nodeID, nil) })
}

func (f *Fleet) detachAll(ctx context.Context, members []*member, volumeID, nodeID string) error {
	err := doAll(ctx, members, func(ctx context.Context, m *member) error { return m.Detach(ctx, volumeID, nodeID) })
	if err != nil || len(f.claimantsOf(volumeID)) > 0 {
		return err
	}
	return f.checkHome(volumeID)
}

// detachAt gives ErrVMNotFound if the VM has left its vCenter, which may then have taken it for gone.
func (f *Fleet) detachAt(ctx context.Context, at site, volumeID, nodeID string) error {
	err := at.Detach(ctx, volumeID, nodeID)
	if _, after := at.VM(ctx, nodeID); errors.Is(after, vsphere.ErrVMNotFound) || (err == nil && after != nil) {
		return at.blame(after)
	}
	if err != nil || at.unheard == nil || at.Claims(volumeID) || at.HasDeleted(volumeID) {
		return at.blame(err)
	}
	// This VM may be a mere copy, while the node runs with the disk in the vCenter that does not answer.
	_, err = f.search(ctx, volumeID, at.member)
	if errors.Is(err, vsphere.ErrVolumeNotFound) || errors.Is(err, vsphere.ErrRefused) {
		return nil
	}
	return err
}
