package node_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/vmdk-csi/vmdk-csi/pkg/node"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/asroot"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/guestdisk"
)

const (
	mib      = 1 << 20
	gib      = 1 << 30
	tib      = 1 << 40
	biosUUID = "420e3f74-ea84-f9a2-7736-6106bb5dbf6b"
	block    = fakekubelet.Block
	// impatient is the plugin's timeout while a test waits for it to give up.
	impatient = 100 * time.Millisecond
)

var requireRefusal = fakekubelet.RequireRefusal

func TestMain(m *testing.M) { asroot.RunInOwnMounts(m) }

// machine is a node VM: loop devices for disks, the Node service behind gRPC, and a kubelet.
type machine struct {
	*fakekubelet.Kubelet
	t        testing.TB
	guest    *guestdisk.Guest
	sysfs    string
	metrics  *prometheus.Registry
	stop     func()
	nextUnit int
}

// newMachine needs root only once a disk is plugged in.
func newMachine(t testing.TB) *machine {
	// The test's own directory has a name too long for a socket.
	dir, err := os.MkdirTemp("", "node")
	require.NoError(t, err)
	m := &machine{t: t, Kubelet: &fakekubelet.Kubelet{Dir: dir}, sysfs: filepath.Join(dir, "sys")}
	m.guest, err = guestdisk.New(m.sysfs, biosUUID)
	require.NoError(t, err)
	t.Cleanup(func() {
		m.powerCut()
		require.NoError(t, os.RemoveAll(dir))
	})
	m.restart(time.Minute)
	return m
}

// restart replaces the plugin with one that remembers nothing.
func (m *machine) restart(timeout time.Duration) { m.serve(node.Options{Timeout: timeout}) }

// counted adds up the plugin's counters that have this text in their name or a label.
func (m *machine) counted(text string) (sum float64) {
	families, err := m.metrics.Gather()
	require.NoError(m.t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if strings.Contains(family.GetName()+fmt.Sprint(metric.GetLabel()), text) {
				sum += metric.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func (m *machine) serve(o node.Options) {
	if m.stop != nil {
		m.stop()
	}
	m.metrics = prometheus.NewRegistry()
	o.Sysfs, o.Metrics, o.DriverName = m.sysfs, m.metrics, fakekubelet.DriverName
	service, err := node.New(o)
	require.NoError(m.t, err)
	ctx, cancel := context.WithCancel(m.t.Context())
	var running sync.WaitGroup
	running.Go(func() { service.Run(ctx) })
	m.stop = func() {
		cancel()
		running.Wait()
	}
	m.t.Cleanup(m.stop)
	socket := filepath.Join(m.Dir, rand.Text())
	listener, err := net.Listen("unix", socket)
	require.NoError(m.t, err)
	server := grpc.NewServer()
	csi.RegisterNodeServer(server, service)
	go func() { _ = server.Serve(listener) }()
	m.t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(m.t, err)
	m.t.Cleanup(func() { _ = conn.Close() })
	m.Node = csi.NewNodeClient(conn)
}

// powerCut loses what was not synced, and leaves only the directories.
func (m *machine) powerCut() {
	require.NoError(m.t, m.guest.PowerOff())
	for _, mount := range slices.Backward(m.mounts()) {
		require.NoError(m.t, unix.Unmount(mount.Mountpoint, unix.MNT_DETACH))
	}
}

func (m *machine) mounts() []*mountinfo.Info {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(m.Dir))
	require.NoError(m.t, err)
	return mounts
}

// disk is a virtual disk, attached or not.
type disk struct {
	guestdisk.Disk
	t testing.TB
}

func newDisk(t testing.TB, size int64) *disk {
	asroot.Require(t)
	d := &disk{t: t, Disk: guestdisk.Disk{File: filepath.Join(t.TempDir(), "flat.vmdk"), UUID: newUUID()}}
	require.NoError(t, errors.Join(os.WriteFile(d.File, nil, 0o600), os.Truncate(d.File, size)))
	return d
}

// newDiskInMemory can be larger than a file of the test's directory.
func newDiskInMemory(t testing.TB, size int64) *disk {
	d := newDisk(t, 0)
	mountMemory(t, filepath.Dir(d.File), "")
	require.NoError(t, errors.Join(os.WriteFile(d.File, nil, 0o600), os.Truncate(d.File, size)))
	return d
}

func mountMemory(t testing.TB, dir, options string) {
	require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, options))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}

func newUUID() string { return fmt.Sprintf("6000c29%x", rand.Text())[:32] }

// smallest is a size that the file system accepts.
func smallest(fsType string) int64 {
	if fsType == "xfs" {
		return 320 * mib
	}
	return 32 * mib
}

func (m *machine) plug(d *disk) *disk {
	d.Unit, m.nextUnit = m.nextUnit, m.nextUnit+1
	require.NoError(m.t, m.guest.Plug(d.Disk))
	return d
}

