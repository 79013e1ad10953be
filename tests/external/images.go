package main

import (
	"fmt"
	"os/exec"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
)

// standInImages take the names of the images that the specs ask for, since a lab's nodes can pull none.
// The tags are those of the Kubernetes version in suite/go.mod: `suite.test -list-images` prints them.
func standInImages() ([]lab.Image, error) {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return nil, fmt.Errorf("%w; docs/lab.md lists what the lab needs", err)
	}
	const testImages = "registry.k8s.io/e2e-test-images/"
	shell := map[string]string{"bin/busybox": busybox}
	agnhost := map[string]string{"bin/busybox": busybox, "bin/agnhost": agnhostBinary}
	return []lab.Image{
		{Name: testImages + "busybox:1.37.0-1", Dockerfile: lab.BusyboxDockerfile, Files: shell},
		// The specs only run a shell script in this one.
		{Name: testImages + "nginx:1.14-4", Dockerfile: lab.BusyboxDockerfile, Files: shell},
		{Name: testImages + "agnhost:2.56", Dockerfile: lab.BusyboxDockerfile + `ENTRYPOINT ["/bin/agnhost"]`, Files: agnhost},
		{Name: "registry.k8s.io/pause:3.10.1", Dockerfile: lab.BusyboxDockerfile + `ENTRYPOINT ["/bin/agnhost", "pause"]`, Files: agnhost},
		// The specs take this one for GNU dd: busybox's has no oflag=nocache.
		{Name: testImages + "jessie-dnsutils:1.7", Dockerfile: "ARG BASE\nFROM $BASE\nCMD [\"sh\"]\n", NeedsBase: true},
	}, nil
}
