package config

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
)

// The Node labels are the official driver's, so that its StorageClasses and volumes keep their zones.
const (
	categoryPrefix = "topology.csi.vmware.com/"
	betaPrefix     = "failure-domain.beta.kubernetes.io/"
)

// LabelOf returns the key of the Node label for one of TopologyCategories.
func (c *Config) LabelOf(category string) string {
	return cmp.Or(c.labels[category], categoryPrefix+category)
}

// topology returns the tag categories of the zones, and the labels of those that zone and region name.
func (r *reader) topology(sections []section, found map[scope]settings) (categories []string, labels map[string]string) {
	s := found[scope{name: sectionLabels}]
	categories = r.categories(s["topology-categories"])
	zone, region := r.text(s["zone"]), r.text(s["region"])
	switch either := cmp.Or(s["zone"], s["region"]); {
	case zone == "" && region == "":
	case len(categories) > 0:
		r.warn(either.position, "zone and region are ignored, since there is topology-categories; remove them")
	case zone == "" || region == "":
		r.warn(either.position, "%s is ignored; give both zone and region, or list the tag categories in topology-categories", either.key)
	default:
		labels = map[string]string{}
		// One category for both gives only the zone's label, as in the official driver.
		labels[region] = r.label(found[scope{sectionCategory, region}]["label"], betaPrefix+"region")
		labels[zone] = r.label(found[scope{sectionCategory, zone}]["label"], betaPrefix+"zone")
		if zone != region && labels[zone] == labels[region] {
			r.fail(either.position, "zone and region have the same label; give each its own under [TopologyCategory]")
		}
		categories = slices.Compact([]string{region, zone})
	}
	for _, s := range sections {
		if s.name == sectionCategory && labels[s.label] == "" {
			r.warn(s.position, `this section is ignored; [TopologyCategory "name"] is only for a category that zone or region names, spelled the same`)
		}
	}
	return categories, labels
}

func (r *reader) label(e entry, standard string) string {
	key := cmp.Or(r.text(e), standard)
	if len(validation.IsQualifiedName(key)) > 0 {
		r.fail(e.position, "label is not the key of a Node label, such as topology.kubernetes.io/zone")
	}
	return key
}
