// Command external runs Kubernetes' External Storage suite against the driver in a lab. Start it with
// `make test-external`, in the root of the checkout.
//
// The process that the user starts builds the suite, and at the end judges its report. In between, a copy
// of it in a sandbox starts the lab, runs the specs and checks what vCenter saw.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
)

// These are relative to the root of the checkout.
const (
	sourceDir = "tests/external"
	binDir    = "bin/_external"
	outputDir = "dist/external"
)

type options struct {
	focus *regexp.Regexp
	procs int
}

func main() {
	o := options{focus: regexp.MustCompile("")}
	flag.TextVar(o.focus, "focus", o.focus, "run only the specs whose names match this regular expression")
	flag.IntVar(&o.procs, "procs", 12, "how many specs run at once")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	var code int
	if lab.IsLauncher() {
		code = launch(ctx, o)
	} else {
		code = exitCode(runSandboxed(ctx, o))
	}
	stop()
	os.Exit(code)
}

// launch does a whole run, and prints the counts last, however the run ends.
func launch(ctx context.Context, o options) int {
	err := buildAndRun(ctx, o)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	specs, unread := readReport(resultsFile)
	counts, verdict := judge(specs)
	if err != nil && unread != nil {
		// The run broke off before the suite wrote its report, and err says why.
		unread, verdict = nil, nil
	}
	code := exitCode(errors.Join(err, unread, verdict))
	fmt.Println(counts)
	return code
}

func buildAndRun(ctx context.Context, o options) error {
	// An earlier run's report must not pass for this one's.
	if err := errors.Join(os.RemoveAll(outputDir), os.MkdirAll(outputDir, 0o755)); err != nil {
		return err
	}
	if err := buildSuite(ctx); err != nil {
		return err
	}
	images, err := standInImages()
	if err != nil {
		return err
	}
	return runSandboxed(ctx, o, images...)
}

func runSandboxed(ctx context.Context, o options, images ...lab.Image) error {
	var failure error
	code, err := lab.RunSandboxed(ctx, "external", func(s *lab.Sandbox) int {
		failure = runInLab(ctx, s, o)
		return 0
	}, images...)
	if code != 0 && err == nil {
		return errors.New("the run in the lab failed")
	}
	return errors.Join(err, failure)
}

// exitCode prints err, if there is one.
func exitCode(err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	return 1
}
