package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/vmdk-csi/vmdk-csi/internal/admin/observed"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// simDescription is the content of sim.json.
type simDescription struct {
	// URL is the first of URLs, which has one for each vCenter.
	URL   string    `json:"url"`
	URLs  []string  `json:"urls"`
	Nodes []simNode `json:"nodes"`
}

type simNode struct {
	Name  string `json:"name"`
	UUID  string `json:"uuid"`
	Sysfs string `json:"sysfs"`
	// VCenter counts from 1.
	VCenter int `json:"vcenter"`
}

func simCommand() *cobra.Command {
	var o simulator.Options
	var like string
	var vCenters int
	cmd := &cobra.Command{
		Use:   "sim --dir DIR",
		Short: "Serve a simulated vCenter on loopback until interrupted",
		Long: `Serve a simulated vCenter on loopback until interrupted.

When it is ready it writes DIR/vsphere.conf, for the controller, and then DIR/sim.json, which has
an administrator's URL for each vCenter, and each node's name, UUID and sysfs tree. Any vSphere client can power
the VMs off and on, or destroy them. As root, attached disks appear in the sysfs trees as loop devices.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Dir == "" {
				return errors.New("--dir must name a directory for the simulator's files")
			}
			if err := checkVCenters(vCenters); err != nil {
				return err
			}
			if like != "" {
				if err := playReport(cmd, like, &o); err != nil {
					return err
				}
			}
			o.GuestDisks = os.Geteuid() == 0
			return serveSim(cmd.Context(), o, vCenters, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Dir, "dir", "", "directory for the configuration, the disks and the sysfs trees")
	flags.IntVar(&o.Nodes, "nodes", 3, "number of node VMs in each vCenter")
	addVCentersFlag(cmd, &vCenters)
	flags.DurationVar(&o.TaskLatency, "task-latency", 0, "time that a task takes; each further disk in it adds 5%")
	flags.DurationVar(&o.RTT, "rtt", 0, "round-trip time of a call")
	flags.StringVar(&o.Password, "password", "", "password of the vCenter account (default: a fixed one)")
	flags.StringVar(&like, "like", "", "behave like the vCenter in this file from vmdk-csi doctor --self-test --report")
	return cmd
}

// playReport also takes the report's timings, but for those that flags give.
func playReport(cmd *cobra.Command, path string, o *simulator.Options) (err error) {
	if o.Like, err = observed.Load(path); err != nil {
		return err
	}
	if !cmd.Flags().Changed("task-latency") {
		o.TaskLatency = o.Like.Timings.Task.Duration()
	}
	if !cmd.Flags().Changed("rtt") {
		o.RTT = o.Like.Timings.RoundTrip.Duration()
	}
	cmd.Printf("Playing %s, with tasks of %s and round trips of %s\n", path, o.TaskLatency, o.RTT)
	for _, what := range simulator.Unplayed(o.Like) {
		cmd.Println("Not played:", what)
	}
	return nil
}

func serveSim(ctx context.Context, o simulator.Options, vCenters int, out io.Writer) (err error) {
	// Readers take the file to mean "ready", so one from a run that was killed must go first.
	dir, ready := o.Dir, filepath.Join(o.Dir, "sim.json")
	if err := os.RemoveAll(ready); err != nil {
		return err
	}
	each, config := []simulator.Options{o}, simulator.ConfigOptions{}
	if vCenters > 1 {
		o.Dir = ""
		each, config.Extra = simulator.Sites(o, vCenters), simulator.ZoneLabels
	}
	g, err := simulator.StartGroup(dir, each...)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, os.RemoveAll(ready), g.Close())
		for _, v := range g.Violations() {
			_, _ = fmt.Fprintln(out, "Violation:", v)
		}
	}()
	for _, sim := range g.Sims {
		if o.Like != nil && o.Like.Timings.CatalogLag != nil {
			sim.SetCatalogLag(o.Like.Timings.CatalogLag.Duration())
		}
	}
	if err := g.WriteConfig(g.ConfigFile(), config); err != nil {
		return err
	}
	if err := describeSims(g.Sims, ready); err != nil {
		return err
	}
	for _, sim := range g.Sims {
		_, _ = fmt.Fprintf(out, "Serving a simulated vCenter with %d nodes on %s; see %s\n", o.Nodes, sim.URL().Host, ready)
	}
	if !o.GuestDisks {
		_, _ = fmt.Fprintln(out, "Not running as root, so attached disks do not appear on the nodes.")
	}
	<-ctx.Done()
	return nil
}

func describeSims(sims []*simulator.Sim, path string) error {
	description := simDescription{URL: sims[0].AdminURL().String(), Nodes: []simNode{}}
	for i, sim := range sims {
		description.URLs = append(description.URLs, sim.AdminURL().String())
		for _, vm := range sim.Nodes() {
			description.Nodes = append(description.Nodes, simNode{vm.Name, vm.UUID, vm.Sysfs, i + 1})
		}
	}
	text, err := json.MarshalIndent(description, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", append(text, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
