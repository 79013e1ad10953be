package attach

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// A disk is abandoned on a VM whose host is dead, once an operator has said so and failover has recorded it. vCenter cannot
// change that VM, so it goes on listing the disk. For an attach or a detach, and for nothing else, it no longer counts as a holder.

// abandonedOn has an entry for each node on whose VM a volume is abandoned. That is true while the host has not been back since.
func (q *Query) abandonedOn(ctx context.Context, volumeID string) (map[string]bool, error) {
	// The method is not in Guard, which others may have implemented without it.
	guard, able := q.guard.(interface {
		AbandonedOn(ctx context.Context, volumeID string) (map[string]bool, error)
	})
	if !able {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, session.CallTimeout)
	defer cancel()
	nodeIDs, err := guard.AbandonedOn(ctx, strings.ToLower(volumeID))
	if err != nil {
		return nil, model.Errorf(model.ErrUnavailable, "cannot tell whether a dead host's VM has given up volume %s: %s", volumeID, err.Error())
	}
	return nodeIDs, nil
}

// hasAbandoned is false for a VM that vCenter can vouch for again, which is a holder like any other.
func (q *Query) hasAbandoned(ctx context.Context, m *inventory.VM, volumeID string) (bool, error) {
	if m.State() != model.VMUnreachable {
		return false, nil
	}
	nodeIDs, err := q.abandonedOn(ctx, volumeID)
	return nodeIDs[m.UUID], err
}

// checkNotAbandoned refuses a disk that a dead host's VM still lists, which vCenter need not show.
func (q *Query) checkNotAbandoned(ctx context.Context, volumeID string) error {
	nodeIDs, err := q.abandonedOn(ctx, volumeID)
	if len(nodeIDs) > 0 {
		return model.Errorf(model.ErrRefused, "volume %s is still listed by the VM of node %s, whose host died; bring that host back, or remove the VM from the inventory", volumeID, slices.Min(slices.Collect(maps.Keys(nodeIDs))))
	}
	return err
}

// attachPastAbandoned runs an attach unless its own VM has abandoned the disk. That VM may list it still, which would pass
// for success, and is about to lose it. A failure of any other attach may be due to such a VM, and says so.
func (q *Query) attachPastAbandoned(ctx context.Context, volumeID, nodeID string, attach func() (string, error)) (string, error) {
	nodeIDs, err := q.abandonedOn(ctx, volumeID)
	switch _, own := nodeIDs[strings.ToLower(nodeID)]; {
	case err != nil:
		return "", err
	case own:
		return "", model.Errorf(model.ErrUnavailable, "volume %s was abandoned on node %s when its host died; it can return once failover has removed it from that VM", volumeID, nodeID)
	}
	uuid, err := attach()
	for id := range nodeIDs {
		if m := q.w.History.Last(id); err != nil && m != nil && m.State() == model.VMUnreachable {
			err = fmt.Errorf("%w; VM %s on the lost host %s still lists the disk, so if this lasts, make sure that the host is off, and remove the VM, or else the host, from the inventory", err, m.Name, q.w.NameOf(m.Host))
		}
	}
	return uuid, err
}
