package fleet

import (
	"slices"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// home is where a volume was made, as its PersistentVolume records it. The stored form is the datastore's reference,
// followed by "@" and the vCenter's host if there were several, since references collide between them.
type home struct{ datastore, host string }

func (h home) String() string { return h.datastore + "@" + h.host }

// HostOfHome returns the vCenter that a stored home names, or "".
func HostOfHome(stored string) string { return parseHome(stored).host }

func parseHome(stored string) (h home) {
	h.datastore, h.host, _ = strings.Cut(stored, "@")
	return h
}

func (f *Fleet) homeOf(volumeID string) (h home) {
	if f.options.HomeOf != nil {
		h = parseHome(f.options.HomeOf(volumeID))
	}
	return h
}

// in returns the reference if it may mean a datastore of this vCenter, or else "".
func (h home) in(m *member) string {
	if h.host == "" || h.host == m.host() {
		return h.datastore
	}
	return ""
}

// checkHome refuses a volume that was made in a vCenter which the configuration no longer has, and where it may still be.
func (f *Fleet) checkHome(volumeID string) error {
	host := f.homeOf(volumeID).host
	if host == "" || slices.ContainsFunc(f.all(), func(m *member) bool { return m.host() == host }) {
		return nil
	}
	return errorf(vsphere.ErrUnavailable, "no vCenter shows volume %s, but it was made in vCenter %s; put that back in the configuration file or, if the disk is known to be gone, remove the finalizers of its PersistentVolume and VolumeAttachment", volumeID, host)
}

// onlyFor is only, unless that vCenter cannot prove the volume gone by itself.
func (f *Fleet) onlyFor(volumeID string) *member {
	if m := f.only(); m != nil && f.checkHome(volumeID) == nil {
		return m
	}
	return nil
}
