package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const twoSites = `[Global]
cluster-id = "prod"
user = "shared"
password = "hunter2"

[VirtualCenter "west.example.com"]
datacenters = "w"
insecure-flag = true

[VirtualCenter "east.example.com:8443"]
user = "own"
password = "hunter2-east"

[VirtualCenter "https://WEST.example.com/sdk"]
datastores = "fast"

[Labels]
topology-categories = "k8s-zone"
`

func readAll(text string) (*Config, error) { return ParseAll("vsphere.conf", []byte(text)) }

func TestEachVCenterHasItsOwnSettingsOverGlobal(t *testing.T) {
	c, err := readAll(twoSites)
	require.NoError(t, err)
	require.Zero(t, c.VCenter, "a caller that knows of one vCenter must not get the first")
	zones := []string{"k8s-zone"}
	require.Equal(t, []*Config{
		{ClusterID: "prod", TopologyCategories: zones, VCenter: VCenter{
			Host: "west.example.com", Port: 443, User: "shared", Password: "hunter2", Datacenters: []string{"w"}, Datastores: []string{"fast"}, Insecure: true,
		}},
		{ClusterID: "prod", TopologyCategories: zones, VCenter: VCenter{Host: "east.example.com", Port: 8443, User: "own", Password: "hunter2-east"}},
	}, c.Each())
	require.NotContains(t, fmt.Sprintf("%v %+v %#v", c, c, c), "hunter2")
}

func TestOneVCenterReadsTheSameEitherWay(t *testing.T) {
	c, err := readAll(clean)
	require.NoError(t, err)
	require.Equal(t, cleanConfig(), c)
	require.Equal(t, []*Config{cleanConfig()}, c.Each())
}

func TestVCentersHaveNoLimit(t *testing.T) {
	var text strings.Builder
	text.WriteString(twoSites)
	for i := range 20 {
		fmt.Fprintf(&text, "[VirtualCenter \"vc%d\"]\n", i)
	}
	c, err := readAll(text.String())
	require.NoError(t, err)
	require.Len(t, c.Each(), 22)
}

func TestAVCenterNeverBorrowsFromAnother(t *testing.T) {
	_, err := readAll(clean + "[VirtualCenter \"other\"]\nuser = a\n")
	require.ErrorContains(t, err, "vsphere.conf:8: vCenter other has no password")
}

func TestOneHostWithTwoPortsIsRefused(t *testing.T) {
	_, err := readAll(clean + "[VirtualCenter \"vc.example.com:8443\"]\n")
	require.ErrorContains(t, err, "vsphere.conf:8: several vCenters are not supported on one host: vc.example.com has another port on line 4")
}
