package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
)

func addVCentersFlag(command *cobra.Command, count *int) {
	command.Flags().IntVar(count, "vcenters", 1, "number of vCenters, 1 or 2; two are a zone each")
}

func checkVCenters(count int) error {
	if count < 1 || count > lab.MaxVCenters {
		return fmt.Errorf("--vcenters must be from 1 to %d", lab.MaxVCenters)
	}
	return nil
}
