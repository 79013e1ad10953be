package node

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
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
				if s.deleteIfStale(name, wanted) {
					scan()
				}
				return nil, nil
			})
		}
	}
}

// deleteStaleTwins reports whether one of the devices that show the same UUID was stale.
func (s *Service) deleteStaleTwins(twins []disk) (deleted bool) {
	for _, d := range twins {
		deleted = s.deleteIfStale(d.name, d.uuid) || deleted
	}
	return deleted
}

// deleteIfStale deletes a device that is offline, or whose slot has another disk now. An empty slot is proof only
// against the wanted disk's device: the others may be the node's own, and they are in nobody's way.
func (s *Service) deleteIfStale(name, wanted string) bool {
	dir := s.sysfs.path("block", name)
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
		return (shownIdentity(dir) == wanted || !s.nodeUses(dir, name)) && deleteDevice(device, name, "it is offline")
	}
	d, ok := s.sysfs.readDisk(dir, name)
	if !ok {
		return false
	}
	replaced, err := s.sysfs.deleteIfReplaced(d)
	return replaced || errors.Is(err, errSlotEmpty) && d.uuid == wanted && deleteDevice(device, name, err.Error())
}

// nodeUses reports that a device or a partition of it is mounted or held, and not as a volume. An operator can set it
// running again, whereas its users would never find it after a deletion.
func (s *Service) nodeUses(dir, name string) bool {
	number, _ := deviceNumber(dir)
	if len(s.targets.matching(func(t target) bool { return t.number == number && (t.staged || t.volumeID != "") })) > 0 {
		return false
	}
	// The kernel tests the claim before it finds the device offline.
	fd, err := unix.Open(disk{name: name}.path(), unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return err != nil && !errors.Is(err, unix.ENXIO)
}

// deleteIfReplaced asks a disk who it is. It comes before whatever would make an old mount write, since that would go to
// whichever disk has the slot now. It hangs with the disk.
func (s sysfs) deleteIfReplaced(d disk) (replaced bool, _ error) {
	file, err := openNumbered(d.path(), d.number)
	if err != nil {
		return false, err
	}
	dev := &device{disk: d, sysfs: s, file: file}
	defer dev.close()
	uuid, err := askIdentity(file)
	if uuid == "" || uuid == d.uuid {
		return false, err
	}
	// The name may have changed hands before the open, and then it is not this device that is stale.
	if now, _ := s.readDisk(d.dir, d.name); now == d {
		dev.deleteIfReplacedBy(uuid)
	}
	return true, nil
}

// deleteIfReplacedBy takes the identity that the disk has just given. After a rescan the device would pass for the new disk,
// with the old one's mounts and cached pages.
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
