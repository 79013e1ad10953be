// Package suite links Kubernetes' External Storage specs, and no others, into a test binary.
// It is a module of its own, so that nothing else in this repository depends on k8s.io/kubernetes.
// The program in the parent directory builds and runs it.
package suite

import (
	"flag"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/framework/config"

	_ "k8s.io/kubernetes/test/e2e/framework/debug/init" // Prints a failed spec's events and pods.
	_ "k8s.io/kubernetes/test/e2e/storage/external"     // Adds the specs for each -storage.testdriver.
)

func init() {
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	config.CopyFlags(config.Flags, flag.CommandLine)
}

func TestExternalStorage(t *testing.T) {
	framework.AfterReadingAllFlags(&framework.TestContext)
	gomega.RegisterFailHandler(framework.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	ginkgo.RunSpecs(t, "vmdk-csi", suite, reporter)
}
