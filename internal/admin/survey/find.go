package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/text"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// search asks every vCenter for one thing. If several all deny it, they are asked again, since a VM or a disk that moves
// between them meanwhile can be missed at both ends.
func search[T any](all admin.VCenters, denial error, call func(admin.VCenter) (T, error)) (found, denied, failed admin.Answers[T]) {
	found, denied, failed = admin.Ask(all, call).Sort(denial)
	if len(all) > 1 && len(denied) == len(all) {
		return admin.Ask(all, call).Sort(denial)
	}
	return found, denied, failed
}

// FindVM returns the VM with a BIOS UUID, and the host of its vCenter. ErrVMNotFound means that every vCenter denies having it.
func FindVM(ctx context.Context, all admin.VCenters, uuid string) (_ vsphere.VMSetup, host string, _ error) {
	found, denied, failed := search(all, vsphere.ErrVMNotFound, func(v admin.VCenter) (vsphere.VMSetup, error) { return v.InspectVM(ctx, uuid) })
	switch ambiguous := failed.ErrOf(vsphere.ErrAmbiguous); {
	case ambiguous != nil:
		return vsphere.VMSetup{}, "", ambiguous
	case len(found) > 1:
		return vsphere.VMSetup{}, "", fmt.Errorf("%w: the vCenters %s each have a VM with the BIOS UUID %s", vsphere.ErrAmbiguous, text.Some(found.Hosts()), uuid)
	case len(found) == 0:
		return vsphere.VMSetup{}, "", cmp.Or(failed.Err(), denied.Err())
	}
	return found[0].Value, found[0].From.Host, nil
}

// findDisk reads a disk in every vCenter. ErrVolumeNotFound means that each has proven that it does not have it.
// madeIn is the vCenter that the disk's PersistentVolume names, or "".
func findDisk(ctx context.Context, all admin.VCenters, id, madeIn string) Disk {
	found, denied, failed := search(all, vsphere.ErrVolumeNotFound, func(v admin.VCenter) (vsphere.DiskReport, error) { return v.InspectDisk(ctx, id) })
	_, configured := all.Named(madeIn)
	switch twice := failed.ErrOf(vsphere.ErrRefused); {
	case twice != nil:
		return Disk{Err: twice}
	case len(found) > 0:
		d, err := OneDisk(found)
		return Disk{DiskReport: d.Value, Err: err, VCenters: found.Hosts(), Unheard: failed.Hosts()}
	case len(failed) > 0:
		return Disk{Err: failed.Err()}
	case madeIn != "" && !configured:
		return Disk{Err: fmt.Errorf("volume %s was made in vCenter %s, which the configuration file does not have", id, madeIn)}
	}
	return Disk{Err: denied.Err()}
}

// ErrTwoDisks marks an ID or a path that leads to different disks in two vCenters.
var ErrTwoDisks = errors.New("it exists twice")

// OneDisk merges what the vCenters that mount one datastore say of a disk on it. Each knows only its own VMs.
// The result is from the one that knows most, and of those from the one whose VM has the disk, which is locked to the others.
func OneDisk(found admin.Answers[vsphere.DiskReport]) (admin.Answer[vsphere.DiskReport], error) {
	best := found[0]
	var holders []vsphere.Holder
	for i, a := range found {
		if url := urlOf(a.Value); i > 0 && (url == "" || url != urlOf(best.Value)) {
			return admin.Answer[vsphere.DiskReport]{}, fmt.Errorf("%w, on %s in vCenter %s and on %s in vCenter %s", ErrTwoDisks, best.Value.DatastoreURL, best.From.Host, a.Value.DatastoreURL, a.From.Host)
		}
		if knowledge(a.Value) > knowledge(best.Value) {
			best = a
		}
		holders = append(holders, a.Value.Holders...)
	}
	best.Value.Holders = holders
	return best, nil
}

func urlOf(d vsphere.DiskReport) string { return strings.TrimRight(d.DatastoreURL, "/") }

// knowledge ranks a report by whether it has the disk's owner, then its ID, then a holder.
func knowledge(d vsphere.DiskReport) (rank int) {
	for _, knows := range []bool{d.Cluster != "", d.ID != "", len(d.Holders) > 0} {
		if rank *= 2; knows {
			rank++
		}
	}
	return rank
}
