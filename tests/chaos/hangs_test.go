package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// What hangs is never used by the claims, but only by the victims. It goes on hanging until every claim has
// run to its end, so a claim that waits for it cannot pass, however fast the machine is.
const (
	sickDatastore = "sick"
	sickNode      = "sick-node"
)

// scope is what a hang hits.
type scope int

const (
	nothing scope = iota
	aDatastore
	someDisks
	aVM
	aVCenter
)

type hangKind struct {
	name string
	on   scope
	simulator.FaultKind
}

var hangKinds = []hangKind{
	{},
	{"datastore whose calls hang", aDatastore, simulator.HoldRequest},
	{"datastore whose calls hang", aDatastore, simulator.HoldRequest},
	{"datastore whose tasks hang", aDatastore, simulator.HoldTask},
	{"datastore that fails every call", aDatastore, simulator.SOAPFault},
	{"disks whose calls hang", someDisks, simulator.HoldRequest},
	{"disks whose tasks hang", someDisks, simulator.HoldTask},
	{"VM whose calls hang", aVM, simulator.HoldRequest},
	{"VM whose tasks hang", aVM, simulator.HoldTask},
}

// vCenterHangs are for the seeds with two vCenters.
var vCenterHangs = []hangKind{
	{"vCenter whose calls hang", aVCenter, simulator.HoldRequest},
	{"vCenter that fails every call", aVCenter, simulator.SOAPFault},
}

// hang is the trouble that one seed has until the end of its run.
type hang struct {
	hangKind
	site *site
	// crowded has more work wait for a datastore than the driver's limits have room for.
	crowded bool
	// node has a VM, but no guest.
	node *boot

	// begun is closed once it is in force, and lasting ends with it.
	begun   chan struct{}
	lasting context.Context
	end     context.CancelFunc

	// stormOver is closed once the passing faults have stopped.
	stormOver chan struct{}

	injections []*simulator.Injection
	endForeign []func()
	// nodeIsBusy says that somebody else's task is on the sick node. The driver waits for it, and so may send that VM nothing.
	nodeIsBusy bool
}

func (w *world) chooseHang() {
	kinds := hangKinds
	if w.assume.NoActivationID {
		// Without tags, nothing tells a controller which volume the other's task is for. See docs/limitations.md.
		kinds = slices.DeleteFunc(slices.Clone(kinds), func(k hangKind) bool { return k.FaultKind == simulator.HoldTask && k.on != aVM })
	}
	if len(w.sites) > 1 && w.dice.oneIn(3) {
		kinds = vCenterHangs
	}
	w.hang.site = pick(w.dice, w.sites...)
	w.hang.hangKind, w.hang.begun = pick(w.dice, kinds...), make(chan struct{})
	w.hang.stormOver = make(chan struct{})
	w.hang.lasting, w.hang.end = context.WithCancel(w.ctx) //nolint:fatcontext // It is set once, and derives from the context of the world.
	w.hang.crowded = w.hang.on == aDatastore && w.hang.FaultKind != simulator.SOAPFault && w.dice.oneIn(2)
}

func (w *world) addSickNode() {
	vm, err := w.hang.site.sim.AddVM(simulator.VMSpec{Name: sickNode, Host: spareHost})
	require.NoError(w.t, err)
	w.hang.node = &boot{node: &node{name: sickNode, home: w.hang.site}, vm: vm, ctx: w.ctx}
}

func (h *hang) inForce() bool {
	select {
	case <-h.begun:
		return h.lasting.Err() == nil
	default:
		return false
	}
}

// takesDatastore reports whether the victims' volumes are on the sick datastore.
func (h *hang) takesDatastore() bool { return h.on == aDatastore || h.on == aVCenter }

// silencesDatastore reports that no call which needs an answer from every datastore can succeed now.
func (h *hang) silencesDatastore() bool {
	return h.takesDatastore() && h.FaultKind != simulator.HoldTask && h.inForce()
}

