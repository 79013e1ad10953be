package node

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// sysfs tells of the node's disks. The kernel answers reads from its cache, so a hung disk blocks none.
type sysfs struct {
	root    string
	answers *answers
}

func newSysfs(root string) sysfs { return sysfs{root, &answers{byName: map[string]*answer{}}} }

func (s sysfs) path(elements ...string) string {
	return filepath.Join(s.root, filepath.Join(elements...))
}

// disk is a block device that shows an identity.
type disk struct {
	dir    string // in sysfs
	name   string // "sdb"
	number uint64
	uuid   string
}

func (d disk) path() string { return "/dev/" + d.name }

func (s sysfs) biosUUID() (string, error) {
	path := s.path("class/dmi/id/product_serial")
	serial, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading the VM's identity: %w; run the node plugin as root on a vSphere VM", err)
	}
	uuid, ok := parseProductSerial(string(serial))
	if !ok {
		return "", fmt.Errorf("%s holds %q, not a VMware serial; keep the node plugin off machines that are not vSphere VMs, "+
			"and leave SMBIOS.reflectHost and serialNumber unset on those that are", path, bytes.TrimSpace(serial))
	}
	return uuid, nil
}

// parseProductSerial gives the BIOS UUID. Unlike product_uuid, the serial is in vCenter's byte order on every VM.
func parseProductSerial(serial string) (string, bool) {
	digits, vmware := strings.CutPrefix(strings.TrimSpace(serial), "VMware-")
	id, ok := parseUUID(digits)
	if !vmware || !ok {
		return "", false
	}
	return id[:8] + "-" + id[8:12] + "-" + id[12:16] + "-" + id[16:20] + "-" + id[20:], true
}

var uuidSeparators = strings.NewReplacer("-", "", " ", "")

// parseUUID gives the 32 lower-case digits of a UUID in any of vSphere's spellings.
func parseUUID(text string) (string, bool) {
	id, err := hex.DecodeString(uuidSeparators.Replace(text))
	if err != nil || len(id) != 16 {
		return "", false
	}
	return hex.EncodeToString(id), true
}

func parseWWID(wwid string) (string, bool) {
	digits, naa := strings.CutPrefix(strings.TrimSpace(wwid), "naa.")
	if !naa {
		return "", false
	}
	return parseUUID(digits)
}

// parseUnitSerial reads SCSI's VPD page 0x80: a header of four bytes that ends in the length, then the serial.
func parseUnitSerial(page []byte) (string, bool) {
	if len(page) < 4 || page[1] != 0x80 {
		return "", false
	}
	end := 4 + int(binary.BigEndian.Uint16(page[2:]))
	if end > len(page) {
		return "", false
	}
	return parseUUID(string(bytes.TrimRight(page[4:end], "\x00")))
}

// attribute is "" for one that is missing or unreadable, as wwid is without disk.EnableUUID.
// Every stage reads one of each disk, so this takes three system calls where os.ReadFile takes about ten.
func attribute(dir, name string) string {
	fd, err := unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	var content [512]byte
	n, _ := unix.Read(fd, content[:])
	return string(content[:max(n, 0)])
}

// shownIdentity is "" for a device that shows none.
func shownIdentity(dir string) string {
	uuid, ok := parseWWID(attribute(dir, "device/wwid"))
	if !ok {
		uuid, _ = parseUnitSerial([]byte(attribute(dir, "device/vpd_pg80")))
	}
	return uuid
}

func isVirtualDisk(dir string) bool {
	return strings.TrimSpace(attribute(dir, "device/vendor")) == "VMware"
}

func deviceNumber(dir string) (uint64, error) {
	var major, minor uint32
	_, err := fmt.Sscanf(attribute(dir, "dev"), "%d:%d", &major, &minor)
	return unix.Mkdev(major, minor), err
}

// readDisk reports false for a device that has no identity, or that the kernel has given up on.
func (s sysfs) readDisk(dir, name string) (disk, bool) {
	number, err := deviceNumber(dir)
	if err != nil || givenUp(dir) {
		return disk{}, false
	}
	d := disk{dir: dir, name: name, number: number, uuid: shownIdentity(dir)}
	if d.uuid == "" && isVirtualDisk(dir) {
		d.uuid = s.answers.of(d)
	}
	if d.uuid == "" {
		return disk{}, false
	}
	return d, true
}

func givenUp(dir string) bool {
	return slices.Contains([]string{"offline", "transport-offline", "cancel", "deleted"}, strings.TrimSpace(attribute(dir, "device/state")))
}

func (s sysfs) disksWithUUID(uuid string) ([]disk, error) {
	block := s.path("block")
	entries, err := os.ReadDir(block)
	if err != nil {
		return nil, fmt.Errorf("listing the node's disks: %w", err)
	}
	var found []disk
	for _, entry := range entries {
		dir := filepath.Join(block, entry.Name())
		if shown := shownIdentity(dir); shown != uuid && (shown != "" || !isVirtualDisk(dir)) {
			continue
		}
		if d, ok := s.readDisk(dir, entry.Name()); ok && d.uuid == uuid {
			found = append(found, d)
		}
	}
	return found, nil
}

func (s sysfs) linkTo(number uint64) string {
	return s.path("dev/block", fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number)))
}

// hasLiveDevice is also true of a partition, a mapping or a disk without an identity.
func (s sysfs) hasLiveDevice(number uint64) bool {
	return attribute(s.linkTo(number), "dev") != "" && !givenUp(s.linkTo(number))
}

func (s sysfs) diskByNumber(number uint64) (disk, bool) {
	link := s.linkTo(number)
	target, err := os.Readlink(link)
	if err != nil {
		return disk{}, false
	}
	return s.readDisk(link, filepath.Base(target))
}

// holder is a device stacked on a disk.
type holder struct {
	name      string
	multipath bool
}

func (d disk) holders() []holder {
	entries, _ := os.ReadDir(filepath.Join(d.dir, "holders"))
	var holders []holder
	for _, entry := range entries {
		dir := filepath.Join(d.dir, "holders", entry.Name())
		h := holder{name: entry.Name(), multipath: strings.HasPrefix(attribute(dir, "dm/uuid"), "mpath-")}
		if mapping := strings.TrimSpace(attribute(dir, "dm/name")); mapping != "" {
			h.name += " (" + mapping + ")"
		}
		holders = append(holders, h)
	}
	return holders
}

// virtualSCSIHosts leaves out iSCSI and Fibre Channel hosts, which are other drivers' business.
func (s sysfs) virtualSCSIHosts() []string {
	class := s.path("class/scsi_host")
	entries, _ := os.ReadDir(class)
	var hosts []string
	for _, entry := range entries {
		dir := filepath.Join(class, entry.Name())
		switch strings.TrimSpace(attribute(dir, "proc_name")) {
		case "vmw_pvscsi", "mptspi", "mptsas":
			hosts = append(hosts, dir)
		}
	}
	return hosts
}

// devicesOf names the block devices of a SCSI host.
func (s sysfs) devicesOf(host string) (names []string) {
	// The host's entry is scsi_host/hostN in its own directory, beside its targets.
	entry, err := filepath.EvalSymlinks(host)
	if err != nil {
		return nil
	}
	paths, _ := fs.Glob(os.DirFS(filepath.Dir(filepath.Dir(entry))), "target*/*/block/*")
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

func trigger(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
