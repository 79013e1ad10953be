package controller

import (
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// This file has what Kubernetes' translation makes of a StorageClass of the in-tree plugin.

const (
	migrationKey    = "csimigration"
	migrationSuffix = "-migrationparam"
	// initialPathKey in the volume context is all that such a class's PersistentVolume keeps of its disk.
	initialPathKey = "initialvolumefilepath"
)

// setMigrated takes a parameter of an in-tree class, by the name that it has there.
func (p *parameters) setMigrated(name, value string) error {
	switch name {
	case "datastore":
		if value != "" {
			value = path.Base(value) // the in-tree plugin took a datastore's cluster or folder before its name
		}
		return p.set(name, value)
	case "diskformat":
		return p.set(name, value)
	}
	return fmt.Errorf("parameter %q of the in-tree plugin is not supported; put such vSAN rules in a storage policy, and name that in %s", name, policyKey)
}

func parseMigration(value string) (bool, error) {
	if !strings.EqualFold(value, "true") {
		return false, fmt.Errorf("%s is %q; leave it out, since Kubernetes sets it for the in-tree plugin's classes", migrationKey, value)
	}
	return true, nil
}

// segmentOf returns a node's value for a key of allowedTopologies. An in-tree class has Kubernetes' own labels there.
func segmentOf(segments map[string]string, key string) string {
	if value, ok := segments[key]; ok {
		return value
	}
	switch key {
	case corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone:
		return segments["topology.csi.vmware.com/zone"]
	case corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion:
		return segments["topology.csi.vmware.com/region"]
	}
	return ""
}
