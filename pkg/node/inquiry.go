package node

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const inquiryTimeout = 2 * time.Second

// errSlotEmpty says that the controller has no disk where the kernel has a device.
var errSlotEmpty = errors.New("no disk answers in its slot")

// askIdentity asks the disk itself who it is, in the order in which shownIdentity reads sysfs. It gives "" for one that does not say.
func askIdentity(device *os.File) (string, error) {
	const deviceIdentification, unitSerial = 0x83, 0x80
	page, err := inquire(device, deviceIdentification)
	if uuid, ok := parseDeviceIdentification(page); ok || err != nil {
		return uuid, err
	}
	page, err = inquire(device, unitSerial)
	uuid, _ := parseUnitSerial(page)
	return uuid, err
}

// parseDeviceIdentification reads SCSI's VPD page 0x83: a header of four bytes, then designators with four of their own.
func parseDeviceIdentification(page []byte) (string, bool) {
	if len(page) < 4 || page[1] != 0x83 {
		return "", false
	}
	list := page[4:min(len(page), 4+int(binary.BigEndian.Uint16(page[2:])))]
	for len(list) >= 4 && len(list) >= 4+int(list[3]) {
		const binaryCode, naaOfTheUnit = 0x1, 0x03
		designator := list[4 : 4+int(list[3])]
		if list[0]&0x0f == binaryCode && list[1]&0x3f == naaOfTheUnit && len(designator) == 16 {
			return hex.EncodeToString(designator), true
		}
		list = list[4+len(designator):]
	}
	return "", false
}

// sgIO is the kernel's sg_io_hdr.
type sgIO struct {
	interfaceID, direction     int32
	commandLength, senseLength uint8
	_                          uint16
	dataLength                 uint32
	data, command, sense       *byte
	timeoutMilliseconds        uint32
	_                          [2]uint32
	_                          uintptr
	status                     uint8
	_                          [3]uint8
	hostStatus, driverStatus   uint16
	_                          [3]uint32
}

// inquire sends an INQUIRY for a VPD page. It gives nil for a page that the disk does not have.
func inquire(device *os.File, code byte) ([]byte, error) {
	const request, fromDevice, inquiry, vpd = 0x2285, -3, 0x12, 1
	// SCSI-2 has one byte for the length.
	page := make([]byte, 252)
	command := []byte{inquiry, vpd, code, 0, byte(len(page)), 0}
	header := sgIO{
		interfaceID: 'S', direction: fromDevice, command: &command[0], commandLength: uint8(len(command)),
		data: &page[0], dataLength: uint32(len(page)), timeoutMilliseconds: uint32(time.Minute.Milliseconds()),
	}
	// A command that times out has the kernel reset the controller, so it gets long, and callers stop waiting sooner.
	//nolint:gosec // x/sys has no wrapper for this request.
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), request, uintptr(unsafe.Pointer(&header)))
	runtime.KeepAlive(device)
	const noConnect, badTarget, checkCondition = 1, 4, 2
	switch {
	case errno != 0:
		return nil, fmt.Errorf("INQUIRY of %s: %w", device.Name(), errno)
	case header.hostStatus == noConnect || header.hostStatus == badTarget:
		return nil, errSlotEmpty
	case header.hostStatus == 0 && header.status == checkCondition:
		return nil, nil
	case header.hostStatus != 0 || header.status != 0:
		return nil, fmt.Errorf("INQUIRY of %s: host status %d, SCSI status %d", device.Name(), header.hostStatus, header.status)
	}
	return page, nil
}

// answers remembers what disks said whose identity sysfs does not show, which is so for those that report SCSI-2.
// It stands in for the kernel's own memory of the others: every call would otherwise wait on every such disk.
type answers struct {
	mu     sync.Mutex
	byName map[string]*answer
}

type answer struct {
	instance uint64 // the inode of the device in sysfs, which a later device of that name does not share
	deadline time.Time
	done     chan struct{}
	uuid     string
}

// of gives "" for a disk that has no identity, or is slow to say it.
func (a *answers) of(d disk) string {
	var stat unix.Stat_t
	if unix.Stat(d.dir+"/device", &stat) != nil {
		return ""
	}
	a.mu.Lock()
	known := a.byName[d.name]
	if known == nil || known.instance != stat.Ino || known.worthAskingAgain() {
		known = &answer{instance: stat.Ino, deadline: time.Now().Add(inquiryTimeout), done: make(chan struct{})}
		a.byName[d.name] = known
		go known.ask(d)
	}
	a.mu.Unlock()
	select {
	case <-known.done:
	case <-time.After(time.Until(known.deadline)):
	}
	uuid, _ := known.result()
	return uuid
}

func (a *answer) ask(d disk) {
	defer close(a.done)
	if file, err := openNumbered(d.path(), d.number); err == nil {
		a.uuid, _ = askIdentity(file)
		_ = file.Close()
	}
}

func (a *answer) result() (uuid string, done bool) {
	select {
	case <-a.done:
		return a.uuid, true
	default:
		return "", false
	}
}

// worthAskingAgain is true after a failure, such as that of a disk whose device node was not there yet.
func (a *answer) worthAskingAgain() bool {
	uuid, done := a.result()
	return done && uuid == ""
}
