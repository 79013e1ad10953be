// Package tool runs the programs that make, check and grow file systems.
package tool

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
)

// Run runs a program to its end, even if the caller has given up: the retry then finds the work done.
func Run(program string, args ...string) (string, error) { return Feed("", program, args...) }

// Feed is Run with text on the program's standard input.
func Feed(input, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	if input != "" {
		cmd.Stdin = strings.NewReader(input)
	}
	// A tool that outlived a crashed plugin would race with the retry. The signal is tied to the thread that forks.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	output, err := cmd.CombinedOutput()
	if err != nil {
		const keep = 1000
		return "", fmt.Errorf("%s failed (%w): %s", program, err, strings.TrimSpace(string(output[max(len(output)-keep, 0):])))
	}
	return string(output), nil
}

// ExitCode is -1 for a tool that did not start, or was killed.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		return -1
	}
	return 0
}
