package node

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// sysfs is the directory where sysfs is mounted. The kernel answers reads from its cache, so a hung disk blocks none.
type sysfs string

// disk is a block device that shows an identity.
type disk struct {
	dir    string // in sysfs
	name   string // "sdb"
	number uint64
	uuid   string
}

func (d disk) path() string { return "/dev/" + d.name }

func (s sysfs) biosUUID() (string, error) {
	path := filepath.Join(string(s), "class/dmi/id/product_serial")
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

// identity is "" for a device that shows none.
func identity(dir string) string {
	uuid, ok := parseWWID(attribute(dir, "device/wwid"))
	if !ok {
		uuid, _ = parseUnitSerial([]byte(attribute(dir, "device/vpd_pg80")))
	}
	return uuid
}

// readDisk reports false for a device that has no identity, or that the kernel has given up on.
func readDisk(dir, name string) (disk, bool) {
	uuid := identity(dir)
	var major, minor uint32
	if _, err := fmt.Sscanf(attribute(dir, "dev"), "%d:%d", &major, &minor); err != nil || uuid == "" || givenUp(dir) {
		return disk{}, false
	}
	return disk{dir: dir, name: name, number: unix.Mkdev(major, minor), uuid: uuid}, true
}

func givenUp(dir string) bool {
	return slices.Contains([]string{"offline", "transport-offline", "cancel", "deleted"}, strings.TrimSpace(attribute(dir, "device/state")))
}

func (s sysfs) disksWithUUID(uuid string) ([]disk, error) {
	block := filepath.Join(string(s), "block")
	entries, err := os.ReadDir(block)
	if err != nil {
		return nil, fmt.Errorf("listing the node's disks: %w", err)
	}
	var found []disk
	for _, entry := range entries {
		dir := filepath.Join(block, entry.Name())
		if identity(dir) != uuid {
			continue
		}
		if d, ok := readDisk(dir, entry.Name()); ok && d.uuid == uuid {
			found = append(found, d)
		}
	}
	return found, nil
}

func (s sysfs) linkTo(number uint64) string {
	return filepath.Join(string(s), "dev/block", fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number)))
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
	return readDisk(link, filepath.Base(target))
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
	class := filepath.Join(string(s), "class/scsi_host")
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

func trigger(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
