package doctor

import (
	"slices"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/report"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
)

// zoneKeys returns the labels that make up a zone: the installed controller's, or those that the file will need.
func zoneKeys(in *admin.Installation, cfg *config.Config) []string {
	if in.ControllerFlags != nil {
		return in.TopologyKeys()
	}
	return cluster.TagLabels(cfg)
}

// checkZoneLabels finds the labels that the controller gives Nodes from tags, and then does not go by.
func checkZoneLabels(in *admin.Installation, cfg *config.Config) []report.Finding {
	unused := slices.DeleteFunc(cluster.TagLabels(cfg), func(key string) bool { return slices.Contains(in.TopologyKeys(), key) })
	if len(unused) == 0 {
		return nil
	}
	level := report.Note
	if in.ControllerFlags != nil && len(in.TopologyKeys()) == 0 {
		level = report.Warning
	}
	return []report.Finding{report.Found(level, "topology", "", "the configuration file's zones use these Node labels").Listing(unused).
		Fix("List them in the chart's topology.keys, or new volumes ignore the zones.")}
}

// sharingAZone returns those of the vCenters that have nodes in one zone with another of them. Without keys, all nodes are one zone.
func sharingAZone(hosts []string, nodes []survey.Node, keys []string) (sharing []string) {
	sameZone := func(a, b survey.Node) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return a.Labels[key] == "" || a.Labels[key] != b.Labels[key] })
	}
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n survey.Node) bool { return !slices.Contains(hosts, n.VCenter) })
	for _, node := range nodes {
		if !slices.Contains(sharing, node.VCenter) && slices.ContainsFunc(nodes, func(other survey.Node) bool { return other.VCenter != node.VCenter && sameZone(node, other) }) {
			sharing = append(sharing, node.VCenter)
		}
	}
	return sharing
}
