package inspect

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
)

// vmdkPath is a virtual disk's descriptor file.
type vmdkPath struct {
	// store is a datastore's name, or the last part of its URL.
	store string
	file  string // within the datastore
}

var (
	bracketedPath = regexp.MustCompile(`^\[([^\]]+)\](.*)$`)
	mountedPath   = regexp.MustCompile(`^(?:ds://)?/vmfs/volumes/([^/]+)(.*)$`)
	extentSuffix  = regexp.MustCompile(`-(flat|delta|sesparse|ctk|rdm|rdmp|digest)\.vmdk$`)
	// vSphere gives a delta the lowest free number, so a date such as db-202401.vmdk is none.
	deltaSuffix  = regexp.MustCompile(`-000\d{3}\.vmdk$`)
	folderSuffix = regexp.MustCompile(`_\d+$`)
)

// parseVMDKPath reads a path in any form that an administrator may paste, including kubelet's mount
// names, which spell a space \040.
func parseVMDKPath(text string) (vmdkPath, error) {
	spaced := strings.ReplaceAll(strings.TrimSpace(text), `\040`, " ")
	parts := bracketedPath.FindStringSubmatch(spaced)
	if parts == nil {
		parts = mountedPath.FindStringSubmatch(spaced)
	}
	if parts == nil || strings.ContainsFunc(spaced, unicode.IsControl) {
		return vmdkPath{}, model.Errorf(model.ErrInvalid, "%q is neither a disk's ID nor a path such as '[datastore] folder/disk.vmdk' or /vmfs/volumes/datastore/folder/disk.vmdk", text)
	}
	file := strings.TrimLeft(parts[2], " /")
	if file == "" || strings.HasSuffix(file, "/") || slices.Contains(strings.Split(file, "/"), "..") {
		return vmdkPath{}, model.Errorf(model.ErrInvalid, "%q names no file in its datastore; put the whole path in quotes, and leave out any ..", text)
	}
	// The in-tree plugin wrote a datastore's cluster or folder before its name.
	p := vmdkPath{store: strings.TrimSpace(path.Base(strings.TrimSpace(parts[1]))), file: strings.TrimSuffix(path.Clean(file), ".vmdk") + ".vmdk"}
	if p.store == "" || strings.Contains(p.store, "]") || strings.HasPrefix(p.file, " ") {
		return vmdkPath{}, model.Errorf(model.ErrInvalid, "%q cannot be written as '[datastore] folder/disk.vmdk', which is how vCenter takes it", text)
	}
	return p, nil
}

func (p vmdkPath) String() string { return "[" + p.store + "] " + p.file }

// base returns the disk that a snapshot's delta belongs to: disk.vmdk for disk-000001.vmdk.
func (p vmdkPath) base() vmdkPath {
	return vmdkPath{p.store, deltaSuffix.ReplaceAllString(p.file, ".vmdk")}
}

func (p vmdkPath) name() string { return strings.TrimSuffix(path.Base(p.file), ".vmdk") }

// mayBe reports whether two paths may lead to one disk. On vSAN and vVols a top folder has both a
// name and a UUID, and only the host can say which belong together.
func (p vmdkPath) mayBe(other vmdkPath) bool {
	top, rest, _ := strings.Cut(p.base().file, "/")
	otherTop, otherRest, _ := strings.Cut(other.base().file, "/")
	return p.store == other.store && rest == otherRest && (top == otherTop || isFolderID(top) != isFolderID(otherTop))
}

func isFolderID(folder string) bool {
	return model.IsUUID(folder) || strings.HasPrefix(folder, "rfc4122.") || strings.HasPrefix(folder, "naa.")
}

// namedLikeBootDisk reports whether the path is what vSphere picks for a new VM's first disk.
func (p vmdkPath) namedLikeBootDisk() bool {
	folder := path.Base(path.Dir(p.file))
	return p.name() == folder || p.name() == folderSuffix.ReplaceAllString(folder, "")
}

// SameVMDK reports whether two paths, in any form that InspectImport takes, are known to lead to one disk.
// The second may be a delta of the first. Two names like deltas' may be disks that someone has numbered.
func SameVMDK(a, b string) bool {
	p, err := parseVMDKPath(a)
	other, otherErr := parseVMDKPath(b)
	return err == nil && otherErr == nil && (p == other || p == other.base())
}

// MayBeSameVMDK is true also if one path has a folder's name where the other has a folder's UUID, or both may be deltas of one disk.
func MayBeSameVMDK(a, b string) bool {
	p, err := parseVMDKPath(a)
	other, otherErr := parseVMDKPath(b)
	return err == nil && otherErr == nil && p.mayBe(other)
}
