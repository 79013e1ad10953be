package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"strconv"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// An Order is what another process asks of a running lab.
type Order struct {
	// Action is "power off", "power on", "kubelet stop", "kubelet start", "host kill", "host isolate",
	// "host restore", "vcenter down" or "vcenter up".
	Action string
	// Target is the node, the host, or the number of a vCenter. For vCenters, none means all.
	Target string
	// From is what "host isolate" cuts the host off from.
	From simulator.Isolation
}

type remote struct{ lab *Lab }

// Obey has the form that net/rpc asks for.
func (r remote) Obey(o Order, _ *struct{}) error {
	switch subject, _, _ := strings.Cut(o.Action, " "); subject {
	case "host":
		return r.obeyOnHost(o)
	case "vcenter":
		return r.obeyOnVCenter(o)
	}
	return r.obeyOnNode(o)
}

func (r remote) obeyOnHost(o Order) error {
	sim := r.lab.VCenters.SimOfHost(o.Target)
	if sim == nil {
		return fmt.Errorf("no host is named %q", o.Target)
	}
	switch o.Action {
	case "host kill":
		return sim.KillHost(o.Target)
	case "host isolate":
		return sim.IsolateHostFrom(o.Target, o.From)
	case "host restore":
		return sim.RestoreHost(o.Target)
	}
	return fmt.Errorf("unknown action %q", o.Action)
}

func (r remote) obeyOnVCenter(o Order) error {
	sims := r.lab.VCenters.Sims
	if o.Target != "" {
		number, err := strconv.Atoi(o.Target)
		if err != nil || number < 1 || number > len(sims) {
			return fmt.Errorf("there is no vCenter %q; they are numbered from 1, and this lab has %d", o.Target, len(sims))
		}
		sims = sims[number-1 : number]
	}
	for _, sim := range sims {
		sim.SetOutage(o.Action == "vcenter down")
	}
	return nil
}

func (r remote) obeyOnNode(o Order) error {
	node := r.lab.Node(o.Target)
	if node == nil {
		return fmt.Errorf("there is no node %q; the nodes are %s to %s", o.Target, nodeName(0), nodeName(len(r.lab.Nodes())-1))
	}
	// Of a VM that has been destroyed, any vCenter says so.
	switch sim := cmp.Or(r.lab.VCenters.SimOf(node.Name), r.lab.Sim); o.Action {
	case "power off":
		return sim.PowerOff(node.Name)
	case "power on":
		return sim.PowerOn(node.Name)
	case "kubelet stop":
		return node.StopKubelet()
	case "kubelet start":
		return node.StartKubelet()
	}
	return fmt.Errorf("unknown action %q", o.Action)
}

// Violations has the form that net/rpc asks for.
func (r remote) Violations(_ struct{}, found *[]simulator.Violation) error {
	*found = r.lab.VCenters.Violations()
	return nil
}

// TakeOrders lets other processes use Send and Violations, for as long as the sandbox lives. Only one lab in a sandbox can.
func (l *Lab) TakeOrders() error {
	server := rpc.NewServer()
	if err := server.RegisterName("Lab", remote{l}); err != nil {
		return err
	}
	return withOrderSocket(l.sandbox.Dir, func(path string) error {
		listener, err := net.Listen("unix", path)
		if err == nil {
			go server.Accept(listener)
		}
		return err
	})
}

// Send has the lab in the named sandbox carry an order out.
func Send(ctx context.Context, name string, o Order) error {
	dir, err := SandboxDir(name)
	if err != nil {
		return err
	}
	return call(ctx, dir, "Lab.Obey", o, &struct{}{})
}

// Violations returns what the vCenters of the lab in the named sandbox have recorded.
func Violations(ctx context.Context, name string) ([]simulator.Violation, error) {
	dir, err := SandboxDir(name)
	if err != nil {
		return nil, err
	}
	var found []simulator.Violation
	if err := call(ctx, dir, "Lab.Violations", struct{}{}, &found); err != nil {
		return nil, err
	}
	return found, nil
}

func call[Request, Reply any](ctx context.Context, dir, method string, request Request, reply *Reply) error {
	var client *rpc.Client
	err := withOrderSocket(dir, func(path string) (err error) {
		client, err = rpc.Dial("unix", path)
		return err
	})
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("the lab takes orders only from root: %w", err)
	}
	if err != nil {
		return fmt.Errorf("no lab is up in %s; start one with make lab", dir)
	}
	defer func() { _ = client.Close() }()
	select {
	case done := <-client.Go(method, request, reply, nil).Done:
		return done.Error
	case <-ctx.Done():
		return ctx.Err()
	}
}

// withOrderSocket reaches the socket through a descriptor, since its real path may exceed the 107 bytes allowed.
func withOrderSocket(dir string, use func(path string) error) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = d.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/orders.sock", d.Fd()))
}
