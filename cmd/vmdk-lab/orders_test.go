package main

import (
	"context"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func ordersOf(t *testing.T, line string) (sent []lab.Order, err error) {
	root := &cobra.Command{SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(orderCommands(func(_ context.Context, o lab.Order) error {
		sent = append(sent, o)
		return nil
	})...)
	root.SetArgs(strings.Fields(line))
	err = root.ExecuteContext(t.Context())
	return sent, err
}

func TestCommandsBecomeOrders(t *testing.T) {
	for line, want := range map[string]lab.Order{
		"power off node-1":                   {Action: "power off", Target: "node-1"},
		"host kill host-2":                   {Action: "host kill", Target: "host-2"},
		"host isolate host-2":                {Action: "host isolate", Target: "host-2", From: simulator.FromVCenter},
		"host isolate host-2 --from storage": {Action: "host isolate", Target: "host-2", From: simulator.FromStorage},
		"host restore host-2":                {Action: "host restore", Target: "host-2"},
		"vcenter down":                       {Action: "vcenter down"},
		"vcenter up 2":                       {Action: "vcenter up", Target: "2"},
	} {
		sent, err := ordersOf(t, line)
		require.NoError(t, err, line)
		require.Equal(t, []lab.Order{want}, sent, line)
	}
}

func TestBadCommandsSendNothing(t *testing.T) {
	for line, want := range map[string]string{
		"host kill":                        "usage: vmdk-lab host kill|isolate|restore HOST",
		"host reboot host-1":               "usage: vmdk-lab host",
		"vcenter":                          "usage: vmdk-lab vcenter down|up",
		"vcenter down 1 2":                 "usage: vmdk-lab vcenter down|up",
		"host isolate host-1 --from power": "--from must be",
		"host kill host-1 --from storage":  "--from is for host isolate",
	} {
		sent, err := ordersOf(t, line)
		require.ErrorContains(t, err, want, line)
		require.Empty(t, sent, line)
	}
}
