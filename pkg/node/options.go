package node

import (
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// mountOptions are a request's mount flags, as mount(2) takes them. CSI allows secrets among them, so no message shows them.
type mountOptions struct {
	flags uintptr
	data  []string // for the file system and SELinux
}

const (
	atimeFlags = unix.MS_NOATIME | unix.MS_RELATIME | unix.MS_STRICTATIME
	// maxOptionBytes leaves room for our own options in the one page that the kernel reads.
	maxOptionBytes = 4000
)

var genericOptions = map[string]struct{ set, clear uintptr }{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"sync": {set: unix.MS_SYNCHRONOUS}, "async": {clear: unix.MS_SYNCHRONOUS},
	"noatime": {unix.MS_NOATIME, atimeFlags}, "atime": {clear: unix.MS_NOATIME},
	"relatime": {unix.MS_RELATIME, atimeFlags}, "norelatime": {clear: unix.MS_RELATIME},
	"strictatime": {unix.MS_STRICTATIME, atimeFlags}, "nostrictatime": {clear: unix.MS_STRICTATIME},
	"nodiratime": {set: unix.MS_NODIRATIME}, "diratime": {clear: unix.MS_NODIRATIME},
	"lazytime": {set: unix.MS_LAZYTIME}, "nolazytime": {clear: unix.MS_LAZYTIME},
	"iversion": {set: unix.MS_I_VERSION}, "noiversion": {clear: unix.MS_I_VERSION},
	"silent": {set: unix.MS_SILENT}, "loud": {clear: unix.MS_SILENT},
	"dirsync": {set: unix.MS_DIRSYNC}, "nosymfollow": {set: unix.MS_NOSYMFOLLOW},
	// These mean something only in fstab.
	"": {}, "defaults": {}, "auto": {}, "noauto": {}, "nofail": {}, "nouser": {}, "_netdev": {},
}

func parseMountOptions(mountFlags []string) (mountOptions, error) {
	var o mountOptions
	if len(strings.Join(mountFlags, ",")) > maxOptionBytes {
		return o, status.Errorf(codes.InvalidArgument, "the mount options are longer than %d bytes; shorten mountOptions", maxOptionBytes)
	}
	for _, flag := range mountFlags {
		if strings.Count(flag, `"`)%2 != 0 || strings.ContainsRune(flag, 0) {
			return o, status.Error(codes.InvalidArgument, "a mount option has an unclosed quote or a NUL; correct mountOptions")
		}
		for _, option := range splitOptions(flag) {
			if generic, ok := genericOptions[option]; ok {
				o.flags = o.flags&^generic.clear | generic.set
			} else if !strings.HasPrefix(option, "x-") {
				o.data = append(o.data, option)
			}
		}
	}
	return o, nil
}

// splitOptions splits at the commas outside quotes: an SELinux context has commas of its own.
func splitOptions(list string) []string {
	var options []string
	start, quoted := 0, false
	for i := range len(list) {
		if list[i] == '"' {
			quoted = !quoted
		} else if list[i] == ',' && !quoted {
			options = append(options, strings.TrimSpace(list[start:i]))
			start = i + 1
		}
	}
	return append(options, strings.TrimSpace(list[start:]))
}

func (o mountOptions) readOnly() bool { return o.flags&unix.MS_RDONLY != 0 }

func (o mountOptions) withReadOnly() mountOptions {
	o.flags |= unix.MS_RDONLY
	return o
}

// kernelData is the last argument of mount(2).
func (o mountOptions) kernelData(fsType string, selinux bool) string {
	var data []string
	if fsType == xfs {
		// A clone has its source's file system UUID, and so has a disk that returns while its dead mount lingers.
		data = append(data, "nouuid")
	}
	if o.readOnly() {
		// Replaying the journal would write to the disk.
		data = append(data, "norecovery")
	}
	for _, option := range o.data {
		switch name, _, _ := strings.Cut(option, "="); name {
		case "context", "fscontext", "defcontext", "rootcontext":
			// A kernel without SELinux refuses these, so mount(8) drops them too.
			if !selinux {
				continue
			}
		}
		data = append(data, option)
	}
	return strings.Join(data, ",")
}

// kernelHasSELinux needs no /sys/fs/selinux or /etc/selinux in the plugin's container, unlike mount(8).
var kernelHasSELinux = sync.OnceValue(func() bool {
	filesystems, err := os.ReadFile("/proc/filesystems")
	return err != nil || strings.Contains(string(filesystems), "selinuxfs")
})

// perMountFlags are those that each bind mount has for itself, in the kernel's three spellings.
var perMountFlags = []struct {
	mount  uintptr
	statfs int64
	attr   uint64
}{
	{unix.MS_RDONLY, unix.ST_RDONLY, unix.MOUNT_ATTR_RDONLY},
	{unix.MS_NOSUID, unix.ST_NOSUID, unix.MOUNT_ATTR_NOSUID},
	{unix.MS_NODEV, unix.ST_NODEV, unix.MOUNT_ATTR_NODEV},
	{unix.MS_NOEXEC, unix.ST_NOEXEC, unix.MOUNT_ATTR_NOEXEC},
	{unix.MS_NOATIME, unix.ST_NOATIME, unix.MOUNT_ATTR_NOATIME},
	{unix.MS_NODIRATIME, unix.ST_NODIRATIME, unix.MOUNT_ATTR_NODIRATIME},
}

func (o mountOptions) perMount() (flags uintptr) {
	for _, flag := range perMountFlags {
		flags |= o.flags & flag.mount
	}
	return flags
}
