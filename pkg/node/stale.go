package node

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/klog/v2"
)

// A SCSI device outlives its disk when the kernel misses the removal, or sets the device offline after errors.
// A scan passes over its slot, so the next disk there stays unseen until the device is deleted.

// refreshDevices finds the disks whose hot-plug the kernel missed, the wanted one among them. Any step can hang,
// so nobody waits for it, and each device and host is on its own.
func (s *Service) refreshDevices(wanted string) {
	for _, host := range s.sysfs.virtualSCSIHosts() {
		scan := func() {
			s.stuck.DoChan("scan "+host, func() (any, error) {
				if err := trigger(host, "scan", "- - -"); err != nil {
					klog.ErrorS(err, "Cannot scan a SCSI host")
				}
				return nil, nil
			})
		}
		scan()
		for _, name := range s.sysfs.devicesOf(host) {
			s.stuck.DoChan("check "+name, func() (any, error) {
				if s.sysfs.deleteIfStale(name, wanted) {
					scan()
				}
				return nil, nil
			})
		}
	}
}

// deleteStaleTwins reports whether one of the devices that show the same UUID was stale.
func (s sysfs) deleteStaleTwins(twins []disk) (deleted bool) {
	for _, d := range twins {
		deleted = s.deleteIfStale(d.name, d.uuid) || deleted
	}
	return deleted
}

// deleteIfStale deletes a device that is offline, or whose slot has another disk now. An empty slot is proof only
// against the wanted disk's device: the others may be the node's own, and they are in nobody's way.
func (s sysfs) deleteIfStale(name, wanted string) bool {
	dir := s.path("block", name)
	// The open directory stays this device's, even if its name goes to another.
	device, err := os.OpenRoot(dir + "/device")
	if err != nil {
		return false
	}
	defer func() { _ = device.Close() }()
	if !isVirtualDisk(dir) {
		return false
	}
	if state, _ := device.ReadFile("state"); strings.TrimSpace(string(state)) == "offline" {
		// What is stacked on it would not find it again, whereas an operator can set it running.
		return !hasHolders(dir) && deleteDevice(device, name, "it is offline")
	}
	d, ok := s.readDisk(dir, name)
	if !ok {
		return false
	}
	file, err := openNumbered(d.path(), d.number)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	// From here on the name cannot change hands. What was read before may be an earlier device's.
	if again, _ := s.readDisk(dir, name); again != d {
		return false
	}
	switch uuid, err := askIdentity(file); {
	case errors.Is(err, errSlotEmpty) && d.uuid == wanted:
		return deleteDevice(device, name, err.Error())
	case uuid != "" && uuid != d.uuid:
		return deleteDevice(device, name, "another disk is in its slot")
	}
	return false
}

// deleteIfReplacedBy follows a rescan. The device would pass for the new disk from now on, with the old one's mounts and cached pages.
func (d *device) deleteIfReplacedBy(uuid string) {
	if uuid == "" || uuid == d.uuid {
		return
	}
	if device, err := os.OpenRoot(d.dir + "/device"); err == nil {
		deleteDevice(device, d.name, "another disk is in its slot")
		_ = device.Close()
	}
}

// deleteDevice sets it offline first, since a deletion flushes the old disk's pages to whichever disk has the slot.
func deleteDevice(device *os.Root, name, reason string) bool {
	klog.InfoS("Deleting a stale SCSI device", "device", name, "reason", reason)
	for _, step := range [][2]string{{"state", "offline\n"}, {"delete", "1"}} {
		file, err := device.OpenFile(step[0], os.O_WRONLY, 0)
		if err == nil {
			_, err = file.WriteString(step[1])
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			klog.ErrorS(err, "Cannot delete a stale SCSI device", "device", name)
			return false
		}
	}
	return true
}

// hasHolders looks at a disk's partitions too.
func hasHolders(dir string) bool {
	onDisk, _ := filepath.Glob(dir + "/holders/*")
	onPartitions, _ := filepath.Glob(dir + "/" + filepath.Base(dir) + "*/holders/*")
	return len(onDisk)+len(onPartitions) > 0
}
