package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// located is a disk, and the vCenter through which to import it.
type located = admin.Answer[vsphere.DiskReport]

// locate finds the one disk that an ID or a path means. Every vCenter has a say, since two can each have a datastore of one
// name, and only a VM's own vCenter knows that it boots from a disk on a datastore which both mount.
func (im *importer) locate(ctx context.Context, idOrPath string) (_ located, notes []string, _ error) {
	found, denied, failed := admin.Ask(im.vCenters, func(v admin.VCenter) (vsphere.DiskReport, error) {
		if !im.searches(v) {
			return vsphere.DiskReport{}, vsphere.ErrVolumeNotFound
		}
		return v.InspectImport(ctx, idOrPath)
	}).Sort(vsphere.ErrVolumeNotFound)
	if len(found) == 0 {
		searched := func(answers admin.Answers[vsphere.DiskReport]) admin.Answers[vsphere.DiskReport] {
			return slices.DeleteFunc(answers, func(a located) bool { return !im.searches(a.From) })
		}
		return located{}, nil, cmp.Or(refusalAmong(failed), searched(failed).Err(), searched(denied).Err())
	}
	alsoFound, alsoFailed := askByURL(ctx, im.vCenters, denied.Hosts(), found[0].Value)
	found, failed = append(found, alsoFound...), append(failed, alsoFailed...)
	if err := refusalAmong(failed); err != nil {
		return located{}, nil, err
	}
	disk, err := survey.OneDisk(found)
	_, byID := handle.Disk(strings.TrimSpace(idOrPath))
	switch {
	case err != nil && byID:
		return located{}, nil, refuse("%w; remove the copy that is not wanted", err)
	case err != nil:
		return located{}, nil, refuse("%w; choose one with --vcenter", err)
	case len(failed) == 0:
		return disk, nil, nil
	case im.VCenter != "", byID && disk.Value.Cluster == im.ClusterID: // a volume of this cluster is no boot disk
		return disk, []string{failed.Err().Error()}, nil
	}
	return located{}, nil, fmt.Errorf("vCenter %s has the disk, but %w; if no VM there uses this datastore, add --vcenter %[1]s", disk.From.Host, failed.Err())
}

// searches reports whether the disk may be looked for in a vCenter.
func (im *importer) searches(v admin.VCenter) bool {
	return im.VCenter == "" || strings.EqualFold(im.VCenter, v.Host)
}

// askByURL asks the vCenters at these hosts about a disk's file. One that mounts its datastore may do so under another name.
func askByURL(ctx context.Context, all admin.VCenters, hosts []string, d vsphere.DiskReport) (found, failed admin.Answers[vsphere.DiskReport]) {
	answers := admin.Ask(all, func(v admin.VCenter) (vsphere.DiskReport, error) {
		if !slices.Contains(hosts, v.Host) {
			return vsphere.DiskReport{}, vsphere.ErrVolumeNotFound
		}
		return v.InspectImport(ctx, byURL(d))
	})
	found, _, failed = slices.DeleteFunc(answers, func(a located) bool { return !slices.Contains(hosts, a.From.Host) }).Sort(vsphere.ErrVolumeNotFound)
	return found, failed
}

// byURL spells a disk's path so that it means the same in every vCenter.
func byURL(d vsphere.DiskReport) string {
	_, file, _ := strings.Cut(d.Path, "] ")
	return strings.TrimRight(d.DatastoreURL, "/") + "/" + file
}

// refusalAmong returns an error that stands whatever the other vCenters say, or nil.
func refusalAmong(failed admin.Answers[vsphere.DiskReport]) error {
	return cmp.Or(failed.ErrOf(vsphere.ErrRefused), failed.ErrOf(vsphere.ErrInvalid))
}

func isRefusal(err error) bool {
	return errors.As(err, new(refusal)) || errors.Is(err, vsphere.ErrRefused) || errors.Is(err, vsphere.ErrInvalid) || errors.Is(err, vsphere.ErrVolumeNotFound)
}
