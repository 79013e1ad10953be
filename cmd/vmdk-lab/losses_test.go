package main

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestFlagsSayWhatFollowsAHostsLoss(t *testing.T) {
	parse := func(line string) (o simulator.Options, err error) {
		var flags lossFlags
		command := &cobra.Command{}
		flags.addTo(command)
		require.NoError(t, command.ParseFlags(strings.Fields(line)))
		err = flags.apply(&o)
		return o, err
	}
	o, err := parse("")
	require.NoError(t, err)
	require.Equal(t, simulator.Options{Timeline: simulator.ModelledTimeline()}, o)

	o, err = parse("--ha --ha-no-restart --boot-time 60s --host-loss-speed 10 --hot-remove-while-booting")
	require.NoError(t, err)
	require.Equal(t, 3*time.Second, o.Timeline.Restart)
	require.Equal(t, 12*time.Second, o.Timeline.Retries[0])
	require.Equal(t, simulator.Options{
		HA: []string{simulator.DefaultCluster}, NoHARestart: true, BootTime: time.Minute, Timeline: o.Timeline,
		Assumptions: simulator.Assumptions{BootingGuestsReleaseDisks: true},
	}, o)

	for _, line := range []string{"--host-loss-speed 0", "--boot-time -1s", "--ha-no-restart"} {
		_, err := parse(line)
		require.ErrorContains(t, err, strings.Fields(line)[0])
	}
}
