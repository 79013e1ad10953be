package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
)

var errNodeLost = errors.New("the node is lost")

// pod is one use of a volume on one boot of a node.
type pod struct {
	*boot
	name, diskUUID string
}

// bootFor is the scheduler, which keeps to the volume's site. It may pick a node that is lost, as one does for a while.
func (c *claim) bootFor(v *volume) *boot {
	for {
		if n := pick(c.dice, c.nodes...); c.together(v, n) && (!n.roams || !c.victim) || c.failed() {
			return n.current()
		}
	}
}

// startPod replaces the volume's pod with one on any node, which checks the data and writes anew.
// It leaves the volume without a pod if that one is deleted early or its node is lost.
func (c *claim) startPod(v *volume) {
	c.stopPod(v)
	p := &pod{boot: c.bootFor(v), name: c.next("pod")}
	impatient := c.dice.oneIn(4)
	v.pod = p
	if !c.attach(v, p, func(error) bool { return impatient || p.lost() || !c.together(v, p.node) }) {
		c.detach(v, p)
		v.pod = nil
		return
	}
	c.cleanUpOrphans(v)
	if !c.onNode(v, p, "NodeStageVolume", (*fakekubelet.Volume).Stage) ||
		!c.onNode(v, p, "NodePublishVolume", func(k *fakekubelet.Volume) error { return k.Publish(p.name) }) ||
		!c.readAndWrite(v, p) {
		c.stopPod(v)
		return
	}
	if c.dice.oneIn(3) {
		c.inspect(v, p)
	}
}

// runPod starts pods until one runs.
func (c *claim) runPod(v *volume) {
	for c.startPod(v); v.pod == nil && !c.failed(); {
		c.startPod(v)
	}
}

// stopPod detaches the volume from a lost node without waiting for kubelet, as Kubernetes does in a failover.
func (c *claim) stopPod(v *volume) {
	p := v.pod
	if p == nil {
		return
	}
	if v.pod = nil; !c.tearDown(v, p) {
		v.orphans = append(v.orphans, p)
	}
	c.detach(v, p)
}

func (c *claim) tearDown(v *volume, p *pod) bool {
	if !c.onNode(v, p, "NodeUnpublishVolume", func(k *fakekubelet.Volume) error { return k.Unpublish(p.name) }) ||
		!c.onNode(v, p, "NodeUnstageVolume", (*fakekubelet.Volume).Unstage) {
		return false
	}
	k := p.view(v)
	for _, path := range []string{k.TargetPath(p.name), k.StagingPath()} {
		if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
			c.fail("success means done: %s is left after the teardown of %s (%v)", path, v, err)
		}
	}
	return true
}

// cleanUpOrphans is what kubelet does after a reboot, when only the directories are left.
func (c *claim) cleanUpOrphans(v *volume) {
	for _, p := range v.orphans {
		for p.boot = p.node.current(); !c.failed() && !c.tearDown(v, p); p.boot = p.node.current() {
			pause(c.ctx, 10*time.Millisecond)
		}
	}
	v.orphans = nil
}

func (c *claim) attach(v *volume, p *pod, stop giveUp) bool {
	c.note(v.id, func(e *entry) { e.mayBeOn = append(e.mayBeOn, p.node.name) })
	req := &csi.ControllerPublishVolumeRequest{VolumeId: v.id, NodeId: p.vm.UUID, VolumeCapability: v.capability(), VolumeContext: map[string]string{"diskmode": v.mode}}
	return c.ask(&c.control.attacher, "ControllerPublishVolume", v.String()+" to "+p.node.name, stop, func(ctx context.Context, api csi.ControllerClient) error {
		res, err := api.ControllerPublishVolume(ctx, req)
		if err != nil {
			return err
		}
		p.diskUUID = res.GetPublishContext()["diskUUID"]
		c.note(v.id, func(e *entry) {
			if before := e.mustBeOn; before != nil && before != p.boot && !before.lost() {
				c.fail("one writer: %s was published to %s while %s runs with it", v, p.node.name, before.node.name)
			}
			e.mustBeOn = p.boot
		})
		return nil
	})
}

func (c *claim) detach(v *volume, p *pod) {
	req := &csi.ControllerUnpublishVolumeRequest{VolumeId: v.id, NodeId: p.vm.UUID}
	c.note(v.id, func(e *entry) {
		if e.mustBeOn == p.boot {
			e.mustBeOn = nil
		}
	})
	c.ask(&c.control.attacher, "ControllerUnpublishVolume", v.String()+" from "+p.node.name, never, func(ctx context.Context, api csi.ControllerClient) error {
		_, err := api.ControllerUnpublishVolume(ctx, req)
		if err == nil {
			c.note(v.id, func(e *entry) {
				e.mayBeOn = slices.DeleteFunc(e.mayBeOn, func(name string) bool { return name == p.node.name })
			})
		}
		return err
	})
}

