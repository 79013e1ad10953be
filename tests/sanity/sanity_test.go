// Package sanity runs the csi-sanity suite on the real controller and node plugins, against the
// simulator, with real mounts.
package sanity

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/moby/sys/mountinfo"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/internal/fleet"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/controller"
	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/pkg/node"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/asroot"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// notAdvertised are the only reasons for which the suite may skip a spec.
var notAdvertised = []string{
	"ControllerPublishVolume.readonly field not supported",
	"GroupControllerService not supported",
	"SNAPSHOT_ACCESSIBILITY_CONSTRAINTS not supported",
	"NodeGetStorageHealth not supported",
}

var twoVCenters = flag.Bool("two-vcenters", false, "run TestSanity over two vCenters")

// Ginkgo runs one spec at a time, so this runs beside TestSanity in a process of its own.
func TestSanityOverTwoVCenters(t *testing.T) {
	asroot.Require(t)
	t.Parallel()
	out, err := child.Output(exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSanity$", "-two-vcenters"))
	require.NoError(t, err, out)
	require.Regexp(t, `SUCCESS! -- [1-9]\d* Passed`, out)
}

// Ginkgo runs once in a process, so each variant is a container of the one suite.
func TestSanity(t *testing.T) {
	asroot.Require(t)
	t.Parallel()
	variants := []struct {
		access string
		method vsphere.AttachMethod
	}{{"mount", vsphere.AttachBatch}, {"block", vsphere.AttachBatch}, {"mount", vsphere.AttachSingle}}
	if *twoVCenters {
		variants = variants[:1]
	}
	for _, v := range variants {
		cfg := startDriver(t, v.method)
		cfg.TestVolumeAccessType = v.access
		ginkgo.Describe(v.access+" volumes, "+string(v.method)+" attach:", func() {
			t.Cleanup(sanity.GinkgoTest(&cfg).Finalize)
		})
	}
	ginkgo.ReportAfterSuite("skips", func(report ginkgo.Report) {
		for _, spec := range report.SpecReports.WithState(types.SpecStateSkipped) {
			// A spec that a focus flag left out has no reason.
			if why := spec.Failure.Message; why != "" && !slices.ContainsFunc(notAdvertised, func(s string) bool { return strings.Contains(why, s) }) {
				t.Errorf("%s was skipped: %s", spec.FullText(), why)
			}
		}
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)
}

// startVCenters returns the vCenter that has the node. With two, it is the second. The first has the same
// names and references, and volumes of this cluster, which the lists must page through.
func startVCenters(t *testing.T) (*simulator.Group, *simulator.Sim) {
	o := simulator.Options{
		Nodes: 1, GuestDisks: true,
		Policies: []simulator.PolicySpec{{Name: "gold", Datastores: []string{simulator.DefaultDatastore}}},
	}
	each := []simulator.Options{o}
	if *twoVCenters {
		each = append(each, o)
		each[0].Disks, each[0].DiskMetadata = 3, map[string]string{"csi.vmdk.dev/cluster-id": simulator.DefaultClusterID}
	}
	g := simulator.NewGroup(t, each...)
	return g, g.Sims[len(each)-1]
}

func startDriver(t *testing.T, method vsphere.AttachMethod) sanity.TestConfig {
	vCenters, sim := startVCenters(t)
	before := vCenters.Disks()
	settings, err := config.LoadAll(vCenters.ConfigFile())
	if err != nil {
		t.Fatal(err)
	}
	nodeService, err := node.New(node.Options{Sysfs: sim.Nodes()[0].Sysfs})
	if err != nil {
		t.Fatal(err)
	}
	vc := fleet.New(settings, vsphere.Options{AttachMethod: method})

	dir := t.TempDir()
	cfg := sanity.NewTestConfig()
	cfg.Address = "unix://" + filepath.Join(dir, "csi.sock")
	cfg.TargetPath, cfg.StagingPath = filepath.Join(dir, "target"), filepath.Join(dir, "staging")
	cfg.TestVolumeSize, cfg.TestNodeVolumeAttachLimit = 64<<20, true
	cfg.TestVolumeMutableParameters = map[string]string{"storagepolicyname": "gold"}
	if *twoVCenters {
		cfg.TestVolumeParameters = map[string]string{"datastoreurl": sim.Datastore(simulator.DefaultDatastore).URL}
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { vc.Run(ctx) })
	running.Go(func() {
		err := driver.Serve(ctx, driver.Options{
			Name: driver.DefaultName, Endpoint: cfg.Address, Controller: controller.NewOn(vc, controller.Options{}), Node: nodeService,
		})
		if err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		assert.Equal(t, before, vCenters.Disks(), "the suite deleted its volumes, and no others")
		cancel()
		running.Wait()
		dropMounts(t, dir)
	})
	return cfg
}

// dropMounts clears up after a spec that failed half-way.
func dropMounts(t *testing.T, dir string) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		t.Error(err)
	}
	for _, m := range slices.Backward(mounts) {
		t.Errorf("%s is still mounted; unmounting it: %v", m.Mountpoint, syscall.Unmount(m.Mountpoint, syscall.MNT_DETACH))
	}
}
