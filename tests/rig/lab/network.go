package lab

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
)

// A network is the addresses of one lab, 10.N.0.0/16. Its bridge, the control plane and the simulator are in
// the sandbox's own namespace, and each node has another.
type network byte

// MaxNodes is how many nodes a lab can have in its life.
const MaxNodes = 20

func (n network) address(third, fourth int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n), byte(third), byte(fourth)})
}

func (n network) bridge() string             { return fmt.Sprintf("lab%d", n) }
func (n network) link(node int) string       { return fmt.Sprintf("lab%dn%d", n, node) }
func (n network) gateway() netip.Addr        { return n.address(0, 1) }
func (n network) node(node int) netip.Addr   { return n.address(0, 10+node) }
func (n network) pods(node int) netip.Prefix { return netip.PrefixFrom(n.address(100+node, 0), 24) }
func (n network) services() netip.Prefix     { return netip.PrefixFrom(n.address(1, 0), 24) }

// apiServer is the address of the Service "kubernetes". Serving on it spares the lab kube-proxy.
func (n network) apiServer() netip.AddrPort { return netip.AddrPortFrom(n.address(1, 1), 443) }

// vCenter is the gateway's address for the first, which has the index 0.
func (n network) vCenter(index int) netip.AddrPort {
	return netip.AddrPortFrom(n.address(0, 1+index), 443)
}

func (n network) create(ctx context.Context) error {
	commands := []string{
		// A bridge without an address of its own takes one from its ports, which come and go.
		fmt.Sprintf("link add %s address 02:00:00:00:%02x:ff up type bridge", n.bridge(), byte(n)),
		fmt.Sprintf("address add %s/24 dev %s", n.gateway(), n.bridge()),
		fmt.Sprintf("address add %s/32 dev %s", n.apiServer().Addr(), n.bridge()),
	}
	for index := 1; index < MaxVCenters; index++ {
		commands = append(commands, fmt.Sprintf("address add %s/32 dev %s", n.vCenter(index).Addr(), n.bridge()))
	}
	for node := range MaxNodes {
		commands = append(commands, fmt.Sprintf("route add %s via %s", n.pods(node), n.node(node)))
	}
	return ipBatch(exec.CommandContext(ctx, "ip", "-batch", "-"), commands...)
}

func (n network) remove(ctx context.Context) error {
	return run(ctx, "ip", "link", "delete", n.bridge())
}

// plug connects the network namespace of process pid to the bridge.
func (n network) plug(ctx context.Context, node, pid int) error {
	err := ipBatch(exec.CommandContext(ctx, "ip", "-batch", "-"),
		fmt.Sprintf("link add %s type veth peer name eth0 address 02:00:00:00:%02x:%02x netns %d", n.link(node), byte(n), node, pid),
		fmt.Sprintf("link set %s master %s up", n.link(node), n.bridge()))
	if err != nil {
		return err
	}
	return ipBatch(exec.CommandContext(ctx, "nsenter", "--net", "--target", strconv.Itoa(pid), "ip", "-batch", "-"),
		"link set lo up",
		"link set eth0 up",
		fmt.Sprintf("address add %s/24 dev eth0", n.node(node)),
		fmt.Sprintf("route add default via %s", n.gateway()))
}

func (n network) unplug(ctx context.Context, node int) error {
	return run(ctx, "ip", "link", "delete", n.link(node))
}

func ipBatch(ip *exec.Cmd, commands ...string) error {
	ip.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := child.Output(ip)
	return err
}
