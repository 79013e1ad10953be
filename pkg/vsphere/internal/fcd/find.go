package fcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

// Retrieve reads a disk from one datastore. It returns nil if that datastore answers NotFound.
func (f *Disks) Retrieve(ctx context.Context, id string, datastore session.Ref) (*Disk, error) {
	res, err := methods.RetrieveVStorageObject(ctx, f.w.Vim, &types.RetrieveVStorageObject{
		This: f.w.DiskManager(), Id: types.ID{Id: id}, Datastore: datastore,
	})
	if session.HasFault(err, &types.NotFound{}) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return readDisk(res.Returnval), nil
}

// SearchError means that a disk was neither found nor proven gone.
type SearchError struct {
	// Silent has the datastores that did not answer. It is empty if something else shows that the disk may exist.
	Silent []session.Ref
	// Found has the disk, if one datastore showed it while a silent one may have another with its ID.
	Found []*Disk
	cause error
}

func (e *SearchError) Error() string { return e.cause.Error() }

func (e *SearchError) Unwrap() error { return e.cause }

// DuplicateError means that several datastores have a disk with one ID. A copy of a disk's files keeps its
// ID, and nothing tells which of the two has the data that the user means.
type DuplicateError struct {
	Copies []*Disk
}

func (e *DuplicateError) Error() string {
	var paths []string
	for _, d := range e.Copies {
		paths = append(paths, d.Path)
	}
	return fmt.Sprintf("volume %s exists %d times, as %s; remove the copy that is not wanted, or leave its datastore out with datastores in the configuration file", e.Copies[0].ID, len(paths), model.Summarize(paths))
}

// Is gives the error its kind.
func (e *DuplicateError) Is(kind error) bool { return kind == model.ErrRefused }

// Find locates a volume. ErrVolumeNotFound is proof that it is gone.
//
// It asks the datastore where the disk was last seen, then those whose lists have it, and only then all.
func (f *Disks) Find(ctx context.Context, volumeID string) (*Disk, error) {
	id, ok := handle.Disk(volumeID)
	if !ok {
		return nil, model.Errorf(model.ErrVolumeNotFound, "volume ID %q is not the UUID of a First Class Disk", volumeID)
	}
	d, err := f.locate(ctx, id)
	if err != nil {
		return nil, err
	}
	f.Cache.noteFound(d)
	return d, nil
}

func (f *Disks) locate(ctx context.Context, id string) (*Disk, error) {
	asked, home := time.Now(), f.Cache.HintOf(id).Datastore
	var atHome error
	if home.Value != "" {
		var d *Disk
		if d, atHome = f.Retrieve(ctx, id, home); d != nil {
			return f.confirmOnlyCopy(ctx, d, asked)
		}
	}
	for _, since := range []time.Time{{}, asked} {
		if err := f.relist(ctx, since, id); err != nil {
			return nil, err
		}
		if d, err := f.onlyCopy(ctx, id, nil); d != nil || err != nil {
			return d, err
		}
	}
	// While its home fails, no search could prove the disk gone. The home may merely have left the inventory, though,
	// or be open to the account in another datacenter.
	if atHome != nil && !session.IsHidden(atHome) && !f.Cache.WasDeleted(id) {
		_, _, err := judge(id, []reply{{storage: f.storageOf(home), err: atHome}}, []session.Ref{home})
		return nil, err
	}
	return f.searchAll(ctx, id, home)
}

// confirmOnlyCopy is onlyCopy for a disk that was read at its home. If a datastore that lists it too does not
// answer, that list may date from before the disk left it, and so is read again.
func (f *Disks) confirmOnlyCopy(ctx context.Context, d *Disk, asked time.Time) (*Disk, error) {
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	only, err := f.onlyCopy(brief, d.ID, d)
	if _, doubted := errors.AsType[*SearchError](err); !doubted || f.relist(ctx, asked, "") != nil {
		return only, err
	}
	return f.onlyCopy(ctx, d.ID, d)
}

// onlyCopy reads a disk from each datastore that lists it, and returns it if just one has it. known, if not
// nil, has been read already, and so costs no call unless another datastore lists its ID.
func (f *Disks) onlyCopy(ctx context.Context, id string, known *Disk) (*Disk, error) {
	listers := f.lists.having(id, f.twins.of(id))
	var copies []*Disk
	if known != nil {
		copies = append(copies, known)
		listers = slices.DeleteFunc(listers, func(l *list) bool { return l.storage.Has(known.Datastore) })
	}
	var silence silence
	read, err := worker.Collect(ctx, session.MaxBackgroundCalls, listers, func(ctx context.Context, l *list) (reply, error) {
		d, err := f.Retrieve(ctx, id, cmp.Or(l.through, l.storage[0].Ref))
		return reply{l.storage, d, err}, nil
	})
	for _, r := range read {
		if r.disk != nil {
			copies = append(copies, r.disk)
		} else if r.err != nil {
			silence.add(r)
		}
	}
	if err == nil && len(silence.refs) == 0 {
		f.twins.noteCopies(id, copies)
	}
	switch {
	case len(copies) > 1:
		return nil, &DuplicateError{Copies: copies}
	case err != nil || len(copies) == 0:
		return nil, err
	case len(silence.refs) > 0:
		doubt := silence.errorf("volume %s is %s, but is also listed by a datastore that does not answer", id, copies[0].Path)
		doubt.Found = copies
		return nil, doubt
	}
	return copies[0], nil
}

// Through returns a disk as a host's datacenter knows it. A datastore that several datacenters mount has a
// reference and a name in each, and a VM takes only those of its own.
func (f *Disks) Through(ctx context.Context, d *Disk, host session.Ref) (*Disk, error) {
	object := f.w.StorageOf(d.Datastore).On(host)
	if object == nil || object.Ref == d.Datastore {
		return d, nil
	}
	there, err := f.Retrieve(ctx, d.ID, object.Ref)
	switch {
	case err != nil:
		return nil, session.Unavailable(fmt.Sprintf("reading volume %s through datastore %s of host %s", d.ID, object.Name, f.w.NameOf(host)), err)
	case there == nil:
		return nil, model.Errorf(model.ErrUnavailable, "the datacenter of host %s does not show volume %s on datastore %s yet", f.w.NameOf(host), d.ID, object.Name)
	}
	return there, nil
}

// FindSettled reads a disk once no other process has a task on it.
func (f *Disks) FindSettled(ctx context.Context, volumeID string) (*Disk, error) {
	if err := f.tasks.AwaitOthers(ctx, f.w, serial.VolumeKey(volumeID)); err != nil {
		return nil, err
	}
	return f.Find(ctx, volumeID)
}
