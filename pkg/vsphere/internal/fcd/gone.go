package fcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

// reply is one storage's answer to "do you have this disk?". Without a disk or an error, it is NotFound.
type reply struct {
	storage inventory.Storage
	disk    *Disk
	err     error
}

// silence gathers the datastores that gave no answer.
type silence struct {
	refs   []session.Ref
	causes []string
}

func (s *silence) add(r reply) {
	for _, d := range r.storage {
		s.refs = append(s.refs, d.Ref)
	}
	s.causes = append(s.causes, fmt.Sprintf("%s (%s)", r.storage.Name(), session.Describe(r.err)))
}

func (s *silence) errorf(format string, args ...any) *SearchError {
	return &SearchError{Silent: s.refs, cause: model.Errorf(model.ErrUnavailable, "%s: %s", fmt.Sprintf(format, args...), model.Summarize(s.causes))}
}

// unproven reports a sign that a disk may exist, although no datastore shows it.
func unproven(id, sign string, args ...any) error {
	return &SearchError{cause: model.Errorf(model.ErrUnavailable, "no datastore shows volume %s, but %s", id, fmt.Sprintf(sign, args...))}
}

var errHangs = errors.New("it does not answer in time")

// searchAll asks every datastore for a disk that no list has. It returns the disk, or ErrVolumeNotFound if
// each datastore of the driver's world denies having it and no other sign of it remains.
func (f *Disks) searchAll(ctx context.Context, id string, lastSeen session.Ref) (*Disk, error) {
	if f.Cache.WasDeleted(id) {
		return nil, model.Errorf(model.ErrVolumeNotFound, "volume %s has been deleted", id)
	}
	homes := slices.DeleteFunc([]session.Ref{lastSeen, {Type: "Datastore", Value: f.homeOf(id)}}, func(r session.Ref) bool { return r.Value == "" })
	places, unmatched := f.w.World()
	// The account may have lost sight of a home, or the configuration may leave it out, while the disk is still there.
	for _, home := range homes {
		if !slices.ContainsFunc(places, func(s inventory.Storage) bool { return s.Has(home) }) {
			places = append(places, f.storageOf(home))
		}
	}
	// A disk that Storage vMotion moves during a search can be missed on both datastores, so it takes two.
	for range 2 {
		var d *Disk
		var err error
		if d, places, err = judge(id, f.askAll(ctx, id, places), homes); d != nil || err != nil {
			return d, err
		}
	}
	switch {
	case len(places) == 0:
		return nil, model.Errorf(model.ErrUnavailable, "cannot look for volume %s: %s has its role on no datastore; give it that role on them", id, f.w.Settings.User)
	case len(unmatched) > 0:
		return nil, unproven(id, "datastores in the configuration file names %q, which %s does not see; correct that", unmatched, f.w.Settings.User)
	}
	if err := f.checkNoSign(ctx, id, places); err != nil {
		return nil, err
	}
	f.Cache.drop(id)
	return nil, model.Errorf(model.ErrVolumeNotFound, "volume %s is on none of the %d datastores", id, len(places))
}

// storageOf returns the storage behind a datastore, which may be one that the watch does not show.
func (f *Disks) storageOf(datastore session.Ref) inventory.Storage {
	if storage := f.w.StorageOf(datastore); storage != nil {
		return storage
	}
	return inventory.Storage{{Ref: datastore, Name: datastore.Value}}
}

// askAll asks all places at once. It does not ask one that is known to hang.
func (f *Disks) askAll(ctx context.Context, id string, places []inventory.Storage) []reply {
	// askThroughAny turns a panic into a reply, so there is no other error.
	replies, _ := worker.Collect(ctx, -1, places, func(ctx context.Context, storage inventory.Storage) (reply, error) {
		if state := f.lists.stateOf(storage); state.hangs() {
			return reply{storage: storage, err: errHangs}, nil
		}
		ctx, cancel := context.WithTimeout(ctx, 3*patience)
		defer cancel()
		_, d, err := askThroughAny(storage, func(datastore session.Ref) (*Disk, error) { return f.Retrieve(ctx, id, datastore) })
		return reply{storage, d, err}, nil
	})
	return replies
}

// judge returns the disk if a reply has it, and otherwise the places that answered NotFound. A datastore
// on which the account has no role is outside the driver's world, unless it is one of the disk's homes.
func judge(id string, replies []reply, homes []session.Ref) (_ *Disk, cleared []inventory.Storage, _ error) {
	var copies []*Disk
	var atHome, elsewhere silence
	for _, r := range replies {
		switch {
		case r.disk != nil:
			copies = append(copies, r.disk)
		case r.err == nil:
			cleared = append(cleared, r.storage)
		case session.HasFault(r.err, &types.ManagedObjectNotFound{}): // it has left the inventory
		case slices.ContainsFunc(homes, r.storage.Has):
			atHome.add(r)
		case !session.HasFault(r.err, &types.NoPermission{}):
			elsewhere.add(r)
		}
	}
	switch {
	case len(copies) > 1:
		return nil, nil, &DuplicateError{Copies: copies}
	case len(copies) == 1:
		return copies[0], nil, nil
	case len(atHome.refs) > 0:
		atHome.refs = append(atHome.refs, elsewhere.refs...)
		return nil, nil, atHome.errorf("volume %s was last seen on a datastore that does not answer", id)
	case len(elsewhere.refs) > 0:
		return nil, nil, fmt.Errorf("%w; leave out a datastore that holds no volumes with datastores in the configuration file",
			elsewhere.errorf("volume %s may be on a datastore that does not answer", id))
	}
	return nil, cleared, nil
}

// checkNoSign fails if a node's VM lists the disk, or the catalog has it outside the places that have
// just denied it. The catalog goes on showing a deleted disk for a while, so its word on those counts for nothing.
func (f *Disks) checkNoSign(ctx context.Context, id string, cleared []inventory.Storage) error {
	if _, err := f.w.Nodes.All(ctx); err != nil {
		return err
	}
	for _, vm := range f.w.VMsListing(id, "") {
		if m := f.w.Cached(vm); m != nil {
			return unproven(id, "VM %s lists it; give %s its role on that disk's datastore, or have vCenter look for the disk again with `govc disk.ls -R -ds DATASTORE`", m.Name, f.w.Settings.User)
		}
	}
	entries, err := f.ReadCatalog(ctx, []string{id})
	if err != nil {
		return unproven(id, "vCenter's catalog, which may know of it elsewhere, does not answer: %s", session.Describe(err))
	}
	for _, entry := range entries {
		denied := slices.ContainsFunc(cleared, func(s inventory.Storage) bool { return s.IsCalled(entry.DatastoreUrl) })
		if strings.EqualFold(entry.Id.Id, id) && !denied {
			return unproven(id, "vCenter's catalog has it as %q on %s; give %s its role there, and see that datacenters and datastores in the configuration file include it", entry.DiskPath, entry.DatastoreUrl, f.w.Settings.User)
		}
	}
	return f.w.CheckAlive()
}