func (m *machine) unplug(d *disk) { require.NoError(m.t, m.guest.Unplug(d.Bus, d.Unit)) }

func (m *machine) device(d *disk) string { return m.guest.Device(d.Bus, d.Unit) }

func (m *machine) inSysfs(d *disk, name string) string {
	return filepath.Join(m.sysfs, "block", filepath.Base(m.device(d)), name)
}

func (m *machine) grow(d *disk, size int64) {
	require.NoError(m.t, errors.Join(os.Truncate(d.File, size), m.guest.Grown(d.Bus, d.Unit)))
}

// newVolume attaches a blank disk.
func (m *machine) newVolume(fsType string, mountFlags ...string) (*fakekubelet.Volume, *disk) {
	d := m.plug(newDisk(m.t, smallest(fsType)))
	return m.Volume(d.UUID, fsType, mountFlags...).MadeBlank(), d
}

// inUse gives a volume in which the pod "a" has stored "precious".
func (m *machine) inUse(fsType string) (*fakekubelet.Volume, *disk) {
	v, d := m.newVolume(fsType)
	v.SetUp(m.t, "a")
	require.NoError(m.t, v.Write("a", "precious"))
	if fsType == block {
		// Kubelet keeps a raw volume's device open, so that its number goes to no other disk.
		device, err := os.Open(m.device(d))
		require.NoError(m.t, err)
		m.t.Cleanup(func() { _ = device.Close() })
	}
	return v, d
}

// clone copies what has reached the disk, as a snapshot does.
func (d *disk) clone() *disk {
	copied := newDisk(d.t, 0)
	command(d.t, "cp", "--sparse=always", d.File, copied.File)
	return copied
}

func (d *disk) write(offset int64, content []byte) {
	file, err := os.OpenFile(d.File, os.O_WRONLY, 0)
	require.NoError(d.t, err)
	_, err = file.WriteAt(content, offset)
	require.NoError(d.t, errors.Join(err, file.Close()))
}

func (d *disk) checksum() uint32 {
	file, err := os.Open(d.File)
	require.NoError(d.t, err)
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, file)
	require.NoError(d.t, errors.Join(err, file.Close()))
	return sum.Sum32()
}

func command(t testing.TB, program string, args ...string) string {
	t.Helper()
	output, err := child.Output(exec.Command(program, args...))
	require.NoError(t, err)
	return output
}

// replaceTool puts a shell script in a program's place until restore is called. The script finds the program in $real.
func replaceTool(t *testing.T, program, script string) (restore func()) {
	real, err := exec.LookPath(program)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), program)
	require.NoError(t, os.WriteFile(path, []byte(strings.Join([]string{"#!/bin/sh", "real=" + real, script, ""}, "\n")), 0o700))
	t.Setenv("PATH", filepath.Dir(path)+":"+os.Getenv("PATH"))
	return func() { require.NoError(t, os.Remove(path)) }
}

// forEach runs a subtest on a new machine for each kind of volume.
func forEach(t *testing.T, fsTypes []string, test func(t *testing.T, m *machine, fsType string)) {
	for _, fsType := range fsTypes {
		t.Run(fsType, func(t *testing.T) { test(t, newMachine(t), fsType) })
	}
}

var (
	fileSystems = []string{"ext4", "xfs"}
	allKinds    = []string{"ext4", "xfs", block}
)

// ioctl sends a request that takes a pointer to a number to the file system at path.
func ioctl(t testing.TB, path string, request uint, value int) {
	dir, err := os.Open(path)
	require.NoError(t, err)
	require.NoError(t, errors.Join(unix.IoctlSetPointerInt(int(dir.Fd()), request, value), dir.Close()))
}

// freeze is a backup hook's fsfreeze. A test that fails before the thaw leaves no frozen device behind.
func (m *machine) freeze(path string) (thaw func()) {
	const fiFreeze, fiThaw = 0xc0045877, 0xc0045878
	entry, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	require.NoError(m.t, err)
	ioctl(m.t, path, fiFreeze, 0)
	spare := m.t.TempDir()
	m.t.Cleanup(func() {
		if m.t.Failed() && unix.Mount(entry[0].Source, spare, entry[0].FSType, 0, "") == nil {
			_ = child.Run(exec.Command("fsfreeze", "--unfreeze", spare))
			_ = unix.Unmount(spare, unix.MNT_DETACH)
		}
	})
	return func() { ioctl(m.t, path, fiThaw, 0) }
}

// requireSound runs the file system's own check on a disk that is not mounted.
func (m *machine) requireSound(d *disk, fsType string) {
	if fsType == "xfs" {
		command(m.t, "xfs_repair", "-n", m.device(d))
	} else {
		command(m.t, "e2fsck", "-fn", m.device(d))
	}
}

// extField gives a line of dumpe2fs, such as "Block size".
func (m *machine) extField(d *disk, name string) string {
	_, rest, _ := strings.Cut(command(m.t, "dumpe2fs", "-h", m.device(d)), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}
