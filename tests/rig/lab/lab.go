// Package lab runs real Kubernetes on one Linux machine, with the simulated vCenter's VMs as its nodes.
// Powering a VM off through vSphere cuts its disks and kills that node, and powering it on boots it.
package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

const (
	startTimeout = 6 * time.Minute
	// FreezeTime is how long the attach of a locked disk stuns a node. Users have reported this much and more.
	FreezeTime = 25 * time.Second
)

// Options describe a lab. The zero value has three nodes and the driver as it is shipped.
type Options struct {
	// Simulator describes vCenter; its Nodes are the cluster's. The lab sets Dir, Listener, GuestDisks and Hooks.
	// Its HA and Timeline say what follows a host's loss. Its BootTime passes between a power-on and the
	// start of the node's processes, except when the lab starts.
	Simulator simulator.Options
	// SecondVCenter is as Simulator, for a cluster that spans two. See also InTwoSites.
	SecondVCenter *simulator.Options
	// Config varies the driver's configuration file. Its credentials are those of the first vCenter.
	Config simulator.ConfigOptions
	// Values are chart values, in YAML.
	Values string
	// NoDriver leaves the driver for the caller to install.
	NoDriver bool
	// NoProviderID leaves a Node's systemUUID as its only link to its VM, as in a cluster with no cloud provider.
	NoProviderID bool
	// KubeletConfig is further lines of every node's KubeletConfiguration.
	KubeletConfig string
	// NetworkPods runs the CNI as a DaemonSet that tolerates only NoSchedule taints, as Flannel's does.
	// After each boot, a node has no pod network until that pod has started there.
	NetworkPods bool

	zoned bool
}

// A Lab is a running cluster and its vCenter.
type Lab struct {
	*ControlPlane
	// Sim is the first of the VCenters, and in most labs the only one.
	Sim      *simulator.Sim
	VCenters *simulator.Group
	// LogDir has the logs of the control plane, and of each node's kubelet and containerd.
	LogDir string

	sandbox *Sandbox
	options Options
	dir     string
	network network
	cgroup  cgroup
	webhook *http.Server

	mu sync.Mutex
	// nodes has those of destroyed VMs too, oldest first.
	nodes      []*Node
	hookErrors []error
}

// Start brings a lab up, and returns when its nodes and the driver are ready. Close it even after an error.
func (s *Sandbox) Start(ctx context.Context, o Options) (*Lab, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	number := s.labs.Add(1)
	name := fmt.Sprintf("lab-%d", number)
	l := &Lab{
		LogDir:  filepath.Join(s.Dir, "logs", name),
		sandbox: s,
		options: o,
		dir:     filepath.Join(s.stateDir(), marker(s.Dir), name),
		network: network(number), // By the time that it wraps, the first labs are long closed.
		cgroup:  s.Cgroup.child(name),
	}
	for _, step := range []func(context.Context) error{l.startControlPlane, l.startVCenters, l.startNodes} {
		if err := step(ctx); err != nil {
			return l, err
		}
	}
	if o.NoDriver {
		return l, nil
	}
	return l, l.Install(ctx, o.Values)
}

// Gateway is the address at which pods reach this process.
func (l *Lab) Gateway() netip.Addr { return l.network.gateway() }

// Repository is the root of the checkout under test.
func (l *Lab) Repository() string { return l.sandbox.Assets.Repository }

func nodeName(index int) string { return fmt.Sprintf("node-%d", index+1) }

func (l *Lab) startControlPlane(ctx context.Context) (err error) {
	if err := os.MkdirAll(l.LogDir, 0o755); err != nil {
		return err
	}
	if err := l.network.create(ctx); err != nil {
		return err
	}
	o := ControlPlaneOptions{
		Dir: filepath.Join(l.dir, "control-plane"), ControllerManager: true, Scheduler: true,
		programs: l.sandbox.Assets.Programs, logDir: l.LogDir, address: l.network.apiServer(), services: l.network.services(),
	}
	for index := range MaxNodes {
		o.nodes = append(o.nodes, nodeName(index))
	}
	l.ControlPlane, err = StartControlPlane(ctx, o)
	return err
}

