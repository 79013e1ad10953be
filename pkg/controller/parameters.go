package controller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// diskModeKey is both a StorageClass parameter and a key of the volume context.
const diskModeKey = "diskmode"

// policyKey is the one parameter that a VolumeAttributesClass can have too.
const policyKey = "storagepolicyname"

// sidecarPrefix begins the keys that belong to the sidecars, which leave some in their requests.
const sidecarPrefix = "csi.storage.k8s.io/"

const knownParameters = "datastore, datastoreurl, storagepolicyname, diskformat, diskmode, blocksize, inodesize, bytesperinode, reservedpercent and trim"

var diskFormats = map[string]vsphere.DiskFormat{
	"": "", "thin": vsphere.Thin, "zeroedthick": vsphere.ZeroedThick, "eagerzeroedthick": vsphere.EagerZeroedThick,
}

// parameters are a StorageClass's settings, and the names that csi-provisioner adds to them.
type parameters struct {
	vsphere.VolumeSpec
	mode   vsphere.DiskMode
	format filesystem.Format
	trim   bool
	// inTree says that the class is one of the in-tree plugin.
	inTree bool
}

// volumeContext is what the attach and the node plugin need to know of a new volume.
func (p parameters) volumeContext(volume vsphere.Volume, uses []*csi.VolumeCapability) map[string]string {
	attributes := map[string]string{diskModeKey: string(p.mode), handle.HomeKey: volume.Home}
	if p.inTree {
		attributes[initialPathKey] = volume.Path
	}
	if slices.ContainsFunc(uses, func(use *csi.VolumeCapability) bool { return use.GetBlock() != nil }) {
		return attributes // its pods may write anything, anywhere
	}
	p.format.AddTo(attributes)
	if !p.trim {
		attributes[filesystem.TrimKey] = "false"
	}
	if p.FromSnapshot == "" && p.FromVolume == "" {
		attributes[filesystem.BlankKey] = volume.ID
	}
	return attributes
}

func parseParameters(given map[string]string) (parameters, error) {
	p := parameters{mode: vsphere.Persistent, trim: true}
	err := eachParameter(given, p.set)
	return p, err
}

// CheckStorageClass returns where a StorageClass puts volumes, or the error that CreateVolume would
// give for its parameters.
func CheckStorageClass(given map[string]string) (vsphere.Placement, error) {
	p, err := parseParameters(given)
	fsType := cmp.Or(given[sidecarPrefix+"fstype"], given["fstype"])
	return p.Placement, cmp.Or(err, filesystem.Check(fsType), p.format.Check(fsType))
}

// parseMutable returns the policy that a VolumeAttributesClass names, or "".
func parseMutable(given map[string]string) (policy string, _ error) {
	err := eachParameter(given, func(name, value string) error {
		switch {
		case name == policyKey && value == "":
			return fmt.Errorf("the mutable parameter %s is empty; name a storage policy", policyKey)
		case name == policyKey:
			policy = value
		case !strings.HasPrefix(name, sidecarPrefix):
			return fmt.Errorf("parameter %q cannot be changed; only %s can", name, policyKey)
		}
		return nil
	})
	return policy, err
}

// eachParameter passes on each key in lower case, with its value.
func eachParameter(given map[string]string, set func(name, value string) error) error {
	spellings := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		name := strings.ToLower(strings.TrimSpace(key))
		if other, twice := spellings[name]; twice {
			return fmt.Errorf("parameters %q and %q are the same key; keep one", other, key)
		}
		spellings[name] = key
		value := strings.TrimSpace(given[key])
		if name == policyKey && value != "" {
			value = given[key] // vCenter lets a policy's name begin or end with a space
		}
		if err := set(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (p *parameters) set(name, value string) (err error) {
	if original, migrated := strings.CutSuffix(name, migrationSuffix); migrated {
		return p.setMigrated(original, value)
	}
	switch name {
	case migrationKey:
		p.inTree, err = parseMigration(value)
	case "datastore":
		p.Datastore = value
	case "datastoreurl":
		p.DatastoreURL = value
	case policyKey:
		p.Policy = value
	case "diskformat":
		var known bool
		if p.Format, known = diskFormats[strings.ToLower(value)]; !known {
			err = fmt.Errorf("diskformat is %q; use thin, zeroedthick or eagerzeroedthick", value)
		}
	case diskModeKey:
		p.mode, err = parseDiskMode(value)
	case filesystem.TrimKey:
		p.trim, err = filesystem.ParseTrim(value)
	case "csi.storage.k8s.io/pv/name":
		p.PV = value
	case "csi.storage.k8s.io/pvc/name":
		p.PVC = value
	case "csi.storage.k8s.io/pvc/namespace":
		p.PVCNamespace = value
	case "fstype": // an old spelling, which csi-provisioner acts on and still passes along
	default:
		var known bool
		if known, err = p.format.Set(name, value); !known && !strings.HasPrefix(name, sidecarPrefix) {
			err = fmt.Errorf("parameter %q is unknown; the known ones are %s", name, knownParameters)
		}
	}
	return err
}

func parseDiskMode(value string) (vsphere.DiskMode, error) {
	switch mode := vsphere.DiskMode(strings.ToLower(value)); mode {
	case "":
		return vsphere.Persistent, nil
	case vsphere.Persistent, vsphere.IndependentPersistent:
		return mode, nil
	}
	return "", fmt.Errorf("diskmode is %q; use %s or %s", value, vsphere.Persistent, vsphere.IndependentPersistent)
}

// diskModeOf reads a volume context, where keys of Kubernetes and of the official driver also stand.
func diskModeOf(volumeContext map[string]string) (vsphere.DiskMode, error) {
	for _, key := range slices.Sorted(maps.Keys(volumeContext)) {
		if strings.EqualFold(key, diskModeKey) {
			return parseDiskMode(strings.TrimSpace(volumeContext[key]))
		}
	}
	return vsphere.Persistent, nil
}
