package main

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const growth = "[Testpattern: Dynamic PV (default fs)(allowExpansion)] volume-expand should resize volume when PVC is edited while pod is using it"

func TestExactlyOneCopyOfASpecCounts(t *testing.T) {
	for name, want := range map[string]string{
		growth: "[on xfs]",
		strings.Replace(growth, "default fs", "block volmode", 1):                                      "",
		"(default fs) (immediate-binding)] ephemeral should create read/write inline ephemeral volume": "[bound at once]",
		// Both variants match this one.
		"(default fs) (immediate-binding)] ephemeral should support expansion of pvcs created for ephemeral pvcs": "[on xfs]",
	} {
		for _, tag := range []string{"", "[on xfs]", "[bound at once]"} {
			assert.Equal(t, tag != want, isSpare(tag+" "+name), "whether %q is spare", tag+" "+name)
		}
	}
}

func TestFocusCannotChooseALeftOutSpec(t *testing.T) {
	names := []string{"subPath works", "subPath survives kubelet [Disruptive]", "snapshots work"}
	assert.Equal(t, []string{"subPath works", "snapshots work"}, choose(names, regexp.MustCompile("")))
	assert.Equal(t, []string{"subPath works"}, choose(names, regexp.MustCompile("subPath")))
}

func TestTheVerdictOnAReport(t *testing.T) {
	spec := func(name string, state types.SpecState, why string) types.SpecReport {
		return types.SpecReport{LeafNodeText: name, State: state, Failure: types.Failure{Message: why}}
	}
	passed, notChosen := spec("good", types.SpecStatePassed, ""), spec("other", types.SpecStateSkipped, "")
	for name, c := range map[string]struct {
		specs           types.SpecReports
		counts, failure string
	}{
		"a pass":            {types.SpecReports{passed, notChosen}, "1 passed, 0 failed, 1 skipped", ""},
		"a spare copy":      {types.SpecReports{passed, spec(growth, types.SpecStateSkipped, "")}, "1 passed, 0 failed, 0 skipped", ""},
		"a failure":         {types.SpecReports{passed, spec("bad", types.SpecStateFailed, "")}, "1 passed, 1 failed, 0 skipped", "failed: bad"},
		"a time-out":        {types.SpecReports{passed, spec("slow", types.SpecStateTimedout, "")}, "1 passed, 1 failed, 0 skipped", "timedout: slow"},
		"nothing but skips": {types.SpecReports{notChosen}, "0 passed, 0 failed, 1 skipped", "no spec ran"},
		"an accepted skip": {
			types.SpecReports{passed, spec("windows", types.SpecStateSkipped, "Driver csi.vmdk.dev doesn't support ntfs -- skipping")},
			"1 passed, 0 failed, 1 skipped", "",
		},
		"a lost zone": {
			types.SpecReports{passed, spec("zones", types.SpecStateSkipped, "Not enough topologies in cluster -- skipping")},
			"1 passed, 0 failed, 1 skipped", "Not enough topologies",
		},
	} {
		t.Run(name, func(t *testing.T) {
			counts, err := judge(c.specs)
			assert.Equal(t, c.counts, counts.String())
			if c.failure == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.failure)
			}
		})
	}
}

func TestALeftDiskOrAViolationFailsTheRun(t *testing.T) {
	sim := simulator.New(t, simulator.Options{Nodes: 1})
	check := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		return checkVCenter(ctx, sim)
	}
	require.NoError(t, check())

	disk, err := sim.AddDisk(simulator.DiskSpec{Name: "forgotten"})
	require.NoError(t, err)
	require.ErrorContains(t, check(), "disk forgotten is left")

	// A VM that is destroyed takes this disk with it.
	require.NoError(t, sim.SetKeepAfterDeleteVM(disk.ID, false))
	require.NoError(t, sim.Attach("node-1", disk.ID))
	require.NoError(t, sim.PowerOff("node-1"))
	require.NoError(t, sim.Destroy("node-1"))
	require.Empty(t, sim.Disks())
	assert.ErrorContains(t, check(), "recorded a violation")
	assert.Len(t, sim.TakeViolations(), 1)
}
