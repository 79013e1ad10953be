package fcd

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

const (
	// patience is how long work that may have nothing to do with a datastore waits for it. The call goes on,
	// and a late answer serves the next caller.
	patience = 5 * time.Second
	// recheckAfter is how long we believe what seldom changes: that the account has no role on a datastore,
	// that a listed ID is dead, and that a disk has no owner.
	recheckAfter = 10 * time.Minute
)

// lists has each datastore's latest list of disks. All callers share them, and at most one is being read
// from each datastore, so a datastore that hangs ties up one call.
type lists struct {
	mu      sync.Mutex
	byKey   map[string]*listState // by inventory.Storage.Key
	changed chan struct{}         // closed and replaced when a list arrives
}

type listState struct {
	latest  *list // nil until the first has ended
	reading *list // nil unless one is under way
	scanned *list // the latest that the cache of disks has taken in
}

// list is one attempt to list the disks on a storage. It is not changed once it has ended.
type list struct {
	w            *inventory.Watch
	storage      inventory.Storage
	began, ended time.Time
	through      session.Ref // the object that answered
	ids          map[string]bool
	err          error
}

func (l *list) answered() bool { return l != nil && l.err == nil }

// denied reports that the storage is outside the driver's world. Listing takes the same privilege as making a disk.
func (l *list) denied() bool { return l != nil && session.HasFault(l.err, &types.NoPermission{}) }

// overdueAt returns when to stop waiting for the list that is being read. A datastore that is always slow
// gets more time, and one that hung last time gets none.
func (s *listState) overdueAt() time.Time {
	wait := patience
	if l := s.latest; l.answered() {
		wait = max(wait, 3*l.ended.Sub(l.began))
	} else if l != nil && l.w == s.reading.w && l.ended.Sub(l.began) > patience {
		wait = 0
	}
	return s.reading.began.Add(wait)
}

func (s *listState) hangs() bool { return s.reading != nil && !time.Now().Before(s.overdueAt()) }

// ages say how recent a list must be to serve a caller.
type ages struct{ answer, failure, denial time.Time }

func (a ages) accept(l *list, now inventory.Storage) bool {
	switch {
	case l == nil:
		return false
	case l.denied():
		return l.began.After(a.denial)
	case l.err != nil && now.Accessible():
		return l.began.After(a.failure)
	}
	return l.began.After(a.answer)
}

// recheckBefore returns the time before which what seldom changes must be asked again.
func (s *Store) recheckBefore() time.Time {
	return slices.MaxFunc([]time.Time{s.tasks.StaleSince(), time.Now().Add(-recheckAfter)}, time.Time.Compare)
}

// relist returns once each datastore has a list that began after since, or is overdue. If wanted is not
// empty, it returns sooner: shortly after any list has that ID.
func (f *Disks) relist(ctx context.Context, since time.Time, wanted string) error {
	world, _ := f.w.World()
	f.lists.keepOnly(world)
	recent := ages{answer: since, failure: time.Now(), denial: f.recheckBefore()}
	for {
		until, changed := f.startLists(ctx, world, recent, wanted)
		if !time.Now().Before(until) {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(time.Until(until)):
		case <-ctx.Done():
			return session.Unavailable("listing the disks", ctx.Err())
		}
	}
}

// copyPatience is how long a search that has found its disk waits for another datastore to list the same ID.
const copyPatience = 1500 * time.Millisecond

// startLists starts the lists that are too old. It returns until when they are worth waiting for.
func (f *Disks) startLists(ctx context.Context, world []inventory.Storage, recent ages, wanted string) (until time.Time, changed <-chan struct{}) {
	f.lists.mu.Lock()
	defer f.lists.mu.Unlock()
	var found time.Time
	for _, storage := range world {
		s := f.lists.byKey[storage.Key()]
		if s == nil {
			s = &listState{}
			f.lists.byKey[storage.Key()] = s
		}
		if recent.accept(s.latest, storage) {
			if s.latest.ids[wanted] {
				found = s.latest.ended
			}
			continue
		}
		if s.reading == nil || s.reading.w != f.w {
			f.startList(ctx, s, storage)
		}
		if due := s.overdueAt(); due.After(until) {
			until = due
		}
	}
	if enough := found.Add(copyPatience); !found.IsZero() && enough.Before(until) {
		until = enough
	}
	return until, f.lists.changed
}

