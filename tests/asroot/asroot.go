// Package asroot gates the tests that mount file systems or make loop devices.
package asroot

import (
	"os"
	"testing"
)

// Require skips the test without root. Under CI=true it fails instead, so that CI cannot pass by skipping.
func Require(t testing.TB) {
	t.Helper()
	if os.Geteuid() == 0 {
		return
	}
	if os.Getenv("CI") == "true" {
		t.Fatal("this test needs root, and CI=true forbids skipping it")
	}
	t.Skip("this test needs root for loop devices and mounts")
}
