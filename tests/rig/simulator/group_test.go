package simulator_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// startTwo starts two like vCenters, with a client in each.
func startTwo(t *testing.T, o simulator.Options) (g *simulator.Group, a, b *vcenter) {
	o.Roles = simulator.EveryPrivilege
	g = simulator.NewGroup(t, o, o)
	return g, clientOf(t, g.Sims[0]), clientOf(t, g.Sims[1])
}

func TestTwoVCentersShareReferencesAndNothingElse(t *testing.T) {
	t.Parallel()
	g, a, b := startTwo(t, simulator.Options{Nodes: 2})
	require.Len(t, g.Nodes(), 4)
	require.Same(t, b.Sim, g.SimOf("node-3"))
	require.Equal(t, g.VM("node-1").Ref, g.VM("node-3").Ref)
	require.NotEqual(t, a.read("node-1").Config.Uuid, b.read("node-3").Config.Uuid)
	require.Equal(t, a.store, b.store)
	require.NotEqual(t, a.Datastore(simulator.DefaultDatastore).URL, b.Datastore(simulator.DefaultDatastore).URL)
	require.NotEqual(t, a.client.ServiceContent.About.InstanceUuid, b.client.ServiceContent.About.InstanceUuid)

	d := a.create("only-in-a")
	_, found := b.Disk(d.ID)
	require.False(t, found)
	a.SetOutage(true)
	require.NotEqual(t, d.ID, b.create("only-in-b").ID)
	require.Len(t, g.Disks(), 2)
}

func TestOneFileNamesEveryVCenter(t *testing.T) {
	t.Parallel()
	g := simulator.NewGroup(t, simulator.Options{}, simulator.Options{})
	text, err := os.ReadFile(g.ConfigFile())
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(text), "[Global]"))
	require.Regexp(t, `(?s)"127.0.0.1".*`+g.Sims[0].Thumbprint()+`.*"127.0.0.2".*`+g.Sims[1].Thumbprint(), string(text))
	require.Regexp(t, `(?s)simulated-Passw0rd.*"127.0.0.2".*"wrong"`, g.Config(simulator.ConfigOptions{}, simulator.ConfigOptions{Password: "wrong"}))
}
