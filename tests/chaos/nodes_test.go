package chaos

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/plugin"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// node is a place in the cluster, which a new VM takes when the last one is destroyed.
type node struct {
	name, host string
	home       *site
	// roams lets it visit another site. The first node of each stays, so that every volume has a node.
	roams bool
	// visits is where its last move took it, and is guarded by world.moving.
	visits *site
	// ailing is held by the fault that has the node.
	ailing sync.Mutex
	latest atomic.Pointer[boot]
}

// boot is one run of a node's guest, from power-on until it is cut off.
type boot struct {
	node *node
	vm   simulator.VM
	// ctx ends just before the power does.
	ctx    context.Context
	cancel context.CancelFunc
	// opening is held for reading while a pod opens its volume. Afterwards its path may lead to another disk.
	opening sync.RWMutex
	plugin  atomic.Pointer[plugin.Process]
	dir     string // kubelet's, which outlives a boot but not its VM
}

func (n *node) current() *boot { return n.latest.Load() }

func (b *boot) lost() bool { return b.ctx.Err() != nil }

func (b *boot) end() {
	b.opening.Lock()
	b.cancel()
	b.opening.Unlock()
	if p := b.plugin.Load(); p != nil {
		p.Kill()
	}
}

func (w *world) kubeletsDir() string { return filepath.Join(w.memory, "kubelet") }

func (w *world) startNodes() {
	for _, s := range w.claimsSites() {
		for i, vm := range s.sim.Nodes() {
			n := &node{name: vm.Name, host: vm.Host, home: s, roams: i > 0 && w.spansSites()}
			w.boot(n)
			w.nodes = append(w.nodes, n)
		}
	}
	require.NoError(w.t, context.Cause(w.ctx))
}

func (w *world) boot(n *node) {
	b := &boot{node: n, vm: n.home.sim.VM(n.name)}
	b.dir = filepath.Join(w.kubeletsDir(), b.vm.UUID)
	b.ctx, b.cancel = context.WithCancel(w.ctx)
	w.startNodePlugin(b)
	n.latest.Store(b)
}

func (w *world) startNodePlugin(b *boot) {
	p, err := plugin.Start(w.ctx, w.binary, filepath.Join(w.logs, b.node.name), "node", "--sysfs", b.vm.Sysfs)
	if w.must(err); err != nil {
		return
	}
	b.plugin.Store(p)
	info, err := p.Node.NodeGetInfo(w.ctx, &csi.NodeGetInfoRequest{})
	if info.GetNodeId() != b.vm.UUID {
		w.fail("%s gives its ID as %q (%v), not %s", b.node.name, info.GetNodeId(), err, b.vm.UUID)
	}
}

// crash ends a node's guest. cut takes its disks away first, so that the unmounts flush nothing.
func (w *world) crash(n *node, cut func() error) {
	b := n.current()
	b.end()
	w.must(cut())
	w.eventually(func() error {
		mounts, err := mountsUnder(b.dir)
		for _, path := range mounts {
			_ = unix.Unmount(path, unix.MNT_DETACH)
			err = fmt.Errorf("%s does not unmount", path)
		}
		return err
	})
}

func mountsUnder(dir string) (paths []string, _ error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, m := range mounts {
		paths = append(paths, m.Mountpoint)
	}
	return paths, err
}
