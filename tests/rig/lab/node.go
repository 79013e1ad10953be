package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/mount-utils"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
)

// A Node is the guest of one simulated VM: containerd and kubelet, in namespaces of their own.
// The VM and the Kubernetes Node have its name.
type Node struct {
	Name string
	// UUID is the VM's BIOS UUID, and so the CSI node ID.
	UUID string

	lab    *Lab
	index  int
	sysfs  string
	dir    string
	logDir string
	cgroup cgroup

	mu      sync.Mutex
	guest   *guest // nil while the VM is off, and during its boot time
	booted  time.Time
	retired bool
}

// A guest is a running boot.sh.
type guest struct {
	*child.Process
	commands io.Writer
	answers  *bufio.Reader
	mu       sync.Mutex
}

func (g *guest) order(command string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, err := fmt.Fprintln(g.commands, command)
	if err == nil {
		_, err = g.answers.ReadString('\n')
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, child.Tail(g.Log, 15))
	}
	return nil
}

// boot starts the guest, unless it runs.
func (n *Node) boot(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.guest != nil || n.retired {
		return nil
	}
	if err := n.cgroup.create(); err != nil {
		return err
	}
	cmd := exec.Command("bash", append([]string{"boot.sh", "join"}, n.cgroup.dirs()...)...)
	cmd.Dir = n.dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "KUBELET=" + n.lab.sandbox.Assets.Programs["kubelet"],
		"NODE_NAME=" + n.Name, "NODE_IP=" + n.lab.network.node(n.index).String(), "NODE_SYSFS=" + n.sysfs, "NODE_LOGS=" + n.logDir,
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Setsid:     true,
	}
	commands, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	first, err := child.Start(cmd, filepath.Join(n.logDir, "boot.log"))
	if err != nil {
		return err
	}
	n.booted = time.Now()
	n.guest = &guest{Process: first, commands: commands, answers: bufio.NewReader(answers)}
	if err := n.lab.network.plug(ctx, n.index, cmd.Process.Pid); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(commands); err != nil {
		return err
	}
	return n.guest.order("start-kubelet")
}

// halt kills the guest, if it runs. The simulator has cut its disks by then.
func (n *Node) halt(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.guest == nil {
		return nil
	}
	// The link goes first, since a machine that loses power closes no connection.
	err := n.lab.network.unplug(ctx, n.index)
	n.guest.Kill()
	n.guest = nil
	return errors.Join(err, n.cgroup.remove(ctx), detachOrphanedLoops(marker(n.lab.sandbox.Dir)))
}

// retire halts the guest for good, whatever tasks vCenter still has queued.
func (n *Node) retire(ctx context.Context) error {
	n.mu.Lock()
	n.retired = true
	n.mu.Unlock()
	return n.halt(ctx)
}

// setFrozen stops or resumes every process of the guest.
func (n *Node) setFrozen(frozen bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.guest == nil:
		return nil
	case frozen:
		return n.cgroup.write("cgroup.freeze", "1")
	default:
		return n.cgroup.write("cgroup.freeze", "0")
	}
}

func (n *Node) running() (*guest, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.guest == nil {
		return nil, fmt.Errorf("%s is powered off, or has yet to boot", n.Name)
	}
	return n.guest, nil
}

// Booted is when the node last started its processes, which is after the simulator's BootTime.
func (n *Node) Booted() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.booted
}

// StopKubelet stops kubelet alone, until StartKubelet or the next boot. The containers go on.
func (n *Node) StopKubelet() error { return n.order("stop-kubelet") }

// StartKubelet starts kubelet, unless it runs.
func (n *Node) StartKubelet() error { return n.order("start-kubelet") }

func (n *Node) order(command string) error {
	g, err := n.running()
	if err != nil {
		return err
	}
	return g.order(command)
}

// Run runs one of the host's programs inside the node, and returns its standard output.
func (n *Node) Run(ctx context.Context, command ...string) (string, error) {
	g, err := n.running()
	if err != nil {
		return "", err
	}
	args := []string{"--target", strconv.Itoa(g.PID()), "--mount", "--net", "--pid", "--uts", "--ipc", "--"}
	return child.Output(exec.CommandContext(ctx, "nsenter", append(args, command...)...))
}

// Mounts lists what is mounted on the node, outside its containers.
func (n *Node) Mounts() ([]mount.MountInfo, error) {
	g, err := n.running()
	if err != nil {
		return nil, err
	}
	return mount.ParseMountInfo(fmt.Sprintf("/proc/%d/mountinfo", g.PID()))
}

// Path returns where this process finds a path below the node's /var/lib or /var/log, also while the node is off.
// What the node has mounted there does not show.
func (n *Node) Path(path string) string {
	return filepath.Join(n.dir, strings.TrimPrefix(path, "/var/"))
}

// KubeletLog returns kubelet's log, over all boots.
func (n *Node) KubeletLog() (string, error) {
	log, err := os.ReadFile(filepath.Join(n.logDir, "kubelet.log"))
	return string(log), err
}
