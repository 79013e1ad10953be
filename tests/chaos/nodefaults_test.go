package chaos

import (
	"slices"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// anyNode picks a node whose home is the fault's site.
func (f fault) anyNode() *node {
	return pick(f.dice, slices.DeleteFunc(slices.Clone(f.nodes), func(n *node) bool { return n.home != f.site })...)
}

func (f fault) upsetNode() {
	n := f.anyNode()
	run := pick(f.dice, f.killNodePlugin, f.killNodePlugin, f.powerCycle, f.powerCycle, f.destroyVM,
		f.killHost, f.isolateHost, f.suspendVM, f.hideVM)
	n.ailing.Lock()
	defer n.ailing.Unlock()
	if !f.failed() {
		run(n)
	}
}

func (f fault) killNodePlugin(n *node) {
	f.count("kill -9 of a node plugin", n.name)
	n.current().plugin.Load().Kill()
	f.startNodePlugin(n.current())
}

func (f fault) powerCycle(n *node) {
	f.count("power-off and power-on", n.name)
	f.crash(n, func() error { return f.sim.PowerOff(n.name) })
	f.linger()
	f.powerOn(n)
}

// powerOn fails if a disk that went to another node is still listed by this one.
func (f fault) powerOn(n *node) {
	f.must(f.sim.PowerOn(n.name))
	f.boot(n)
}

func (f fault) destroyVM(n *node) {
	// The proof that a VM is gone needs an answer from every vCenter.
	if f.hang.on == aVCenter {
		return
	}
	f.count("destroyed VM, and a new one under its name", n.name)
	f.crash(n, func() error {
		f.ledger.mu.Lock()
		defer f.ledger.mu.Unlock()
		for disk, vm := range f.ledger.foreign {
			if vm == n.name {
				f.ledger.foreign[disk] = ""
			}
		}
		return f.sim.Destroy(n.name)
	})
	f.linger()
	_, err := f.sim.AddVM(simulator.VMSpec{Name: n.name, Host: n.host, Node: true})
	f.must(err)
	f.boot(n)
}

func (f fault) killHost(n *node) {
	f.crash(n, func() error { return f.sim.KillHost(n.host) })
	if f.dice.oneIn(2) {
		f.count("dead host", n.name)
		f.linger()
		f.must(f.sim.RestoreHost(n.host))
		f.powerOn(n)
		return
	}
	f.count("dead host, and a restart by vSphere HA", n.name)
	f.linger()
	f.must(f.sim.RestartOnHost(n.name, spareHost))
	f.boot(n)
	f.must(f.sim.RestoreHost(n.host))
	f.must(f.sim.Migrate(n.name, n.host))
}

func (f fault) isolateHost(n *node) {
	f.count("isolated host, whose VM runs on", n.name)
	f.must(f.sim.IsolateHost(n.host))
	f.linger()
	f.must(f.sim.RestoreHost(n.host))
}

func (f fault) suspendVM(n *node) {
	f.count("suspended VM", n.name)
	f.must(f.sim.Suspend(n.name))
	f.linger()
	f.must(f.sim.PowerOn(n.name))
}

func (f fault) hideVM(n *node) {
	// With neither the VM nor the disk's consumer to be seen, only Kubernetes could tell that the node lives.
	// See docs/limitations.md.
	if f.assume.ReconfigureOmitsConsumer {
		return
	}
	f.count("VM hidden from the driver's account", n.name)
	f.must(f.sim.SetHidden(n.name, true))
	f.linger()
	f.must(f.sim.SetHidden(n.name, false))
}
