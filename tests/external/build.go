package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
)

const (
	suiteBinary   = binDir + "/suite.test"
	ginkgoBinary  = binDir + "/ginkgo"
	agnhostBinary = binDir + "/agnhost"
)

// buildSuite builds the programs of the suite's module. Go's cache makes every build but the first short.
func buildSuite(ctx context.Context) error {
	fmt.Println("Building the suite, which takes minutes the first time")
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	// The specs mostly wait, so optimising Kubernetes' code would cost more time than it saves.
	quick := []string{"-buildvcs=false", "-gcflags=k8s.io/...=-N -l -dwarf=false", "-ldflags=-s -w"}
	for _, b := range []struct {
		command     []string
		pkg, binary string
	}{
		{[]string{"test", "-c", "-vet=off"}, ".", suiteBinary},
		{[]string{"build"}, "github.com/onsi/ginkgo/v2/ginkgo", ginkgoBinary},
		{[]string{"build"}, "./agnhost", agnhostBinary},
	} {
		cmd := exec.CommandContext(ctx, "go", append(append(b.command, quick...), "-o", filepath.Join(root, b.binary), b.pkg)...)
		cmd.Dir = filepath.Join(sourceDir, "suite")
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		// A killed go would leave its work directory and its compilers behind.
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		if _, err := child.Output(cmd); err != nil {
			return err
		}
	}
	return nil
}