// startList needs lists.mu. The list belongs to no caller, but takes the lane of the one that starts it.
func (f *Disks) startList(ctx context.Context, s *listState, storage inventory.Storage) {
	l := &list{w: f.w, storage: storage, began: time.Now()}
	s.reading = l
	f.workers.Go(func(context.Context) {
		ctx, cancel := f.workers.Bind(context.WithoutCancel(ctx))
		defer cancel()
		through, ids, err := askThroughAny(storage, func(datastore session.Ref) ([]string, error) { return f.ListOn(ctx, datastore) })
		set := make(map[string]bool, len(ids))
		for _, id := range ids {
			set[strings.ToLower(id)] = true
		}
		f.lists.mu.Lock()
		defer f.lists.mu.Unlock()
		if s.reading == l { // or else a later watch has started another
			l.through, l.ids, l.err, l.ended = through, set, err, time.Now()
			s.latest, s.reading = l, nil
			close(f.lists.changed)
			f.lists.changed = make(chan struct{})
		}
	})
}

// askThroughAny makes a call through each of a storage's objects, until one answers. The error is
// NoPermission only if each one's is.
func askThroughAny[T any](storage inventory.Storage, ask func(session.Ref) (T, error)) (through session.Ref, answer T, _ error) {
	var denial, failure error
	for _, d := range storage {
		switch err := worker.Recover(func() (err error) { answer, err = ask(d.Ref); return err }); {
		case err == nil:
			return d.Ref, answer, nil
		case session.HasFault(err, &types.NoPermission{}):
			denial = err
		default:
			failure = err
		}
	}
	return through, answer, cmp.Or(failure, denial)
}

// ListOn returns the IDs of a datastore's disks, as vCenter spells them.
func (f *Disks) ListOn(ctx context.Context, datastore session.Ref) ([]string, error) {
	res, err := methods.ListVStorageObject(ctx, f.w.Vim, &types.ListVStorageObject{This: f.w.DiskManager(), Datastore: datastore})
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(res.Returnval))
	for i, id := range res.Returnval {
		ids[i] = id.Id
	}
	return ids, nil
}

// having returns the latest lists that have an ID, but for those of datastores that hang now. A datastore
// that is known to have one of several disks with the ID counts whether it answers or not.
func (ls *lists) having(id string, twins []session.Ref) (found []*list) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, s := range ls.byKey {
		hasTwin := s.latest != nil && !s.latest.denied() && slices.ContainsFunc(twins, s.latest.storage.Has)
		if hasTwin || (s.latest.answered() && s.latest.ids[id] && !s.hangs()) {
			found = append(found, s.latest)
		}
	}
	return found
}

// stateOf returns a copy of what is known of a storage's lists.
func (ls *lists) stateOf(storage inventory.Storage) listState {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return *cmp.Or(ls.byKey[storage.Key()], &listState{})
}

// keepOnly forgets the storage that has left the world.
func (ls *lists) keepOnly(world []inventory.Storage) {
	kept := map[string]bool{}
	for _, storage := range world {
		kept[storage.Key()] = true
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	maps.DeleteFunc(ls.byKey, func(key string, _ *listState) bool { return !kept[key] })
}

// unscanned returns the lists that the cache of disks has not taken in.
func (ls *lists) unscanned() (fresh []*list) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, s := range ls.byKey {
		if s.latest != s.scanned {
			fresh = append(fresh, s.latest)
		}
	}
	return fresh
}

func (ls *lists) markScanned(taken []*list) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range taken {
		if s := ls.byKey[l.storage.Key()]; s != nil {
			s.scanned = l
		}
	}
}

// Standing is what the last list says of a storage as a place for new disks.
type Standing struct {
	Through session.Ref // the object on which the account has its role, if that is known
	Denied  bool        // the account has no role on it
	Silent  bool        // it failed to answer, or hangs
}

// StandingOf returns a storage's standing, without a call.
func (f *Disks) StandingOf(storage inventory.Storage) Standing {
	s := f.lists.stateOf(storage)
	switch {
	case s.latest.denied():
		return Standing{Denied: true}
	case !s.latest.answered() || s.hangs():
		return Standing{Silent: true}
	}
	return Standing{Through: s.latest.through}
}

// ForgetDenials makes the next scan ask datastores again that have refused the account.
func (f *Disks) ForgetDenials(denied []inventory.Storage) {
	f.lists.mu.Lock()
	defer f.lists.mu.Unlock()
	for _, storage := range denied {
		if s := f.lists.byKey[storage.Key()]; s != nil && s.latest.denied() {
			old := *s.latest
			old.began, old.ended = time.Time{}, time.Time{} // both, or it would pass for a list that hung, and not be waited for
			s.latest = &old
		}
	}
}
