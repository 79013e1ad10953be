package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
)

// Diagnose saves the lab's logs and objects in dir, and returns a summary of its state. The summary's
// events are those of the given namespace, of the driver and of the cluster as a whole. It works after ctx has ended too.
func (l *Lab) Diagnose(ctx context.Context, dir, namespace string) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var summary strings.Builder
	section := func(title, text string) { fmt.Fprintf(&summary, "== %s\n%s\n", title, text) }
	errs := []error{os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(l.LogDir))}
	if l.ControlPlane != nil {
		kubectl := func(args ...string) string {
			out, err := l.Kubectl(ctx, "", args...)
			errs = append(errs, err)
			return out
		}
		section("objects", kubectl("get", "nodes,pods,pvc,volumeattachments", "--all-namespaces", "--output=wide"))
		events := kubectl("get", "events", "--all-namespaces", "--sort-by=.metadata.resourceVersion")
		var relevant strings.Builder
		for line := range strings.Lines(events) {
			if from, _, _ := strings.Cut(line, " "); from == namespace || from == DriverNamespace || from == "default" {
				relevant.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
			}
		}
		section("last events", lastLines(relevant.String(), 60))
		errs = append(errs, writeFiles(dir, map[string]string{
			"events.txt":   events,
			"objects.yaml": kubectl("get", "nodes,csinodes,pods,pvc,pv,volumeattachments,leases", "--all-namespaces", "--output=yaml"),
		}))
	}
	for _, n := range l.Nodes() {
		vm := l.VCenters.VM(n.Name)
		section("VM "+n.Name, fmt.Sprintf("%s, %s, disks %v", vm.Power, vm.Connection, vm.DiskIDs()))
		// Read from the node's directory, logs are there while it is off too.
		pods := n.Path("/var/log/pods")
		logs, err := globIn(pods, "*/*/*.log")
		errs = append(errs, err)
		for _, log := range logs {
			copied := filepath.Join(dir, n.Name, strings.ReplaceAll(log, "/", "_"))
			errs = append(errs, copyFile(filepath.Join(pods, log), copied))
			if filepath.Base(filepath.Dir(log)) == "vmdk-csi" {
				section(n.Name+" "+log, child.Tail(copied, 15))
			}
		}
	}
	if l.VCenters != nil {
		section("violations", fmt.Sprint(l.VCenters.Violations()))
	}
	if err := errors.Join(errs...); err != nil {
		section("not saved", err.Error())
	}
	fmt.Fprintf(&summary, "All logs and objects are in %s", dir)
	return summary.String()
}
