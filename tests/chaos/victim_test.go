package chaos

import (
	"context"
	"fmt"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const (
	victimName  = "victim"
	victimCount = 5
	laneSize    = 32
	// crowdSize fills both of a datastore's lanes of tasks, or the lanes of 48 and 16 calls.
	crowdSize = 2*laneSize + 8
)

// newVictim returns a claim that depends on what hangs. It is held to every promise, but may wait until the hang is over.
func (c *claim) newVictim(name string) *claim {
	return &claim{world: c.world, dice: c.dice.split(), name: victimName + "-" + name, victim: true}
}

// startVictims gives each victim its volume, and returns their IDs. The victims go to work when the hang begins.
func (w *world) startVictims() []string {
	if w.hang.on == nothing {
		return nil
	}
	parent := &claim{world: w, dice: w.dice.split()}
	ids := make([]string, victimCount)
	var ready sync.WaitGroup
	for i := range victimCount {
		c := parent.newVictim(fmt.Sprint(i + 1))
		ready.Add(1)
		w.victims.Go(func() {
			v := c.create(c.victimsVolume())
			if v != nil {
				ids[i] = v.id
				if i > 1 && c.dice.oneIn(2) {
					c.attachVictim(v)
				}
			}
			ready.Done()
			if v != nil && c.await(c.hang.begun) {
				c.suffer(v, i)
			}
		})
	}
	ready.Wait()
	for i := 0; w.hang.crowded && i < crowdSize; i++ {
		parent.newVictim(fmt.Sprint("crowd-", i+1)).joinCrowd(i)
	}
	return ids
}

func (c *claim) await(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-c.ctx.Done():
		return false
	}
}

func (c *claim) victimsVolume() *volume {
	return &volume{name: c.next("volume"), bytes: 16 * mib, fsType: fakekubelet.Block, mode: "persistent"}
}

func (c *claim) suffer(v *volume, i int) {
	steps := []func(*volume){
		c.attachVictim, c.snapshot, c.growVictim, c.modify, c.describe, c.detachVictim,
		func(v *volume) { c.discard(c.clone(v)) },
		func(*volume) { c.discard(c.create(c.victimsVolume())) },
	}
	if i < 2 { // An attach or a snapshot meets each kind of hang.
		steps[i](v)
	}
	for range c.dice.IntN(3) {
		pick(c.dice, steps...)(v)
	}
	c.detachVictim(v)
	c.discard(v)
}

// victimsBoot shares a node with the claims, unless a task would hang on it. vSphere runs a VM's tasks one
// after another, so that node would be sick too.
func (c *claim) victimsBoot(v *volume) *boot {
	if c.hang.on == aVM || c.hang.on == aVCenter || c.hang.FaultKind == simulator.HoldTask {
		return c.hang.node
	}
	return c.bootFor(v)
}

func (c *claim) attachVictim(v *volume) {
	c.detachVictim(v)
	p := &pod{boot: c.victimsBoot(v)}
	if v.pod = p; !c.attach(v, p, func(error) bool { return p.lost() }) {
		c.detachVictim(v)
	}
}

func (c *claim) growVictim(v *volume) {
	// No Kubernetes tells the other controller of the sick node, so only vCenter could name it as the holder.
	unknownHolder := c.assume.ReconfigureOmitsConsumer && v.pod != nil && v.pod.boot == c.hang.node
	if unknownHolder || (c.assume.ReconfigureCannotGrow && !c.assume.AttachedDisksExtendAndRelocate) {
		c.detachVictim(v)
	}
	c.grow(v)
}

func (c *claim) detachVictim(v *volume) {
	if v.pod != nil {
		c.detach(v, v.pod)
		v.pod = nil
	}
}

// joinCrowd starts one call that takes a place in one of the driver's limits, and keeps it.
func (c *claim) joinCrowd(i int) {
	v, holdsTasks := c.victimsVolume(), c.hang.FaultKind == simulator.HoldTask
	// A task keeps its place only until its controller restarts, while a call is sent again.
	cue := c.hang.begun
	if holdsTasks {
		cue = c.hang.stormOver
	}
	if holdsTasks && i%2 == 0 {
		c.victims.Go(func() {
			if c.await(cue) {
				c.discard(c.create(v))
			}
		})
		return
	}
	if c.addStatic(v, c.hang.site, sickDatastore) == nil {
		return
	}
	c.victims.Go(func() {
		switch {
		case !c.await(cue), holdsTasks:
		case i%4 == 0:
			c.ask(&c.control.provisioner, "ControllerGetVolume", v.String(), never, func(ctx context.Context, api csi.ControllerClient) error {
				return c.getVolume(ctx, api, v)
			})
		default:
			c.detach(v, &pod{boot: c.victimsBoot(v)})
		}
		c.discard(v)
	})
}
