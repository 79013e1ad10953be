package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// sharerPatience is how long an attach, and so its VM's queue, waits for the other vCenters that mount the disk's datastore.
const sharerPatience = 5 * time.Second

func (f *Fleet) claimantsOf(volumeID string) []*member {
	return where(f.all(), func(m *member) bool { return m.Claims(volumeID) })
}

// mayHave is false if a volume is known to be only in other vCenters. That is not known of one that has never listed its disks.
func (f *Fleet) mayHave(m *member, volumeID string) bool {
	claimants := f.claimantsOf(volumeID)
	return len(claimants) == 0 || slices.Contains(claimants, m) || !m.surveyed.Load()
}

// survey has vCenters list their disks if they never have. Their claims then follow from the lists that other work reads.
func survey(ctx context.Context, members []*member) {
	question[struct{}]{optional: true, call: func(ctx context.Context, m *member) (struct{}, error) {
		err := m.Survey(ctx)
		if err == nil {
			m.surveyed.Store(true)
		}
		return struct{}{}, err
	}}.ask(ctx, where(members, func(m *member) bool { return !m.surveyed.Load() }))
}

// search returns the vCenters that show a volume now, which are several only if they mount one datastore.
// ErrVolumeNotFound is proof that it is gone. The claimants must answer, and so must any that are given.
func (f *Fleet) search(ctx context.Context, volumeID string, needed ...*member) ([]*member, error) {
	// A volume that moves while they are asked can be missed at both ends, so it takes two rounds.
	for range 2 {
		needed := append(f.claimantsOf(volumeID), needed...)
		found, _, silent := sortOut(question[string]{needed: needed, call: func(ctx context.Context, m *member) (string, error) {
			return m.Locate(ctx, volumeID)
		}}.ask(ctx, f.all()), vsphere.ErrVolumeNotFound)
		if len(found) == 0 && slices.ContainsFunc(f.all(), func(m *member) bool { return m.HasDeleted(volumeID) }) {
			return nil, errorf(vsphere.ErrVolumeNotFound, "volume %s has been deleted", volumeID)
		}
		for _, a := range silent {
			if errors.Is(a.err, vsphere.ErrRefused) { // that vCenter alone has the ID twice
				return nil, a.err
			}
			if len(found) == 0 || slices.Contains(needed, a.from) {
				return nil, errorf(vsphere.ErrUnavailable, "volume %s may be in a vCenter that cannot say: %v", volumeID, a.err)
			}
		}
		if len(found) > 0 {
			return senders(found), checkOneDisk(volumeID, found)
		}
	}
	if err := f.checkHome(volumeID); err != nil {
		return nil, err
	}
	return nil, errorf(vsphere.ErrVolumeNotFound, "volume %s is in none of the vCenters %s", volumeID, hosts(f.all()))
}

// checkOneDisk refuses an ID that is on different datastores, given by URL. Nothing tells which has the data that the user means.
func checkOneDisk(volumeID string, found []answer[string]) error {
	for _, a := range found[1:] {
		if first := found[0]; a.value != first.value || a.value == "" {
			return errorf(vsphere.ErrRefused, "volume %s exists twice, on %q in vCenter %s and on %q in vCenter %s; remove the copy that is not wanted, or leave its datastore out with datastores in the configuration file",
				volumeID, first.value, first.from.host(), a.value, a.from.host())
		}
	}
	return nil
}

// findVolume returns the vCenters through which a volume may be worked on. Of several that show it, that is the one whose
// node has it, since the disk is locked to the others. Unless verify is set, a sole claimant is believed.
func (f *Fleet) findVolume(ctx context.Context, volumeID string, verify bool) ([]*member, error) {
	survey(ctx, f.all())
	if claimants := f.claimantsOf(volumeID); len(claimants) == 1 && !verify {
		return claimants, nil
	}
	showing, err := f.search(ctx, volumeID)
	if err != nil || len(showing) == 1 {
		return showing, err
	}
	found, _, silent := sortOut(askAll(ctx, showing, func(ctx context.Context, m *member) (vsphere.Volume, error) {
		return m.GetVolume(ctx, volumeID)
	}), vsphere.ErrVolumeNotFound)
	if len(silent) > 0 {
		return nil, silent[0].err
	}
	if at := slices.IndexFunc(found, func(a answer[vsphere.Volume]) bool { return len(a.value.Nodes) > 0 }); at >= 0 {
		return []*member{found[at].from}, nil
	}
	return showing, nil
}

// onVolume does work in the vCenter of a volume. If work gives ErrVolumeNotFound, the volume is looked for in the others.
func onVolume[T any](ctx context.Context, f *Fleet, volumeID string, work func(*member) (T, error)) (T, error) {
	var none T
	for round := range maxRounds {
		through, err := f.findVolume(ctx, volumeID, round > 0)
		if err != nil {
			return none, err
		}
		if result, err := work(through[0]); !errors.Is(err, vsphere.ErrVolumeNotFound) {
			return result, through[0].blame(err)
		}
	}
	return none, keepsMoving("volume " + volumeID)
}

// checkFree returns nil if no VM of these vCenters holds a disk. It asks only those that mount its datastore.
func checkFree(ctx context.Context, members []*member, volumeID, datastoreURL, path string) error {
	ctx, cancel := context.WithTimeout(ctx, sharerPatience)
	defer cancel()
	return doAll(ctx, where(members, func(m *member) bool { return m.Mounts(datastoreURL) }), func(ctx context.Context, m *member) error {
		err := m.CheckFree(ctx, volumeID, datastoreURL, path)
		if err == nil || errors.Is(err, vsphere.ErrRefused) {
			return err
		}
		return errorf(vsphere.ErrUnavailable, "it also mounts the datastore of volume %s, and cannot say that its VMs leave the disk free: %v", volumeID, err)
	})
}
