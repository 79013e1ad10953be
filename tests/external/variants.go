package main

import (
	"regexp"
	"slices"
	"strings"
)

// mainDefinition serves every spec that no variant takes.
const mainDefinition = "driver.yaml"

// A variant is a further definition of the driver, for the specs that need another StorageClass.
// The suite adds a copy of every spec for each definition, and only one of the copies is run and counted.
type variant struct {
	// The suite puts tag, which is in the file's TestTags, into the name of each of its copies.
	file, tag string
	specs     *regexp.Regexp
}

// A spec belongs to the first variant that matches it.
var variants = []variant{{
	// These grow a mounted file system. For ext4 the kernel demands CAP_SYS_RESOURCE, which some hosts withhold.
	file: "driver-xfs.yaml", tag: "[on xfs]",
	specs: regexp.MustCompile(`\(default fs\).* (should resize volume when PVC is edited|should support expansion of pvcs created for ephemeral pvcs)`),
}, {
	// The stress specs for VolumeAttributesClasses start no pod, so a claim that waits for one would never get a volume.
	// The others skip themselves under a definition with TopologyKeys.
	file: "driver-immediate.yaml", tag: "[bound at once]",
	specs: regexp.MustCompile(` volume-modify-stress |\(immediate-binding\)`),
}}

func definitionFiles() []string {
	files := []string{mainDefinition}
	for _, v := range variants {
		files = append(files, v.file)
	}
	return files
}

// isSpare tells whether this copy of a spec comes from another definition than the one that it belongs to.
func isSpare(name string) bool {
	from := slices.IndexFunc(variants, func(v variant) bool { return strings.Contains(name, v.tag) })
	belongs := slices.IndexFunc(variants, func(v variant) bool { return v.specs.MatchString(name) })
	return from != belongs
}
