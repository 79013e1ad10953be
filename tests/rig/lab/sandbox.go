package lab

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/mount-utils"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
)

const (
	roleVariable    = "VMDK_LAB_ROLE"
	sandboxVariable = "VMDK_LAB_SANDBOX"
	roleInside      = "inside"
	roleJanitor     = "janitor"
	cgroupRecord    = "cgroup.json"
)

// A Sandbox is a set of PID, mount and network namespaces, with no route out, that holds any number of labs.
type Sandbox struct {
	Assets *Assets
	// Dir is the only directory on the host that the sandbox writes to.
	Dir    string
	Cgroup cgroup

	// The only ways in: ports on the host's loopback, which Lab.Expose serves.
	apiServerPort net.Listener
	vCenterPorts  [MaxVCenters]net.Listener
	labs          atomic.Int32
}

// RunSandboxed runs this program again, with the same arguments, inside a new sandbox, where its own call of
// RunSandboxed runs body. It returns the exit code. The name is that of the sandbox's directory in .lab.
// Every node there holds the extra images too.
//
// The end of body, or of either process by any means, kills everything in the sandbox. A third process
// waits for that and removes what the kernel does not: the cgroups, the loop devices and the directory.
func RunSandboxed(ctx context.Context, name string, body func(*Sandbox) int, extra ...Image) (int, error) {
	if IsLauncher() {
		return launch(ctx, name, extra)
	}
	s := &Sandbox{}
	if err := json.Unmarshal([]byte(os.Getenv(sandboxVariable)), s); err != nil {
		return 1, fmt.Errorf("read %s: %w", sandboxVariable, err)
	}
	if os.Getenv(roleVariable) == roleJanitor {
		_, _ = io.Copy(io.Discard, os.Stdin)
		return 0, sweep(ctx, s.Dir)
	}
	if err := s.furnish(ctx); err != nil {
		return 1, fmt.Errorf("set up the sandbox: %w", err)
	}
	return body(s), nil
}

// IsLauncher tells the process that the user started from the copies of it that RunSandboxed starts.
// Only the launcher has both the host's network and the last word.
func IsLauncher() bool { return os.Getenv(roleVariable) == "" }

// SandboxDir returns the directory of the sandbox with that name.
func SandboxDir(name string) (string, error) {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return "", fmt.Errorf("%q is no name for a lab: use lower-case letters, digits and dashes", name)
	}
	parent, err := sandboxesDir()
	return filepath.Join(parent, name), err
}

func sandboxesDir() (string, error) {
	root, err := repositoryRoot()
	return filepath.Join(root, ".lab"), err
}

// marker is unique to a sandbox. It names its cgroup, and is part of the path of each of its disks.
func marker(dir string) string {
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("vmdk-lab-%x", sum[:6])
}

func launch(ctx context.Context, name string, extra []Image) (code int, err error) {
	s := &Sandbox{}
	if s.Dir, err = SandboxDir(name); err != nil {
		return 1, err
	}
	if s.Assets, err = Prepare(ctx, extra...); err != nil {
		return 1, err
	}
	for _, store := range s.Assets.Stores {
		inUse, err := lockPath(store, unix.LOCK_SH)
		if err != nil {
			return 1, err
		}
		defer func() { _ = inUse.Close() }()
	}
	parent, err := ownCgroup()
	if err != nil {
		return 1, err
	}
	s.Cgroup = parent.child(marker(s.Dir))
	release, err := s.claim(ctx)
	if err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, release()) }()

	inside, err := s.command(ctx, roleInside)
	if err != nil {
		return 1, err
	}
	for _, each := range s.hostPorts() {
		port, err := each.listen()
		if err != nil {
			return 1, err
		}
		defer func() { _ = port.Close() }()
		inside.ExtraFiles = append(inside.ExtraFiles, port)
	}
	inside.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET}
	err = child.Run(inside)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(1, exit.ExitCode()), nil
	}
	return 0, err
}

// claim makes the directory and the cgroup, and starts the janitor that removes them on release or on a crash.
func (s *Sandbox) claim(ctx context.Context) (release func() error, err error) {
	if err := sweepAbandoned(ctx); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := lockPath(s.Dir, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return nil, fmt.Errorf("a lab is running in %s already: %w", s.Dir, err)
	}
	defer func() { _ = lock.Close() }()
	janitor, err := s.command(context.WithoutCancel(ctx), roleJanitor)
	if err != nil {
		return nil, err
	}
	janitor.ExtraFiles = []*os.File{lock}
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // A signal to our process group must miss it.
	alive, err := janitor.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := janitor.Start(); err != nil {
		return nil, err
	}
	release = func() error {
		_ = alive.Close()
		return janitor.Wait()
	}
	if err := s.createCgroup(); err != nil {
		return nil, errors.Join(err, release())
	}
	return release, nil
}

func (s *Sandbox) createCgroup() error {
	record, err := json.Marshal(s.Cgroup)
	if err != nil {
		return err
	}
	if err := writeFiles(s.Dir, map[string]string{cgroupRecord: string(record)}); err != nil {
		return err
	}
	if err := s.Cgroup.create(); err != nil {
		return err
	}
	// By default, whole clusters would get the share of a single process, and miss their leases beside a compiler.
	s.Cgroup.setWeight(4)
	return s.Cgroup.delegate()
}

func (s *Sandbox) command(ctx context.Context, role string) (*exec.Cmd, error) {
	spec, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), roleVariable+"="+role, sandboxVariable+"="+string(spec))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd, nil
}

// stateDir is a tmpfs, so that nothing in a lab waits for the host's disk.
func (s *Sandbox) stateDir() string { return filepath.Join(s.Dir, "state") }

// furnish makes the fresh namespaces usable.
func (s *Sandbox) furnish(ctx context.Context) error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside a sandbox; unset it", roleVariable)
	}
	if err := s.inheritHostPorts(); err != nil {
		return err
	}
	group := s.Cgroup.child("control")
	if err := group.create(); err != nil {
		return err
	}
	group.setWeight(4)
	if err := group.join(); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	if err := s.dropTemporaryMounts(); err != nil {
		return err
	}
	if err := os.Mkdir(s.stateDir(), 0o755); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", s.stateDir(), "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mount %s: %w", s.stateDir(), err)
	}
	if err := writeExisting("/proc/sys/net/ipv4/ip_forward", "1"); err != nil {
		return err
	}
	return run(ctx, "ip", "link", "set", "lo", "up")
}

// dropTemporaryMounts lets go of this namespace's copies of the mounts of other tests, whose devices they would keep busy.
func (s *Sandbox) dropTemporaryMounts() error {
	mounts, err := mount.ParseMountInfo("/proc/self/mountinfo")
	for _, m := range mounts {
		if strings.HasPrefix(m.Source, "/dev/loop") && strings.HasPrefix(m.MountPoint, os.TempDir()+"/") && !strings.HasPrefix(s.Dir, m.MountPoint) {
			_ = unix.Unmount(m.MountPoint, unix.MNT_DETACH) // It may have gone with its parent.
		}
	}
	return err
}
