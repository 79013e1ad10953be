package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// sender takes an order to a running lab.
type sender func(context.Context, lab.Order) error

func orderCommands(send sender) []*cobra.Command {
	return []*cobra.Command{
		orderCommand(send, "power off|on NODE", "Power a node's VM off or on in vCenter"),
		orderCommand(send, "kubelet stop|start NODE", "Stop or start a node's kubelet, while its containers go on"),
		orderCommand(send, "vcenter down|up [NUMBER]", "Make one vCenter or all answer 503, or work again, while their hosts go on"),
		hostCommand(send),
	}
}

// orderCommand takes its grammar from use: a subject, its verbs, and a target, which is optional if in brackets.
func orderCommand(send sender, use, short string) *cobra.Command {
	words := strings.Fields(use)
	return &cobra.Command{
		Use:   use,
		Short: short,
		RunE: func(cmd *cobra.Command, args []string) error {
			complete := len(args) == 2 || len(args) == 1 && strings.HasPrefix(words[2], "[")
			if !complete || !slices.Contains(strings.Split(words[1], "|"), args[0]) {
				return fmt.Errorf("usage: vmdk-lab %s", use)
			}
			o := lab.Order{Action: words[0] + " " + args[0]}
			if len(args) > 1 {
				o.Target = args[1]
			}
			return send(cmd.Context(), o)
		},
	}
}

var isolations = map[string]simulator.Isolation{
	"vcenter": simulator.FromVCenter, "heartbeats": simulator.FromHeartbeats, "storage": simulator.FromStorage,
}

func hostCommand(send sender) *cobra.Command {
	var from string
	var command *cobra.Command
	command = orderCommand(func(ctx context.Context, o lab.Order) error {
		if o.Action == "host isolate" {
			if o.From = isolations[from]; o.From == 0 {
				return fmt.Errorf("--from must be vcenter, heartbeats or storage, not %q", from)
			}
		} else if command.Flags().Changed("from") {
			return fmt.Errorf("--from is for host isolate, not for %s", o.Action)
		}
		return send(ctx, o)
	}, "host kill|isolate|restore HOST", "Cut an ESXi host's power, cut it off while its nodes run on, or bring it back")
	command.Flags().StringVar(&from, "from", "vcenter", "what isolate cuts off: vcenter, also HA's heartbeats, or also storage")
	return command
}
