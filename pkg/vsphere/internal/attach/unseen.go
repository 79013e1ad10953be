package attach

import (
	"cmp"
	"context"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
)

// CheckOnNoNode is CheckDeletable for a disk that only another vCenter shows. This one then says nothing of its
// holders, so the nodes' devices are all that there is to go by.
func (q *Query) CheckOnNoNode(ctx context.Context, d *fcd.Disk) error {
	if _, err := q.w.Nodes.All(ctx); err != nil {
		return err
	}
	h, err := q.readCandidates(ctx, d, candidates{vms: q.disks.VMsListing(d)}, afterTasks)
	if err = cmp.Or(err, h.mayDelete()); err != nil {
		return err
	}
	for _, path := range q.disks.Paths(d) {
		for _, nodeID := range q.w.History.VanishedWith(d.ID, path, q.w) {
			if err := q.proveGone(ctx, nodeID, nil); err != nil {
				return model.Errorf(model.ErrUnavailable, "volume %s was last seen on node %s: %s", d.ID, nodeID, err.Error())
			}
		}
	}
	return nil
}
