package survey

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/internal/intree"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// Path is a PersistentVolume that names its disk by a path, and the reason why that leads to no disk, or nil.
type Path struct {
	PV  string
	Err error
}

// FollowPaths looks up the paths that Kubernetes gives the driver, and changes nothing.
func FollowPaths(ctx context.Context, in *admin.Installation, all admin.VCenters, o Objects) []Path {
	pvs := slices.DeleteFunc(slices.Clone(o.PVs), func(pv corev1.PersistentVolume) bool { return !handle.IsPath(cluster.HandleOf(&pv.Spec, o.Driver)) })
	if len(pvs) == 0 {
		return nil
	}
	noted := intree.NotesOf(in.Kube, o.Driver)
	return readAll(ctx, in, "path", pvs, func(ctx context.Context, pv corev1.PersistentVolume) Path {
		found, denied, failed := admin.Ask(all, func(v admin.VCenter) (vsphere.PathTarget, error) { return v.FindPath(ctx, PathOf(pv)) }).Sort(vsphere.ErrVolumeNotFound)
		if len(found) > 0 {
			return Path{PV: pv.Name}
		}
		err := cmp.Or(failed.Err(), denied.Err())
		if errors.Is(err, vsphere.ErrVolumeNotFound) && noted != nil {
			if id, unread := noted(ctx, PathOf(pv)); id != "" || unread != nil {
				err = unread
			}
		}
		return Path{pv.Name, err}
	})
}
