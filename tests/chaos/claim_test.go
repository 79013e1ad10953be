package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const mib = 1 << 20

// claim is one user, who takes volume after volume through a random life.
type claim struct {
	*world
	dice   dice
	name   string
	serial int
	victim bool
}

type volume struct {
	id, name, fsType, mode string
	bytes                  int64
	attributes             map[string]string
	// shared asks for a copy on the sharedDatastore.
	shared bool
	// data is what a pod may find: the last write that was acknowledged, or a later one that was not.
	data      []string
	snapshots []snapshot
	pod       *pod
	// orphans are pods that were lost with their nodes, and whose directories kubelet has yet to clean up.
	orphans []*pod
}

type snapshot struct {
	id   string
	data []string
}

func (v *volume) String() string { return v.name + " (" + v.id + ")" }

func (v *volume) capability() *csi.VolumeCapability {
	return new(fakekubelet.Kubelet).Volume("", v.fsType).Capability
}

func (c *claim) next(kind string) string {
	c.serial++
	return fmt.Sprintf("%s-%s-%d", c.name, kind, c.serial)
}

func (c *claim) run() {
	steps := []func(*volume){
		c.startPod, c.startPod, c.startPod, c.startPod, c.stopPod, c.publishElsewhere, c.stageAsFileSystem,
		c.growInUse, c.snapshotInUse, c.cloneInUse, c.restore, c.deleteSnapshot, c.changeWhileMoving,
		c.modify, c.describe, c.deleteWhatMustStay,
	}
	for !c.calm.Load() && !c.failed() {
		v := c.newVolume()
		if v == nil {
			continue
		}
		// A disk whose mkfs was cut short is finished only at its own size and under its own ID. See docs/limitations.md.
		c.runPod(v)
		for n := 3 + c.dice.IntN(8); n > 0 && !c.calm.Load() && !c.failed(); n-- {
			pick(c.dice, steps...)(v)
		}
		c.retire(v)
	}
}

// runOnce takes one volume through a life that has each kind of call in it.
func (c *claim) runOnce() {
	if v := c.create(&volume{name: c.next("volume"), bytes: 16 * mib, data: []string{""}, fsType: fakekubelet.Block, mode: "persistent"}); v != nil {
		for _, step := range []func(*volume){c.runPod, c.growInUse, c.cloneInUse, c.modify, c.describe, c.retire} {
			step(v)
		}
	}
}

func (c *claim) newVolume() *volume {
	v := &volume{
		name: c.next("volume"), bytes: 16 * mib, data: []string{""},
		fsType: pick(c.dice, "ext4", "ext4", fakekubelet.Block), mode: pick(c.dice, "persistent", "persistent", "independent_persistent"),
	}
	if c.dice.oneIn(12) {
		v.fsType, v.bytes = "xfs", 300*mib
	}
	switch s := pick(c.dice, c.claimsSites()...); {
	case c.spansSites() && c.dice.oneIn(4):
		c.tally.add("Operations", "a static volume on the datastore that both vCenters mount")
		return c.addStatic(v, s, sharedDatastore)
	case c.dice.oneIn(5):
		return c.addStatic(v, s, pick(c.dice, s.datastores...))
	}
	return c.create(v)
}

// addStatic makes a static volume, which would be destroyed with its VM.
func (c *claim) addStatic(v *volume, s *site, datastore string) *volume {
	d, err := s.sim.AddDisk(simulator.DiskSpec{Name: v.name, SizeMB: v.bytes / mib, Datastore: datastore})
	if c.must(err); err != nil {
		return nil
	}
	v.id = d.ID
	c.enter(v.id, v.name)
	return v
}

// create makes an empty volume.
func (c *claim) create(v *volume) *volume {
	if c.victim {
		return c.createIn(c.hang.site, v, nil)
	}
	return c.createIn(pick(c.dice, c.claimsSites()...), v, nil)
}

