package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func labCommands() []*cobra.Command {
	var name string
	down := &cobra.Command{
		Use:   "down",
		Short: "Print vCenter's violations, stop the cluster and remove what it made, also after a crash",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A lab that has crashed or hangs cannot tell, and must go all the same.
			ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
			defer cancel()
			if found, err := lab.Violations(ctx, name); err == nil {
				printViolations(cmd.OutOrStdout(), found)
			}
			return lab.Destroy(cmd.Context(), name)
		},
	}
	violations := &cobra.Command{
		Use:   "violations",
		Short: "Print the breaches of disk safety that vCenter has recorded, and fail if there are any",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := lab.Violations(cmd.Context(), name)
			if err != nil {
				return err
			}
			if printViolations(cmd.OutOrStdout(), found); len(found) > 0 {
				return errors.New("data was put at risk")
			}
			return nil
		},
	}
	send := func(ctx context.Context, o lab.Order) error { return lab.Send(ctx, name, o) }
	commands := append(orderCommands(send), upCommand(&name), down, violations)
	for _, command := range commands {
		command.Flags().StringVar(&name, "name", defaultLab, "which of this checkout's labs")
	}
	return commands
}

func printViolations(out io.Writer, found []simulator.Violation) {
	if len(found) == 0 {
		_, _ = fmt.Fprintln(out, "vCenter has recorded no violation of disk safety.")
	}
	for _, v := range found {
		_, _ = fmt.Fprintln(out, "Violation:", v)
	}
}
