package main

import (
	"context"
	"encoding/json"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/object"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

func TestSimServesWhatItDescribesAndCleansUp(t *testing.T) {
	t.Run("one vCenter", func(t *testing.T) { serveAndPowerOff(t, 1, "--nodes", "2") })
	t.Run("two vCenters", func(t *testing.T) { serveAndPowerOff(t, 2, "--nodes", "1", "--vcenters", "2") })
}

// serveAndPowerOff takes flags that make two nodes, of which the second is in the last vCenter.
func serveAndPowerOff(t *testing.T, vCenters int, flags ...string) {
	dir := filepath.Join(t.TempDir(), "new dir")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	cmd := simCommand()
	cmd.SetOut(io.Discard)
	cmd.SetArgs(append(flags, "--dir", dir, "--password", `p@ss:/"\ #`))
	ended := make(chan error, 1)
	go func() { ended <- cmd.ExecuteContext(ctx) }()

	var description simDescription
	wait.Until(t, "the simulator has described itself", func() bool {
		text, err := os.ReadFile(filepath.Join(dir, "sim.json"))
		return err == nil && json.Unmarshal(text, &description) == nil
	})
	require.Len(t, description.Nodes, 2)
	require.Len(t, description.URLs, vCenters)
	require.Equal(t, description.URLs[0], description.URL)
	config, err := os.ReadFile(filepath.Join(dir, "vsphere.conf"))
	require.NoError(t, err)
	require.Equal(t, vCenters, strings.Count(string(config), "[VirtualCenter"))
	require.FileExists(t, filepath.Join(description.Nodes[1].Sysfs, "class/dmi/id/product_serial"))

	address, err := url.Parse(description.URLs[description.Nodes[1].VCenter-1])
	require.NoError(t, err)
	client, err := govmomi.NewClient(ctx, address, true)
	require.NoError(t, err)
	vm, err := object.NewSearchIndex(client.Client).FindByUuid(ctx, nil, description.Nodes[1].UUID, true, nil)
	require.NoError(t, err)
	task, err := object.NewVirtualMachine(client.Client, vm.Reference()).PowerOff(ctx)
	require.NoError(t, err)
	require.NoError(t, task.Wait(ctx))

	stop()
	require.NoError(t, <-ended)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}
