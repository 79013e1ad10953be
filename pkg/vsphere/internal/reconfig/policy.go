package reconfig

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
)

// A reconfigure gives a disk the default storage policy unless it names another. Where the disk's own
// cannot be named, because SPBM does not answer or the account may not send it, the disk goes by AttachDisk,
// which leaves the policy alone. That takes a task for each disk, and cannot set a disk mode.

// policyPatience is how long SPBM may hold up a VM's queue.
const policyPatience = 5 * time.Second

// Policies returns the IDs of volumes' storage policies, by volume ID. It has "" for a volume without one,
// and no entry where it cannot tell.
type Policies func(ctx context.Context, w *inventory.Watch, volumeIDs []string) (map[string]string, error)

// goesByID reports whether a request is sent by AttachDisk or DetachDisk, rather than by a reconfigure. A plain VMDK has no ID to go by.
func (qs *Queues) goesByID(r *Request) bool {
	return !handle.IsPath(r.VolumeID) && (qs.Method == model.AttachSingle || r.withoutPolicy) && r.Mode != model.IndependentPersistent && r.Op != Grow
}

// readPolicies gives the attaches that are about to go into a reconfigure their disks' policies.
func (b *batch) readPolicies(ctx context.Context, w *inventory.Watch, attaches []*Request) {
	attaches = slices.DeleteFunc(slices.Clone(attaches), func(r *Request) bool { return r.withoutPolicy || b.goesByID(r) })
	if len(attaches) == 0 {
		return
	}
	ids := make([]string, len(attaches))
	for i, r := range attaches {
		ids[i] = r.VolumeID
	}
	ctx, cancel := context.WithTimeout(ctx, policyPatience)
	defer cancel()
	policies, err := b.Policies(ctx, w, ids)
	for _, r := range attaches {
		if id, known := policies[r.VolumeID]; known {
			r.PolicyID = id
		} else {
			r.dropPolicy(err)
		}
	}
}

// dropDeniedPolicies reports whether a refused task is worth sending again without its policies. An
// independent disk would lose its policy by that, so it must first have been refused alone.
func dropDeniedPolicies(sent []*Request, failure error) (dropped bool) {
	for _, r := range sent {
		if errors.Is(failure, model.ErrDenied) && r.PolicyID != "" && (r.Mode != model.IndependentPersistent || len(sent) == 1) {
			r.dropPolicy(failure)
			dropped = true
		}
	}
	return dropped
}

func (r *Request) dropPolicy(cause error) {
	r.PolicyID, r.withoutPolicy = "", true
	if r.Mode == model.IndependentPersistent {
		klog.ErrorS(cause, "Attaching an independent disk without its storage policy; if it had one, apply that again", "volume", r.VolumeID)
		return
	}
	klog.InfoS("Cannot send a storage policy, so the disk is attached in a task of its own", "volume", r.VolumeID, "cause", cause)
}
