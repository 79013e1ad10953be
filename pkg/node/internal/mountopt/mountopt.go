// Package mountopt reads mount options as mount(8) does, and turns them into the arguments of mount(2).
// CSI allows secrets among them, so no message shows a value.
package mountopt

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Options are a request's mount flags.
type Options struct {
	Flags uintptr
	data  []string // for the file system and the security modules
}

// maxBytes leaves room for our own options in the one page that the kernel reads.
const maxBytes = 4000

const (
	ownerFlags = unix.MS_NOSUID | unix.MS_NODEV
	userFlags  = ownerFlags | unix.MS_NOEXEC
)

// generic has the options that mount(8) keeps from the file system. A name that ends in "=" takes any value.
var generic = map[string]struct{ set, clear uintptr }{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"sync": {set: unix.MS_SYNCHRONOUS}, "async": {clear: unix.MS_SYNCHRONOUS},
	"noatime": {set: unix.MS_NOATIME}, "atime": {clear: unix.MS_NOATIME},
	"relatime": {set: unix.MS_RELATIME}, "norelatime": {clear: unix.MS_RELATIME},
	"strictatime": {set: unix.MS_STRICTATIME}, "nostrictatime": {clear: unix.MS_STRICTATIME},
	"nodiratime": {set: unix.MS_NODIRATIME}, "diratime": {clear: unix.MS_NODIRATIME},
	"lazytime": {set: unix.MS_LAZYTIME}, "nolazytime": {clear: unix.MS_LAZYTIME},
	"iversion": {set: unix.MS_I_VERSION}, "noiversion": {clear: unix.MS_I_VERSION},
	"silent": {set: unix.MS_SILENT}, "loud": {clear: unix.MS_SILENT},
	"mand": {set: unix.MS_MANDLOCK}, "nomand": {clear: unix.MS_MANDLOCK},
	"nosymfollow": {set: unix.MS_NOSYMFOLLOW}, "symfollow": {clear: unix.MS_NOSYMFOLLOW},
	"dirsync": {set: unix.MS_DIRSYNC},

	// These let others than root mount a line of fstab, and restrict the mount in return.
	"user": {set: userFlags}, "users": {set: userFlags}, "owner": {set: ownerFlags}, "group": {set: ownerFlags},
	// These mean something only in fstab, or to umount(8).
	"": {}, "defaults": {}, "auto": {}, "noauto": {}, "nofail": {}, "_netdev": {}, "user=": {}, "nouser": {}, "nousers": {},
	"noowner": {}, "nogroup": {}, "comment": {}, "comment=": {}, "helper=": {}, "uhelper=": {},
	// These leave the files as they are. Propagation is for kubelet to set, and a disk needs no loop device.
	"shared": {}, "rshared": {}, "slave": {}, "rslave": {}, "private": {}, "rprivate": {}, "unbindable": {}, "runbindable": {},
	"loop": {}, "loop=": {},
}

// otherMounts have mount(8) do something else than mount the whole of a disk as it is.
var otherMounts = []string{"bind", "rbind", "move", "remount", "offset", "sizelimit", "X-mount.subdir", "X-mount.idmap"}

// Parse takes entries that each hold one option, or several with commas between them.
func Parse(mountFlags []string) (Options, error) {
	var o Options
	if len(strings.Join(mountFlags, ",")) > maxBytes {
		return o, fmt.Errorf("the mount options are longer than %d bytes; shorten mountOptions", maxBytes)
	}
	for _, flag := range mountFlags {
		if strings.Count(flag, `"`)%2 != 0 || strings.ContainsRune(flag, 0) {
			return o, errors.New("a mount option has an unclosed quote or a NUL; correct mountOptions")
		}
		for _, option := range split(flag) {
			name := key(option)
			effect, isGeneric := generic[option[:min(len(name)+1, len(option))]]
			switch {
			case slices.Contains(otherMounts, name):
				return o, fmt.Errorf("the mount option %q does not mount a volume as it is; take it out of mountOptions", name)
			case isGeneric:
				o.Flags = o.Flags&^effect.clear | effect.set
			case !strings.HasPrefix(name, "x-") && !strings.HasPrefix(name, "X-"):
				o.data = append(o.data, option)
			}
		}
	}
	// The kernel ranks these, whatever their order.
	if o.Flags&unix.MS_STRICTATIME != 0 {
		o.Flags &^= unix.MS_NOATIME
	}
	return o, nil
}

func key(option string) string {
	name, _, _ := strings.Cut(option, "=")
	return name
}

// split splits at the commas outside quotes: an SELinux context has commas of its own.
func split(list string) []string {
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

// ReadOnly reports the option ro.
func (o Options) ReadOnly() bool { return o.Flags&unix.MS_RDONLY != 0 }
