package main

import (
	"regexp"
	"slices"
	"strings"
)

// leftOut matches the specs that a lab cannot run. docs/testing.md has the same list.
var leftOut = regexp.MustCompile(strings.Join([]string{
	`\[Disruptive\]`, // They stop kubelet over SSH.
	`should provision storage with any volume data source`, // It needs the images of a populator and its validator.
}, "|"))

// acceptedSkips are the only reasons for which a spec may skip itself. Any other would hide a lab or a
// definition that has lost something, such as its second zone. docs/testing.md has the same list.
var acceptedSkips = regexp.MustCompile(strings.Join([]string{
	// The suite cannot make these for an external driver.
	`does not support volume type "(InlineVolume|PreprovisionedPV)"`,
	// The driver lacks these.
	`does not support volume type "CSIInlineVolume"`,
	`doesn't support (ntfs|RWX) `,
	`does not support (ROX access mode|group snapshots)`,
	// These hold a driver to times of its own choice, which would here be the simulator's.
	`doesn't specify performance test options`,
	// The suite pairs each spec with each kind of volume, and skips these pairs for every driver.
	`Multiple generic ephemeral volumes with immediate binding`,
	`raw block volumes cannot be read-only`,
	`Block volumes do not support mount options`,
	`Test is not valid for Block volume mode`,
	`skipping multiple PV mount test for block mode`,
	`Filesystem volume case should be covered by block volume case`,
	`volume type "\w+" is (not )?ephemeral`,
	`Suite "volumeLimits" does not support GenericEphemeralVolume`,
	// Despite its words, this one is about a kind of volume that names no kind of snapshot.
	`does not support snapshots - skipping`,
}, "|"))

// choose returns the specs to run.
func choose(names []string, focus *regexp.Regexp) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return leftOut.MatchString(name) || !focus.MatchString(name)
	})
}
