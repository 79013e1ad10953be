package simulator

import (
	"fmt"
	"slices"
)

// The zones of Sites.
const (
	// ZoneCategory is their tag category.
	ZoneCategory = "k8s-zone"
	// ZoneLabels is a ConfigOptions.Extra that names the category.
	ZoneLabels = "[Labels]\ntopology-categories = \"" + ZoneCategory + "\"\n"
)

// Sites makes the Options of n like vCenters out of one that has the default hosts. Each is a zone: zone-1,
// zone-2 and so on. Their hosts are numbered in one row, as their nodes are, so the second has host-4 to host-6.
func Sites(o Options, n int) (each []Options) {
	for site := range n {
		o := o
		o.Hosts = defaultHosts(site*defaultHostCount + 1)
		o.Tags = append(slices.Clone(o.Tags), TagSpec{Category: ZoneCategory, Name: fmt.Sprint("zone-", site+1), On: []string{DefaultCluster}})
		each = append(each, o)
	}
	return each
}
