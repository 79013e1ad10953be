package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// lossFlags are the flags of `up` that say what follows a host's loss.
type lossFlags struct {
	ha, noRestart, hotRemove bool
	speed                    int
	bootTime                 time.Duration
}

func (f *lossFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.BoolVar(&f.ha, "ha", false, "turn vSphere HA on")
	flags.BoolVar(&f.noRestart, "ha-no-restart", false, "have HA register a lost host's nodes elsewhere without powering them on")
	flags.IntVar(&f.speed, "host-loss-speed", 1, "run what follows a host's loss this many times as fast as modelled")
	flags.DurationVar(&f.bootTime, "boot-time", 0, "how long a guest takes to boot after a power-on")
	flags.BoolVar(&f.hotRemove, "hot-remove-while-booting", false, "let a disk be removed from a VM during its boot time")
}

func (f *lossFlags) apply(o *simulator.Options) error {
	switch {
	case f.speed < 1:
		return errors.New("--host-loss-speed must be at least 1")
	case f.bootTime < 0:
		return errors.New("--boot-time cannot be negative")
	case f.noRestart && !f.ha:
		return errors.New("--ha-no-restart needs --ha")
	case f.ha:
		o.HA = []string{simulator.DefaultCluster}
	}
	o.Timeline, o.BootTime, o.NoHARestart = simulator.ModelledTimeline().Faster(f.speed), f.bootTime, f.noRestart
	o.Assumptions.BootingGuestsReleaseDisks = f.hotRemove
	return nil
}