// publishElsewhere is a second attachment, as when Kubernetes has lost track of the first. The ledger
// lets it succeed only if the first node has lost power.
func (c *claim) publishElsewhere(v *volume) {
	second := &pod{boot: c.bootFor(v)}
	if v.pod == nil || v.pod.node == second.node {
		return
	}
	c.tally.add("Operations", "ControllerPublishVolume of a volume that is published elsewhere")
	c.attach(v, second, always)
	c.detach(v, second)
}

func (p *pod) view(v *volume) *fakekubelet.Volume {
	k := (&fakekubelet.Kubelet{Node: p.plugin.Load().Node, Dir: p.dir}).Volume(p.diskUUID, v.fsType)
	k.ID, k.Attributes = v.id, v.attributes
	return k
}

// onNode is retry for kubelet's call. It reports false if the node is lost first.
func (c *claim) onNode(v *volume, p *pod, method string, do func(*fakekubelet.Volume) error) bool {
	return c.retry(method, v.String(), never, func() (string, error) {
		if p.lost() {
			return p.node.name, errNodeLost
		}
		err := do(p.view(v))
		if err != nil && p.lost() {
			err = errNodeLost
		}
		return p.node.name, err
	})
}

const recordSize = 4096

// readAndWrite holds promise 4: a pod finds the last record that was synced, whatever happened since.
func (c *claim) readAndWrite(v *volume, p *pod) bool {
	err := c.replaceRecord(v, p)
	if err != nil && !p.lost() {
		c.fail("data is never lost: %s on %s: %w", v, p.node.name, err)
	}
	c.trace.Printf("Data of %s on %s: %q: %v", v, p.node.name, v.data, err)
	return err == nil
}

func (c *claim) replaceRecord(v *volume, p *pod) error {
	file, err := p.open(v)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	record := make([]byte, recordSize)
	if _, err := file.ReadAt(record, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if found := string(bytes.TrimRight(record, "\x00")); !slices.Contains(v.data, found) {
		return fmt.Errorf("it holds %.80q, not one of %q", found, v.data)
	}
	c.tally.add("Operations", "a pod's check of its data")

	text := c.next("record")
	v.data = append(v.data, text)
	clear(record)
	copy(record, text)
	if _, err := file.WriteAt(record, 0); err != nil {
		return err
	}
	if err := file.Sync(); err != nil || p.lost() {
		return errors.Join(err, errNodeLost)
	}
	v.data = []string{text}
	return nil
}

func (p *pod) open(v *volume) (*os.File, error) {
	p.opening.RLock()
	defer p.opening.RUnlock()
	if p.lost() {
		return nil, errNodeLost
	}
	path := p.view(v).TargetPath(p.name)
	if v.fsType == fakekubelet.Block {
		return os.OpenFile(path, os.O_RDWR, 0)
	}
	return os.OpenFile(filepath.Join(path, "data"), os.O_RDWR|os.O_CREATE, 0o600)
}

// stageAsFileSystem asks for ext4 on a raw volume that holds data, which blkid takes for blank.
func (c *claim) stageAsFileSystem(v *volume) {
	p := v.pod
	if p == nil || v.fsType != fakekubelet.Block {
		return
	}
	mistaken := &volume{id: v.id, name: v.name, fsType: "ext4"}
	c.onNode(mistaken, p, "NodeStageVolume of raw data as ext4, refused", func(k *fakekubelet.Volume) error {
		err := k.Stage()
		if err == nil {
			c.fail("data is never formatted: the raw data of %s was staged as ext4", v)
		}
		if status.Code(err) == codes.FailedPrecondition {
			return nil
		}
		return err
	})
	mistaken.orphans = []*pod{{boot: p.boot, name: "mistaken"}}
	c.cleanUpOrphans(mistaken)
}

func (c *claim) growOnNode(v *volume) {
	if p := v.pod; p != nil {
		c.onNode(v, p, "NodeExpandVolume", func(k *fakekubelet.Volume) error {
			bytes, err := k.Expand(p.name, v.bytes)
			if err == nil && bytes != v.bytes {
				c.fail("%s has %d bytes on %s, not %d", v, bytes, p.node.name, v.bytes)
			}
			// Where root lacks this capability, the next pod's stage grows the file system.
			if err != nil && strings.Contains(err.Error(), "CAP_SYS_RESOURCE") {
				return nil
			}
			return err
		})
	}
}

func (c *claim) inspect(v *volume, p *pod) {
	c.onNode(v, p, "NodeGetVolumeStats", func(k *fakekubelet.Volume) error {
		usage, err := k.Stats(p.name)
		if err == nil && (len(usage) == 0 || usage[0].GetTotal() == 0 || usage[0].GetTotal() > v.bytes) && !p.lost() {
			c.fail("%s of %d bytes has the statistics %v", v, v.bytes, usage)
		}
		return err
	})
	c.onNode(v, p, "NodeGetVolumeHealth", func(k *fakekubelet.Volume) error {
		problems, err := k.Health(p.name)
		if len(problems) > 0 && !p.lost() {
			c.fail("%s is sound, and %s reports %v", v, p.node.name, problems)
		}
		return err
	})
}