// beginHang is given the IDs of the victims' volumes.
func (f fault) beginHang(volumes []string) {
	h := &f.hang
	inject := func(datastore, target string) {
		h.injections = append(h.injections, f.sim.Inject(simulator.Fault{Kind: h.FaultKind, Datastore: datastore, Target: target, Times: simulator.Always}))
	}
	f.trace.Println("HANG:", cmp.Or(h.name, "none"), "crowded:", h.crowded)
	switch h.on {
	case nothing:
	case aDatastore:
		inject(sickDatastore, "")
	case aVCenter:
		inject("", "")
	case aVM:
		inject("", sickNode)
	case someDisks:
		for _, id := range volumes {
			inject("", id)
		}
	}
	close(h.begun)
	if f.dice.oneIn(2) {
		f.beginForeignTasks()
	}
}

// beginForeignTasks starts other people's tasks, none of which is on a claim's disk or VM.
func (f fault) beginForeignTasks() {
	const onDisk = "vslm.vcenter.VStorageObjectManager."
	datastore := pick(f.dice, f.datastores...)
	for _, task := range []simulator.ForeignTask{
		{Reason: simulator.BySystem, DescriptionID: onDisk + "reconcileDatastoreInventory", On: datastore},
		{User: "backup", DescriptionID: onDisk + "createSnapshot", On: datastore},
		{User: "backup", DescriptionID: "VirtualMachine.reconfigure", On: sickNode},
		{Reason: simulator.BySchedule, DescriptionID: "VirtualMachine.relocate", On: sickNode},
		// These are from a tool that shares the driver's account.
		{DescriptionID: onDisk + "inflateDisk", On: datastore},
		{DescriptionID: "VirtualMachine.reconfigure", On: sickNode, Age: time.Hour},
	} {
		if f.dice.oneIn(2) {
			continue
		}
		end, err := f.sim.StartForeignTask(task)
		if f.must(err); err == nil {
			f.count("HANG: somebody else's task", task)
			f.hang.endForeign = append(f.hang.endForeign, end)
			f.hang.nodeIsBusy = f.hang.nodeIsBusy || task.On == sickNode
		}
	}
}

// worsenHang sets the scene for the last claim. The storm's restarts have emptied the driver's lanes of
// tasks, and its faults have stopped the clock while a new controller first met the hang.
func (w *world) worsenHang() {
	close(w.hang.stormOver)
	switch {
	case w.hang.silencesDatastore():
		w.healthy.during(func() { w.killController(w.control.provisioner.leader) })
	case w.hang.crowded:
		ctx, cancel := context.WithTimeout(w.ctx, patience)
		defer cancel()
		w.must(wait.Poll(ctx, func() error {
			if n := w.hang.site.sim.RunningTasks(); n < 2*laneSize {
				return fmt.Errorf("only %d tasks run, so the driver's lanes are not full", n)
			}
			return nil
		}))
	}
}

// endHang fails the run if nothing has met the hang, since it has then shown nothing.
func (w *world) endHang() {
	h := &w.hang
	if h.on != nothing {
		w.eventually(func() error {
			met := slices.ContainsFunc(h.injections, func(in *simulator.Injection) bool { return in.Hits() > 0 })
			if !met && (h.on != aVM || !h.nodeIsBusy) {
				return errors.New("no call has met the hang")
			}
			return nil
		})
		w.tally.add("Faults", "HANG: "+h.name)
	}
	if h.crowded {
		w.tally.add("Faults", map[simulator.FaultKind]string{
			simulator.HoldRequest: "HANG: more calls than the driver's limits take", simulator.HoldTask: "HANG: more tasks than the driver's limits take",
		}[h.FaultKind])
	}
	w.trace.Print("The hang ends")
	for _, in := range h.injections {
		in.Release()
		if h.on == aVCenter { // perhaps logins or logouts
			h.site.strandedSessions.Add(int64(in.Hits()))
		}
	}
	for _, end := range h.endForeign {
		end()
	}
	h.end()
}

// healthyTime is the clock of promise 9. It stands still while a passing fault is in force, and it
// falls behind on a machine that is too busy to run it.
type healthyTime struct {
	faults  atomic.Int64
	elapsed atomic.Int64
}

func (h *healthyTime) run(ctx context.Context) {
	const tick = 25 * time.Millisecond
	for pause(ctx, tick) {
		if h.faults.Load() == 0 {
			h.elapsed.Add(int64(tick))
		}
	}
}

func (h *healthyTime) now() time.Duration { return time.Duration(h.elapsed.Load()) }

// during stops the clock for the length of a fault.
func (h *healthyTime) during(fault func()) {
	h.faults.Add(1)
	defer h.faults.Add(-1)
	fault()
}
