//go:build guest

package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/fakekubelet"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// monitor speaks QMP to the QEMU that we run in.
type monitor struct {
	requests *json.Encoder
	replies  *json.Decoder
	// deleting holds the devices that QEMU has removed but not yet let go of.
	deleting map[string]bool
}

type arguments map[string]any

var (
	qemu                   *monitor
	usedDisks, controllers int
)

func openMonitor(path string) (*monitor, error) {
	port, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	m := &monitor{json.NewEncoder(port), json.NewDecoder(port), map[string]bool{}}
	return m, m.call("qmp_capabilities", arguments{})
}

func (m *monitor) call(command string, args arguments) error {
	if err := m.requests.Encode(arguments{"execute": command, "arguments": args}); err != nil {
		return err
	}
	// The greeting and events have neither field.
	for {
		var reply struct {
			Return, Error json.RawMessage
			Event         string
			Data          struct{ Device string }
		}
		if err := m.replies.Decode(&reply); err != nil || reply.Return != nil {
			return err
		}
		if reply.Error != nil {
			return fmt.Errorf("%s: %s", command, reply.Error)
		}
		if reply.Event == "DEVICE_DELETED" {
			delete(m.deleting, reply.Data.Device)
		}
	}
}

func glob(pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	return paths
}

func write(t *testing.T, path, value string) {
	require.NoError(t, os.WriteFile(path, []byte(value), 0))
}

func command(t *testing.T, program string, args ...string) {
	_, err := child.Output(exec.Command(program, args...))
	require.NoError(t, err)
}

// addController hot-adds a PVSCSI controller, and gives its bus.
func addController(t *testing.T) int {
	controllers++
	require.NoError(t, qemu.call("device_add", arguments{"driver": "pvscsi", "id": fmt.Sprint("scsi", controllers)}))
	wait.Until(t, "the controller appears", func() bool { return len(glob("/sys/class/scsi_host/*")) > controllers })
	return controllers
}

// addDeafController is addController for one whose hot-plug events never reach the kernel.
func addDeafController(t *testing.T) int {
	const events = "/sys/module/vmw_pvscsi/parameters/use_msg"
	write(t, events, "N")
	defer write(t, events, "Y")
	return addController(t)
}

type disk struct {
	t       *testing.T
	name    string // of its file, and in QEMU
	uuid    string
	plugged bool
	// scsi2 has it report SCSI-2, as the disks of old virtual hardware do.
	scsi2 bool
}

func newDisk(t *testing.T) *disk {
	d := &disk{t: t, name: fmt.Sprint("disk", usedDisks), uuid: fmt.Sprintf("6000c29%09x0123456789abcdef", usedDisks)}
	usedDisks++
	require.NoError(t, qemu.call("blockdev-add", arguments{
		"driver": "file", "node-name": d.name, "filename": d.name, "cache": arguments{"no-flush": true},
	}))
	t.Cleanup(func() {
		if d.plugged {
			d.unplug()
		}
		if name := d.kernelName(); name != "" {
			// The kernel may be removing it too.
			_ = os.WriteFile("/sys/block/"+name+"/device/delete", []byte("1"), 0)
		}
		d.awaitGone()
	})
	return d
}

// plug does not wait for the kernel. QEMU's WWN has room for only half of the UUID, so the serial carries it.
func (d *disk) plug(bus, unit int) *disk {
	if id := d.name + "-device"; qemu.deleting[id] {
		wait.Until(d.t, "QEMU frees the drive", func() bool { return qemu.call("query-status", arguments{}) == nil && !qemu.deleting[id] })
	}
	device := arguments{
		"driver": "scsi-hd", "id": d.name + "-device", "drive": d.name, "bus": fmt.Sprintf("scsi%d.0", bus), "scsi-id": unit,
		"vendor": "VMware", "product": "Virtual disk", "serial": d.uuid, "device_id": d.name, "wwn": "0x" + d.uuid[:16],
	}
	if d.scsi2 {
		// The revision is the one place where sysfs shows which disk it is.
		device["scsi_version"], device["ver"] = 2, d.revision()
	}
	require.NoError(d.t, qemu.call("device_add", device))
	d.plugged = true
	return d
}

func (d *disk) revision() string { return "#" + d.uuid[13:16] }

func (d *disk) unplug() {
	qemu.deleting[d.name+"-device"] = true
	require.NoError(d.t, qemu.call("device_del", arguments{"id": d.name + "-device"}))
	d.plugged = false
}

func (d *disk) resize(size int64) {
	require.NoError(d.t, qemu.call("block_resize", arguments{"node-name": d.name, "size": size}))
}

// kernelName is "sdb" or the like, or "" while the kernel does not know the disk.
func (d *disk) kernelName() string {
	for _, dir := range glob("/sys/block/sd*") {
		revision, _ := os.ReadFile(dir + "/device/rev")
		if serial, _ := os.ReadFile(dir + "/device/vpd_pg80"); strings.Contains(string(serial), d.uuid) || strings.HasPrefix(string(revision), d.revision()) {
			return filepath.Base(dir)
		}
	}
	return ""
}

func (d *disk) awaitName() string {
	wait.Until(d.t, "the disk appears", func() bool { return d.kernelName() != "" && len(glob("/dev/"+d.kernelName())) == 1 })
	return d.kernelName()
}

func (d *disk) awaitGone() {
	wait.Until(d.t, "the disk goes", func() bool { return d.kernelName() == "" })
}

// node is a kubelet with the shipped plugin, on its default /sys.
type node struct {
	*fakekubelet.Kubelet
	kill func()
}

func newNode(t *testing.T) *node {
	// A failed test leaves mounts behind, which go with the VM.
	dir, err := os.MkdirTemp("", "kubelet")
	require.NoError(t, err)
	n := &node{Kubelet: &fakekubelet.Kubelet{Dir: dir}, kill: func() {}}
	n.restart(t)
	return n
}

// restart is a crash.
func (n *node) restart(t *testing.T, flags ...string) {
	n.kill()
	n.kill = n.RunPlugin(t, "vmdk-csi", flags...).Kill
}

// inUse gives a volume in which the pod "a" has stored its disk's name.
func (n *node) inUse(d *disk, fsType string) *fakekubelet.Volume {
	v := n.Volume(d.uuid, fsType).MadeBlank()
	v.SetUp(d.t, "a")
	require.NoError(d.t, v.Write("a", d.name))
	return v
}

func forEachKind(t *testing.T, test func(t *testing.T, n *node, fsType string)) {
	n := newNode(t)
	for _, fsType := range []string{"ext4", "xfs", fakekubelet.Block} {
		t.Run(fsType, func(t *testing.T) { test(t, n, fsType) })
	}
}