// createIn returns nil if the user gave up after a final error, which must leave nothing behind.
func (c *claim) createIn(s *site, v *volume, source *csi.VolumeContentSource) *volume {
	req := &csi.CreateVolumeRequest{
		Name: v.name, CapacityRange: &csi.CapacityRange{RequiredBytes: v.bytes}, VolumeCapabilities: []*csi.VolumeCapability{v.capability()},
		Parameters: map[string]string{"diskmode": v.mode}, VolumeContentSource: source,
	}
	maps.Copy(req.GetParameters(), pick(c.dice, nil, nil,
		map[string]string{"datastore": pick(c.dice, s.datastores...)}, map[string]string{"storagepolicyname": policies[0]}, map[string]string{"diskformat": "zeroedthick"}))
	// A create depends on the datastore to which it is sent, so where one is to hang, the class decides who suffers.
	// With two vCenters it also decides between them, unless the source does.
	switch {
	case c.hang.takesDatastore() && c.victim:
		req.Parameters["datastore"] = sickDatastore
	case v.shared:
		req.Parameters["datastore"] = sharedDatastore
	case req.GetParameters()["datastore"] == "" && (c.hang.takesDatastore() || len(c.sites) > 1 && source == nil):
		req.Parameters["datastore"] = s.datastoreCluster
	}
	made := c.ask(&c.control.provisioner, "CreateVolume"+sourceLabel(source), v.name, isFinal, func(ctx context.Context, api csi.ControllerClient) error {
		res, err := api.CreateVolume(ctx, req)
		if err != nil {
			return err
		}
		if got := res.GetVolume(); v.id != "" && v.id != got.GetVolumeId() || got.GetCapacityBytes() != v.bytes {
			c.fail("any call can be repeated: %s of %d bytes is now %v", v, v.bytes, got)
		}
		v.id, v.attributes = res.GetVolume().GetVolumeId(), res.GetVolume().GetVolumeContext()
		return nil
	})
	if !made {
		return nil
	}
	c.enter(v.id, v.name)
	return v
}

func sourceLabel(source *csi.VolumeContentSource) string {
	switch {
	case source.GetSnapshot() != nil:
		return " from a snapshot"
	case source.GetVolume() != nil:
		return " from a volume"
	}
	return ""
}

// retire reads a volume's data once more, and deletes it.
func (c *claim) retire(v *volume) {
	if v == nil {
		return
	}
	c.runPod(v)
	c.stopPod(v)
	c.cleanUpOrphans(v)
	c.discard(v)
}

// discard deletes a volume that is not attached.
func (c *claim) discard(v *volume) {
	if v == nil {
		return
	}
	for len(v.snapshots) > 0 {
		c.deleteSnapshot(v)
	}
	c.note(v.id, func(e *entry) { e.deleting = true })
	// Only a process that has seen its own task delete the disk knows that it is gone. Any other must ask every datastore.
	needsProof := func() bool {
		_, exists := c.disk(v.id)
		return !exists && c.hang.silencesDatastore()
	}
	c.askUnless(needsProof, &c.control.provisioner, "DeleteVolume", v.String(), func(ctx context.Context, api csi.ControllerClient) error {
		err := deletion(v.id)(ctx, api)
		if err == nil {
			c.note(v.id, func(e *entry) { e.deleted = true })
		}
		return err
	})
}

func deletion(id string) func(context.Context, csi.ControllerClient) error {
	return func(ctx context.Context, api csi.ControllerClient) error {
		_, err := api.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
		return err
	}
}

// deleteWhatMustStay asks for another cluster's volume to be deleted.
func (c *claim) deleteWhatMustStay(*volume) {
	c.ask(&c.control.provisioner, "DeleteVolume of another cluster's, refused", "", never, func(ctx context.Context, api csi.ControllerClient) error {
		err := deletion(pick(c.dice, c.claimsSites()...).othersVolume)(ctx, api)
		if err == nil {
			c.fail("only DeleteVolume deletes: another cluster's volume was reported deleted")
		}
		if status.Code(err) == codes.FailedPrecondition {
			return nil
		}
		return err
	})
}

// detachIfIndependent makes way for a snapshot or growth, which such a disk may not have while attached.
func (c *claim) detachIfIndependent(v *volume) {
	if v.mode != "persistent" && !c.assume.IndependentDisksSnapshotAndGrow {
		c.stopPod(v)
	}
}

func (c *claim) growInUse(v *volume) {
	c.detachIfIndependent(v)
	if c.assume.ReconfigureCannotGrow && !c.assume.AttachedDisksExtendAndRelocate {
		c.stopPod(v) // such a vCenter has no way to grow an attached disk
	}
	c.grow(v)
	c.growOnNode(v)
}

func (c *claim) grow(v *volume) {
	for len(v.snapshots) > 0 {
		c.deleteSnapshot(v)
	}
	v.bytes += 16 * mib
	grown := c.ask(&c.control.resizer, "ControllerExpandVolume", v.String(), never, func(ctx context.Context, api csi.ControllerClient) error {
		_, err := api.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{VolumeId: v.id, CapacityRange: &csi.CapacityRange{RequiredBytes: v.bytes}})
		// A fault can make a snapshot's deletion meet a busy VM. An administrator then does as the error says.
		if err != nil && strings.Contains(err.Error(), "hidden delta") {
			return errors.Join(err, c.siteOf(v).sim.ConsolidateDisk(v.id))
		}
		return err
	})
	if d, _ := c.disk(v.id); grown && d.SizeMB*mib != v.bytes {
		c.fail("success means done: %s has %d MiB after its growth to %d", v, d.SizeMB, v.bytes/mib)
	}
}

