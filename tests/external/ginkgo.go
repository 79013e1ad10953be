package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
)

const (
	listFile    = outputDir + "/specs.txt"
	resultsFile = outputDir + "/results.json"
)

// A suite starts the suite's binary.
type suite struct{ root, home, kubectl string }

// list returns the name of every spec, and writes them to listFile. It needs no cluster.
func (s suite) list(ctx context.Context) ([]string, error) {
	report := filepath.Join(s.home, "dry-run.json")
	if _, err := child.Output(s.command(ctx, "", report, "--dry-run")); err != nil {
		return nil, err
	}
	specs, err := readReport(report)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, spec := range specs {
		if !isSpare(spec.FullText()) {
			names = append(names, spec.FullText())
		}
	}
	return names, os.WriteFile(listFile, []byte(strings.Join(names, "\n")+"\n"), 0o644)
}

// run runs the named specs, and writes resultsFile.
func (s suite) run(ctx context.Context, kubeconfig string, names []string, procs int) error {
	flags := []string{"--procs=" + strconv.Itoa(min(procs, len(names))), "--randomize-all", "--timeout=1h"}
	for _, name := range names {
		flags = append(flags, "--focus="+regexp.QuoteMeta(name)+"$")
	}
	cmd := s.command(ctx, kubeconfig, filepath.Join(s.root, resultsFile), flags...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := child.Run(cmd); err != nil {
		return fmt.Errorf("the suite failed: %w", err)
	}
	return nil
}

func (s suite) command(ctx context.Context, kubeconfig, report string, ginkgoFlags ...string) *exec.Cmd {
	args := append([]string{"--no-color", "--silence-skips", "--output-dir=" + filepath.Dir(report), "--json-report=" + filepath.Base(report)}, ginkgoFlags...)
	args = append(args, filepath.Join(s.root, suiteBinary), "--", "-provider=skeleton", "-disable-log-dump", "-kubeconfig="+kubeconfig, "-kubectl-path="+s.kubectl)
	for _, file := range definitionFiles() {
		args = append(args, "-storage.testdriver="+filepath.Join(s.root, sourceDir, file))
	}
	cmd := exec.CommandContext(ctx, filepath.Join(s.root, ginkgoBinary), args...)
	// An environment of its own keeps the user's clusters, SSH keys and proxies from the suite.
	cmd.Env = []string{"HOME=" + s.home, "TMPDIR=" + s.home, "PATH=" + os.Getenv("PATH")}
	return cmd
}
