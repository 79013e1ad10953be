package failover

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover/internal/decision"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover/internal/lists"
)

// This file says which disk Kubernetes means by a handle. Failover names a disk by its ID, also where Kubernetes
// has a path. A path that is not resolved yet stands for itself, and for a disk that cannot be fenced.

// diskOf returns "" for a handle that is no disk of ours, such as one of the official driver's file shares.
// A controller that has just started may not have resolved a path yet, and then goes by the node's fence.
func (c *caches) diskOf(node, volumeHandle string) string {
	if !handle.IsPath(volumeHandle) {
		id, _ := handle.Disk(volumeHandle)
		return id
	}
	if id := c.paths.Known(volumeHandle); id != "" {
		return id
	}
	return cmp.Or(c.fencedDisk(node, volumeHandle), volumeHandle)
}

func (c *caches) fencedDisk(nodeName, path string) (id string) {
	if node := c.node(nodeName); node != nil {
		if r, _ := decision.ReadFence(node); r != nil {
			id, _ = handle.Disk(r.Paths[path])
		}
	}
	return id
}

// pathsOfFenced returns what a fence's Paths should be.
func (c *caches) pathsOfFenced(r decision.Fence) map[string]string {
	ids := map[string]string{}
	maps.Copy(ids, r.Paths)
	maps.Copy(ids, c.paths.All())
	maps.DeleteFunc(ids, func(_, id string) bool { return !r.HasVolume(id) })
	return ids
}

// isFenced also finds a disk that was fenced by its path, before that was resolved.
func (c *caches) isFenced(r *decision.Fence, volumeID string) bool {
	return r.HasVolume(volumeID) || (r != nil && slices.ContainsFunc(r.Volumes, func(v string) bool { return c.paths.Known(v) == volumeID }))
}

// podVolumeID returns the disk behind one of a pod's volumes, or "".
func (c *caches) podVolumeID(p *corev1.Pod, v corev1.Volume) string {
	volumeHandle := cluster.InTreeHandle(v.VsphereVolume, c.driver)
	if pv, err := c.volumes.Get(c.claimedVolume(p.Namespace, cluster.ClaimName(p, v))); err == nil {
		volumeHandle = cluster.HandleOf(&pv.Spec, c.driver)
	}
	return c.diskOf(p.Spec.NodeName, volumeHandle)
}

// inUseID returns the disk behind an entry of a node's status.volumesInUse, or decision.AwaitingKubelet, or "".
func (c *Controller) inUseID(node string, name corev1.UniqueVolumeName) string {
	switch volumeHandle, ours := strings.CutPrefix(string(name), string(c.inUseName(""))); {
	case !ours:
		return ""
	case volumeHandle == decision.AwaitingKubelet:
		return volumeHandle
	default:
		return c.caches.diskOf(node, volumeHandle)
	}
}

// unresolved lists the node's disks that vCenter cannot be asked about.
func unresolved(f decision.Facts) []string {
	return slices.DeleteFunc(f.Volumes(), func(v string) bool {
		_, attached := f.Attachments[v]
		return !handle.IsPath(v) || (!attached && !f.InUse.Has(v))
	})
}

// doubtUnresolved keeps such a disk from counting as fenced, unless its VM is off. It is no sign that the VM
// is the node's, and so is listed only once it is being fenced. Nor can it show that a missing VM is merely
// hidden, so the proof that the VM is gone takes one of the node's other disks.
func doubtUnresolved(r decision.Reading, f decision.Facts) decision.Reading {
	for _, path := range unresolved(f) {
		switch {
		case r.State == decision.VMGone && lists.All(f.Volumes(), handle.IsPath):
			r.State, r.Detail = decision.VMMissing, errUnresolved(path).Error()
		case (r.State == decision.VMRunning || r.State == decision.VMSuspended) && (f.Deleted || f.Fence.HasVolume(path)):
			r.Listed.Insert(path)
		}
	}
	return r
}

// failUnresolved corrects the answer to a removal, which takes a name that is no ID for a disk that is gone.
func failUnresolved(volumes []string, failed map[string]error) map[string]error {
	for _, v := range volumes {
		if handle.IsPath(v) {
			if failed == nil {
				failed = map[string]error{}
			}
			failed[v] = errUnresolved(v)
		}
	}
	return failed
}

func errUnresolved(path string) error {
	return fmt.Errorf("the disk of the in-tree volume %s is not known; the controller's log says why", path)
}
