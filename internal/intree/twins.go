package intree

import (
	"context"
	"fmt"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// twinPatience bounds how long a node's unresolved paths hold up the detach of another of its volumes.
const twinPatience = 5 * time.Second

// CheckSoleUser refuses the detach of a disk that a VolumeAttachment wants on the node under another handle than the
// given one. Kubernetes takes a path and an ID for two volumes, and would detach one from under the other's pod.
func (b *Book) CheckSoleUser(ctx context.Context, vc VCenter, given, id, nodeID string) error {
	w := b.cluster
	if w == nil || id == "" || nodeID == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, twinPatience)
	defer cancel()
	attachments, _ := w.attachments.ByIndex(byNode, nodeID) // fails only for an index that was never added
	for _, object := range attachments {
		va := object.(*storagev1.VolumeAttachment)
		other := cluster.AttachedHandle(va, w.volumes, w.driver)
		if other == given || va.DeletionTimestamp != nil {
			continue
		}
		disk := handle.Normalize(other)
		if handle.IsPath(other) {
			disk = b.Known(other)
		}
		if handle.IsPath(other) && disk == "" && va.Status.Attached {
			found, _ := vc.FindPath(ctx, other) // one that leads nowhere must not keep other disks on the node
			disk = found.ID
		}
		if disk == id {
			return fmt.Errorf("%w: disk %s stays on the node while VolumeAttachment %s has it there under another name; keep only one volume for this disk", vsphere.ErrRefused, id, va.Name)
		}
	}
	return nil
}
