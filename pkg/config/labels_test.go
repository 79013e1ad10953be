package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const zoneAndRegion = clean + "[Labels]\nzone = k8s-zone\nregion = \"Our Regions\"\n"

func TestNodeLabelsAreThoseOfTheOfficialDriver(t *testing.T) {
	const betaZone, betaRegion = "failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region"
	const ownZone = "[TopologyCategory \"k8s-zone\"]\nlabel = \"topology.kubernetes.io/zone\"\n"
	const ownRegion = "[TopologyCategory \"Our Regions\"]\nLabel = topology.csi.vmware.com/region\n"
	const listed = "[Labels]\ntopology-categories = k8s-zone\n"
	for name, c := range map[string]struct {
		text    string
		labels  map[string]string
		warning string
	}{
		"zone and region":      {zoneAndRegion, map[string]string{"k8s-zone": betaZone, "Our Regions": betaRegion}, ""},
		"one label":            {ownZone + zoneAndRegion, map[string]string{"k8s-zone": "topology.kubernetes.io/zone", "Our Regions": betaRegion}, ""},
		"both labels":          {zoneAndRegion + ownZone + ownRegion, map[string]string{"k8s-zone": "topology.kubernetes.io/zone", "Our Regions": "topology.csi.vmware.com/region"}, ""},
		"one category":         {clean + "[Labels]\nzone = site\nregion = site", map[string]string{"site": betaZone}, ""},
		"a list":               {clean + listed, map[string]string{"k8s-zone": "topology.csi.vmware.com/k8s-zone"}, ""},
		"a list has no labels": {clean + listed + ownZone, map[string]string{"k8s-zone": "topology.csi.vmware.com/k8s-zone"}, ":10: this section is ignored"},
		"a list comes first":   {zoneAndRegion + listed, map[string]string{"k8s-zone": "topology.csi.vmware.com/k8s-zone"}, ":9: zone and region are ignored"},
		"another spelling":     {zoneAndRegion + "[TopologyCategory \"K8S-zone\"]\nlabel = a", map[string]string{"k8s-zone": betaZone, "Our Regions": betaRegion}, ":11: this section is ignored"},
		"only a region":        {clean + "[Labels]\nregion = r", map[string]string{}, ":9: region is ignored"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, labels := mustRead(t, c.text), map[string]string{}
			for _, category := range cfg.TopologyCategories {
				labels[category] = cfg.Each()[0].LabelOf(category)
			}
			require.Equal(t, c.labels, labels)
			require.Len(t, cfg.TopologyCategories, len(labels))
			if c.warning == "" {
				require.Empty(t, cfg.Warnings)
				return
			}
			require.Len(t, cfg.Warnings, 1)
			require.Contains(t, cfg.Warnings[0], c.warning)
		})
	}
}

func TestALabelThatNoNodeCanHaveIsRefused(t *testing.T) {
	for label, want := range map[string]string{"my zone": ":12: label is not the key", "failure-domain.beta.kubernetes.io/region": ":9: zone and region have the same label"} {
		_, err := read(zoneAndRegion + "[TopologyCategory \"k8s-zone\"]\nlabel = " + label)
		require.ErrorContains(t, err, want)
	}
}
