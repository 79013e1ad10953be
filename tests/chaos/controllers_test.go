package chaos

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/plugin"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// lease stands in for the seconds between one sidecar's last call and its successor's first.
const lease = 200 * time.Millisecond

// control is the controller Deployment: two replicas, and four sidecars that each elect a leader.
type control struct {
	replicas                                    [2]*replica
	provisioner, attacher, snapshotter, resizer sidecar

	// electing orders the kills and the changes of leader.
	electing sync.Mutex
	// delays is held for reading while a request may be delayed. No request outlives a lease.
	delays sync.RWMutex
}

type replica struct {
	name, metrics string
	// lines has one for each site.
	lines   []*line
	process atomic.Pointer[controller]
}

type controller struct {
	*plugin.Process
	knows sync.Map // the IDs of the nodes that it has heard of
}

type sidecar struct {
	name string
	// mu is held for reading during a call.
	mu      sync.RWMutex
	leader  *replica
	term    context.Context
	endTerm context.CancelFunc
}

func (c *control) sidecars() []*sidecar {
	return []*sidecar{&c.provisioner, &c.attacher, &c.snapshotter, &c.resizer}
}

func (r *replica) openConnections() (n int64) {
	for _, l := range r.lines {
		n += l.open.Load()
	}
	return n
}

func (w *world) startControllers() {
	for i := range w.control.replicas {
		r := &replica{name: fmt.Sprint("controller-", i+1)}
		w.control.replicas[i] = r
		var config []simulator.ConfigOptions
		for _, s := range w.sites {
			r.lines, config = append(r.lines, s.lines[i]), append(config, simulator.ConfigOptions{Address: s.lines[i].Addr().String()})
		}
		require.NoError(w.t, w.truth.WriteConfig(w.configOf(r), config...))
		var err error
		r.metrics, err = plugin.FreeAddress()
		require.NoError(w.t, err)
		w.startController(r)
	}
	require.NoError(w.t, context.Cause(w.ctx))
	for i, s := range w.control.sidecars() {
		s.name, s.leader = []string{"provisioner", "attacher", "snapshotter", "resizer"}[i], pick(w.dice, w.control.replicas[:]...)
		s.term, s.endTerm = context.WithCancel(w.ctx) //nolint:fatcontext // Each term derives from the world's context, not from the last term.
	}
}

func (w *world) configOf(r *replica) string { return filepath.Join(w.memory, r.name+".conf") }

func (w *world) startController(r *replica) {
	p, err := plugin.Start(w.ctx, w.binary, filepath.Join(w.logs, r.name), "controller", "--config", w.configOf(r), "--http-endpoint", r.metrics, "--file-shares")
	if w.must(err); err == nil {
		r.process.Store(&controller{Process: p})
	}
}

// killController is kill -9, and a restart once what the process had sent has arrived.
func (w *world) killController(r *replica) {
	w.control.electing.Lock()
	defer w.control.electing.Unlock()
	w.trace.Print("Killing ", r.name)
	r.process.Load().Kill()
	w.awaitDelayedRequests()
	// A connection that is still open after all these rounds has a request that a fault holds.
	for round := 0; round < 200 && r.openConnections() > 0; round++ {
		pause(w.ctx, 10*time.Millisecond)
	}
	for i, s := range w.sites {
		r.lines[i].uncountAll()
		s.strandedSessions.Add(1)
	}
	w.startController(r)
}

// changeLeader moves a sidecar to the other replica. The first lives on, with whatever it was doing.
func (w *world) changeLeader(s *sidecar) {
	w.control.electing.Lock()
	defer w.control.electing.Unlock()
	s.endTerm()
	s.mu.Lock()
	defer s.mu.Unlock()
	w.trace.Printf("The %s leaves %s", s.name, s.leader.name)
	// On a busy machine the lease is too short unless it starts once the process has seen its callers go.
	_, _ = s.leader.process.Load().Controller.ControllerGetCapabilities(w.ctx, &csi.ControllerGetCapabilitiesRequest{})
	pause(w.ctx, lease)
	w.awaitDelayedRequests()
	if first := w.control.replicas[0]; s.leader == first {
		s.leader = w.control.replicas[1]
	} else {
		s.leader = first
	}
	s.term, s.endTerm = context.WithCancel(w.ctx)
}

func (w *world) awaitDelayedRequests() {
	w.control.delays.Lock()
	defer w.control.delays.Unlock()
}

// call makes one call as a sidecar's leader.
func (w *world) call(s *sidecar, timeout time.Duration, do func(context.Context, csi.ControllerClient) error) (*replica, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	ctx, cancel := context.WithTimeout(s.term, timeout)
	defer cancel()
	p := s.leader.process.Load()
	if err := w.introduceNodes(ctx, p); err != nil {
		return s.leader, err
	}
	return s.leader, do(ctx, p.Controller)
}

// introduceNodes stands in for Kubernetes' list of CSINodes, which the driver needs only where vCenter
// does not name a disk's VM.
func (w *world) introduceNodes(ctx context.Context, p *controller) error {
	if !w.assume.ReconfigureOmitsConsumer {
		return nil
	}
	for _, n := range w.nodes {
		id := n.current().vm.UUID
		if _, known := p.knows.Load(id); known {
			continue
		}
		// No disk can have this ID, so no datastore is asked for it.
		_, err := p.Controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: "none", NodeId: id})
		// While another vCenter is silent, the driver finds the node's VM, and then cannot rule out that the disk is there.
		if err != nil && !strings.Contains(err.Error(), "volume none may be in a vCenter that cannot say") {
			return errNotSent{err}
		}
		p.knows.Store(id, true)
	}
	return nil
}

type errNotSent struct{ cause error }

func (e errNotSent) Error() string { return "introducing the nodes: " + e.cause.Error() }