// hook turns an action on a node into a hook of the simulator. Close reports its errors.
func (l *Lab) hook(ctx context.Context, action func(*Node, context.Context) error) func(simulator.VM) {
	return func(vm simulator.VM) {
		node := l.Node(vm.Name)
		if node == nil || node.sysfs != vm.Sysfs {
			return
		}
		// A hook is called long after the lab's start, whose context this is.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), startTimeout)
		defer cancel()
		if err := action(node, ctx); err != nil {
			progress("%s: %v", vm.Name, err)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.hookErrors = append(l.hookErrors, fmt.Errorf("%s: %w", vm.Name, err))
		}
	}
}

func (l *Lab) startNodes(ctx context.Context) error {
	if err := l.cgroup.create(); err != nil {
		return err
	}
	if err := l.cgroup.delegate(); err != nil {
		return err
	}
	l.cgroup.setWeight(2)
	if l.options.NetworkPods {
		if _, err := l.Kubectl(ctx, networkDaemonSet, "create", "--filename=-"); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, vm := range l.VCenters.Nodes() {
		node, err := l.newNode(vm)
		if err != nil {
			return errors.Join(err, group.Wait())
		}
		if vm.Power == "poweredOn" {
			group.Go(func() error {
				if err := node.boot(ctx); err != nil {
					return err
				}
				return l.WaitNodeReady(ctx, node.Name)
			})
		}
	}
	group.Go(func() error { return l.startSnapshotController(ctx) })
	return group.Wait()
}

// AddNode makes a node VM in the first vCenter, and boots it. Its name is node-N, and may be that of a destroyed one.
func (l *Lab) AddNode(spec simulator.VMSpec) (*Node, error) {
	spec.Node, spec.PoweredOff = true, true
	vm, err := l.Sim.AddVM(spec)
	if err != nil {
		return nil, err
	}
	node, err := l.newNode(vm)
	if err != nil {
		return nil, err
	}
	return node, l.Sim.PowerOn(vm.Name)
}

func (l *Lab) newNode(vm simulator.VM) (*Node, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	index := len(l.nodes)
	if index == MaxNodes || l.tokens[nodeUser(vm.Name)] == "" {
		return nil, fmt.Errorf("node VM %s: a lab has at most %d, named %s to %s", vm.Name, MaxNodes, nodeName(0), nodeName(MaxNodes-1))
	}
	n := &Node{
		Name: vm.Name, UUID: vm.UUID, lab: l, index: index, sysfs: vm.Sysfs,
		dir: filepath.Join(l.dir, nodeName(index)), logDir: filepath.Join(l.LogDir, vm.Name), cgroup: l.cgroup.child(nodeName(index)),
	}
	l.nodes = append(l.nodes, n)
	return n, n.provision(!l.options.NoProviderID)
}

// Node returns the newest node of that name, or nil.
func (l *Lab) Node(name string) *Node {
	for _, n := range slices.Backward(l.Nodes()) {
		if n.Name == name {
			return n
		}
	}
	return nil
}

// Nodes lists every node that the lab has had, oldest first.
func (l *Lab) Nodes() []*Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.nodes)
}

// WaitNodeReady waits until Kubernetes has the Node as Ready and has lifted its own taints for that.
func (l *Lab) WaitNodeReady(ctx context.Context, name string) error {
	return wait.Poll(ctx, func() error {
		node, err := l.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		tainted := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable
		})
		if !ready || tainted {
			return fmt.Errorf("node %s is not Ready", name)
		}
		return nil
	})
}

// Close ends the lab and removes its files. It also reports any node that failed to follow its VM.
func (l *Lab) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	var errs []error
	for _, n := range l.Nodes() {
		errs = append(errs, n.retire(ctx))
	}
	if l.ControlPlane != nil {
		l.Stop()
	}
	if l.webhook != nil {
		errs = append(errs, l.webhook.Close())
	}
	if l.VCenters != nil {
		errs = append(errs, l.VCenters.Close())
	}
	errs = append(errs, l.network.remove(ctx), l.cgroup.remove(ctx), os.RemoveAll(l.dir), os.RemoveAll(l.LogDir))
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(append(errs, l.hookErrors...)...)
}
