package model

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// keyPath begins the metadata keys of path records. It is a stored format, as are they.
const keyPath = "csi.vmdk.dev/path-"

// PathRecord says on a disk that a cluster knows it by a path, which it need not have any more.
type PathRecord struct {
	Path    string `json:"path"`
	Cluster string `json:"cluster"`
	// Disk is the disk's own ID, since a copy can inherit its source's metadata.
	Disk string `json:"disk"`
	// Guest says that the disk was another cluster's by then, as it is to a restore drill.
	Guest bool `json:"guest,omitempty"`
}

// PathKeyPrefix begins the keys of all clusters' records of a path, so that the catalog can be asked for them.
func PathKeyPrefix(path string) string {
	return fmt.Sprintf("%s%.8x-", keyPath, sha256.Sum256([]byte(path)))
}

// Metadata returns the record as it is stored. Each path and cluster has a key of its own, so no write replaces another.
func (r PathRecord) Metadata() map[string]string {
	value, _ := json.Marshal(r) // strings cannot fail
	return map[string]string{fmt.Sprintf("%s%.4x", PathKeyPrefix(r.Path), sha256.Sum256([]byte(r.Cluster))): string(value)}
}

func pathRecords(metadata map[string]string) (records []PathRecord) {
	for key, value := range metadata {
		var r PathRecord
		if strings.HasPrefix(key, keyPath) && json.Unmarshal([]byte(value), &r) == nil {
			records = append(records, r)
		}
	}
	return records
}

// ownerByPath returns the cluster that first recorded a path on a disk. If several could not see each other's
// records, it names them all, and so none of them may delete the disk.
func ownerByPath(metadata map[string]string) string {
	var owners []string
	for _, r := range pathRecords(metadata) {
		if !r.Guest && r.Cluster != "" {
			owners = append(owners, r.Cluster)
		}
	}
	slices.Sort(owners)
	return strings.Join(slices.Compact(owners), " and ")
}

// RecordedPaths returns the paths by which a cluster knows a disk, in order. One that has adopted the disk
// has adopted all its paths.
func RecordedPaths(metadata map[string]string, diskID, cluster string) (paths []string) {
	for _, r := range pathRecords(metadata) {
		if r.Disk == diskID && (r.Cluster == cluster || OwnerOf(metadata) == cluster) {
			paths = append(paths, r.Path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