func (c *claim) snapshotInUse(v *volume) {
	c.detachIfIndependent(v)
	c.snapshot(v)
}

func (c *claim) snapshot(v *volume) {
	if len(v.snapshots) == 2 {
		c.deleteSnapshot(v)
	}
	name, s := c.next("snapshot"), snapshot{data: slices.Clone(v.data)}
	taken := c.ask(&c.control.snapshotter, "CreateSnapshot", name+" of "+v.String(), isFinal, func(ctx context.Context, api csi.ControllerClient) error {
		res, err := api.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: v.id})
		if err != nil {
			return err
		}
		if got := res.GetSnapshot().GetSnapshotId(); s.id != "" && s.id != got {
			c.fail("any call can be repeated: %s was %s, and is now %s", name, s.id, got)
		}
		s.id = res.GetSnapshot().GetSnapshotId()
		return nil
	})
	if taken {
		v.snapshots = append(v.snapshots, s)
	}
}

func (c *claim) deleteSnapshot(v *volume) {
	if len(v.snapshots) == 0 {
		return
	}
	i := c.dice.IntN(len(v.snapshots))
	id := v.snapshots[i].id
	v.snapshots = slices.Delete(v.snapshots, i, i+1)
	deleted := c.ask(&c.control.snapshotter, "DeleteSnapshot", id, never, func(ctx context.Context, api csi.ControllerClient) error {
		_, err := api.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id})
		return err
	})
	d, _ := c.disk(v.id)
	if deleted && slices.ContainsFunc(d.Snapshots, func(s simulator.DiskSnapshot) bool { return strings.HasSuffix(id, s.ID) }) {
		c.fail("unknown is not gone: snapshot %s was reported deleted, and exists", id)
	}
}

func (c *claim) copyOf(v *volume, data []string, source *csi.VolumeContentSource) *volume {
	c.note(v.id, func(e *entry) { e.copies++ })
	defer c.note(v.id, func(e *entry) { e.copies-- })
	return c.createIn(c.siteOf(v), &volume{
		name: c.next("copy"), fsType: v.fsType, mode: v.mode, bytes: v.bytes + pick[int64](c.dice, 0, 16*mib), data: slices.Clone(data),
		shared: c.isShared(v),
	}, source)
}

func (c *claim) clone(v *volume) *volume {
	return c.copyOf(v, v.data, &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: v.id}},
	})
}

func (c *claim) cloneInUse(v *volume) {
	c.detachIfIndependent(v)
	c.retire(c.clone(v))
}

func (c *claim) restore(v *volume) {
	if len(v.snapshots) == 0 {
		c.snapshotInUse(v)
		c.startPod(v)
	}
	if len(v.snapshots) > 0 {
		s := pick(c.dice, v.snapshots...)
		c.retire(c.copyOf(v, s.data, &csi.VolumeContentSource{
			Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: s.id}},
		}))
	}
}

// changeWhileMoving has two sidecars at work on one volume at once.
func (c *claim) changeWhileMoving(v *volume) {
	c.stopPod(v)
	attacher := &claim{world: c.world, dice: c.dice.split()}
	var moving sync.WaitGroup
	moving.Go(func() {
		for range 2 {
			p := &pod{boot: attacher.bootFor(v)}
			attacher.attach(v, p, always)
			attacher.detach(v, p)
		}
	})
	var clone *volume
	pick(c.dice, c.snapshot, c.grow, func(v *volume) { clone = c.clone(v) })(v)
	moving.Wait()
	c.retire(clone)
}

func (c *claim) modify(v *volume) {
	policy := pick(c.dice, policies...)
	done := c.ask(&c.control.resizer, "ControllerModifyVolume", v.String(), never, func(ctx context.Context, api csi.ControllerClient) error {
		_, err := api.ControllerModifyVolume(ctx, &csi.ControllerModifyVolumeRequest{VolumeId: v.id, MutableParameters: map[string]string{"storagepolicyname": policy}})
		return err
	})
	if d, _ := c.disk(v.id); done && d.Policy != policy {
		c.fail("success means done: %s has policy %q after its change to %q", v, d.Policy, policy)
	}
}
