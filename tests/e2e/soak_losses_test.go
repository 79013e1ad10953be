//go:build e2e && soak

package e2e

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// A mishap is what a soak does to a node or around it. begin returns what ends it.
type mishap struct {
	name  string
	begin func(s *soak, node string) (end func())
	// moves says that the node's pods must leave it with no help, and harmless that they must not notice.
	moves, harmless bool
	// abandons says that its disks go to other VMs while the dead host's VM lists them.
	abandons bool
	// graceful says that its pods are asked to stop. They then succeed, which completes a Job.
	graceful bool
}

func nothing() {}

func (s *soak) must(err error) {
	s.T.Helper()
	require.NoError(s.T, err)
}

// spareHost is one that has no node.
func (s *soak) spareHost() string {
	for n := 0; ; n++ {
		if !slices.ContainsFunc(s.Nodes(), func(node *lab.Node) bool { return s.Sim.VM(node.Name).Host == soakHost(n) }) {
			return soakHost(n)
		}
	}
}

// loseHost returns what brings the host back.
func (s *soak) loseHost(node string, lose func(host string) error) (end func()) {
	host := s.Sim.VM(node).Host
	s.must(lose(host))
	return func() { s.must(s.Sim.RestoreHost(host)) }
}

var soakLosses = []mishap{
	{name: "a power-off", moves: true, begin: func(s *soak, node string) func() {
		s.must(s.Sim.PowerOff(node))
		return nothing
	}},
	{name: "a power cycle", begin: func(s *soak, node string) func() {
		s.must(s.Sim.PowerOff(node))
		time.Sleep(time.Duration(s.dice.IntN(3000)) * time.Millisecond)
		_ = s.Sim.PowerOn(node) // which fails while a disk is changing hands, and is tried again later
		return nothing
	}},
	{name: "a stopped kubelet", begin: func(s *soak, node string) func() {
		s.must(s.Node(node).StopKubelet())
		booted := s.Node(node).Booted()
		return func() {
			if s.Node(node).Booted().Equal(booted) {
				_ = s.Node(node).StartKubelet() // which fails if failover has powered the VM off
			}
		}
	}},
	{name: "its host's death", begin: func(s *soak, node string) func() { return s.loseHost(node, s.Sim.KillHost) }},
	{name: "its host's death, with its restart disabled", begin: func(s *soak, node string) func() {
		s.must(s.Sim.SetHARestart(node, false))
		restore := s.loseHost(node, s.Sim.KillHost)
		return func() {
			restore()
			s.must(s.Sim.SetHARestart(node, true))
		}
	}},
	{name: "its host's death without HA, and an operator's word", moves: true, abandons: true, begin: func(s *soak, node string) func() {
		s.must(s.Sim.SetHA(simulator.DefaultCluster, false))
		restore := s.loseHost(node, s.Sim.KillHost)
		// The operator is in no hurry: a detach that is sent to a host which vCenter still trusts may hang.
		time.Sleep(simulator.ModelledTimeline().NotResponding)
		s.Kubectl("taint", "node", node, outOfServiceTaint)
		return func() {
			restore()
			s.must(s.Sim.SetHA(simulator.DefaultCluster, true))
			s.Kubectl("taint", "node", node, outOfServiceTaint+"-")
		}
	}},
	{name: "its host's loss of storage", begin: func(s *soak, node string) func() {
		host := s.Sim.VM(node).Host
		restore := s.loseHost(node, func(host string) error { return s.Sim.IsolateHostFrom(host, simulator.FromStorage) })
		return func() {
			// The lab cannot give a running guest its storage back, so the loss lasts until HA has acted.
			s.Eventually("HA has restarted "+node, func() error { return Expect(s.Sim.VM(node).Host != host, "it is still on %s", host) })
			restore()
		}
	}},
	{name: "its host's isolation", harmless: true, begin: func(s *soak, node string) func() {
		from := pickOne(s.dice, []simulator.Isolation{simulator.FromVCenter, simulator.FromHeartbeats})
		return s.loseHost(node, func(host string) error { return s.Sim.IsolateHostFrom(host, from) })
	}},
	{name: "a vMotion", harmless: true, begin: func(s *soak, node string) func() {
		s.must(s.Sim.Migrate(node, s.spareHost()))
		return nothing
	}},
	{name: "a drain", moves: true, graceful: true, begin: func(s *soak, node string) func() {
		s.Kubectl("drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--skip-wait-for-delete-timeout=1")
		return func() { s.Kubectl("uncordon", node) }
	}},
}

var soakTroubles = []mishap{
	{name: "nothing else", begin: func(*soak, string) func() { return nothing }},
	{name: "a vCenter outage", begin: func(s *soak, _ string) func() {
		s.Sim.SetOutage(true)
		return func() { s.Sim.SetOutage(false) }
	}},
	{name: "killed controllers", begin: func(s *soak, node string) func() {
		return func() {
			for _, pod := range s.DriverPods("controller") {
				if pod.Spec.NodeName != node && driverContainer(pod).State.Running != nil {
					s.KillContainer(pod, "vmdk-csi")
				}
			}
		}
	}},
	{name: "a snapshot of its VM", begin: func(s *soak, node string) func() {
		s.must(s.Sim.SnapshotVM(node, "nightly"))
		return func() { s.must(s.Sim.RemoveVMSnapshot(node, "nightly")) }
	}},
}
