package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// deletionTimeout is how long the last disks may outlive the suite, which does not wait for its namespaces to go.
const deletionTimeout = 3 * time.Minute

//go:embed values.yaml
var chartValues string

// labOptions describe two zones. Zone a has two nodes, for the specs that move a volume, and a datastore
// of its own. Zone b's volumes go on a datastore that both zones reach, so only allowedTopologies keeps them in b.
func labOptions() lab.Options {
	return lab.Options{
		Simulator: simulator.Options{
			TaskLatency: 300 * time.Millisecond,
			Hosts:       []simulator.HostSpec{{Name: "a-1", Cluster: "a"}, {Name: "a-2", Cluster: "a"}, {Name: "b-1", Cluster: "b"}},
			Datastores:  []simulator.DatastoreSpec{{Name: "zonal", Hosts: []string{"a-1", "a-2"}}, {Name: "stretched", Capacity: 1 << 40}},
			Policies:    []simulator.PolicySpec{{Name: "Gold", Datastores: []string{"zonal", "stretched"}}},
			Tags:        []simulator.TagSpec{{Category: "k8s-zone", Name: "a", On: []string{"a"}}, {Category: "k8s-zone", Name: "b", On: []string{"b"}}},
		},
		Config: simulator.ConfigOptions{Extra: "[Labels]\ntopology-categories = \"k8s-zone\"\n"},
		Values: chartValues,
	}
}

// runInLab runs inside the sandbox, which has no route out. Its end takes the lab with it.
func runInLab(ctx context.Context, s *lab.Sandbox, o options) error {
	suite := suite{root: s.Assets.Repository, home: s.Dir, kubectl: s.Assets.Programs["kubectl"]}
	all, err := suite.list(ctx)
	if err != nil {
		return err
	}
	chosen := choose(all, o.focus)
	if len(chosen) == 0 {
		return fmt.Errorf("no spec to run matches %q; %s has their names", o.focus, listFile)
	}
	fmt.Println("Starting the cluster")
	l, err := s.Start(ctx, labOptions())
	if err == nil {
		err = suite.run(ctx, l.Kubeconfig, chosen, o.procs)
		deleted, cancel := context.WithTimeout(ctx, deletionTimeout)
		defer cancel()
		err = errors.Join(err, checkVCenter(deleted, l.Sim))
	}
	if err != nil && ctx.Err() == nil {
		fmt.Println(l.Diagnose(ctx, filepath.Join(outputDir, "lab"), ""))
	}
	return errors.Join(err, l.Close())
}

// checkVCenter fails if a disk is still there when ctx ends, or if vCenter has recorded a violation.
func checkVCenter(ctx context.Context, sim *simulator.Sim) error {
	errs := []error{wait.Poll(ctx, func() error {
		var left []error
		for _, disk := range sim.Disks() {
			left = append(left, fmt.Errorf("disk %s is left, of the claim %s/%s, with %d snapshots, on the VMs %q", disk.Name,
				disk.Metadata["csi.vmdk.dev/pvc-namespace"], disk.Metadata["csi.vmdk.dev/pvc-name"], len(disk.Snapshots), disk.Holders))
		}
		return errors.Join(left...)
	})}
	for _, violation := range sim.Violations() {
		errs = append(errs, fmt.Errorf("vCenter recorded a violation: %v", violation))
	}
	err := errors.Join(errs...)
	if err == nil {
		fmt.Println("vCenter has no disk left, and recorded no violation")
	}
	return err
}
