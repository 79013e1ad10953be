package filesystem

import (
	"fmt"
	"strconv"
	"strings"
)

// Keys of the volume context, and so of a PersistentVolume's attributes. They are a stored format.
const (
	// BlankKey says that a disk held no data when it became a volume. Its value is the volume's ID, so
	// that it vouches for no other disk when someone copies the PersistentVolume.
	BlankKey = "csi.vmdk.dev/blank"
	// TrimKey is a StorageClass parameter too. "false" keeps the periodic trim off a volume.
	TrimKey = "trim"
)

// MadeBlank reports whether a volume context vouches that this volume began blank.
func MadeBlank(volumeID string, volumeContext map[string]string) bool {
	return volumeID != "" && strings.EqualFold(volumeContext[BlankKey], volumeID)
}

// ParseTrim reads the value of TrimKey.
func ParseTrim(text string) (bool, error) {
	if text == "" {
		return true, nil
	}
	trim, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf(`%s is %q; use "true" or "false"`, TrimKey, text)
	}
	return trim, nil
}

// MayTrim reads a volume context. Whoever wrote a value that cannot be read did not want the default.
func MayTrim(volumeContext map[string]string) bool {
	for key, text := range volumeContext {
		if strings.EqualFold(key, TrimKey) {
			trim, _ := ParseTrim(strings.TrimSpace(text))
			return trim
		}
	}
	return true
}
