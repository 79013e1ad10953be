package doctor

import (
	"errors"
	"maps"
	"slices"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/report"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
)

// setAsideUnchecked names the nodes and volumes that may be in a vCenter which is down, and takes them out of the facts.
// Nothing is known to be wrong with them.
func (f *facts) setAsideUnchecked() (findings []report.Finding) {
	isDown := func(err error) bool { return errors.Is(err, admin.ErrDown) }
	var nodes, volumes []string
	for _, node := range f.VMs {
		if isDown(node.Err) {
			nodes = append(nodes, node.Name)
		}
	}
	for _, pv := range f.Volumes() {
		if isDown(f.Disks[survey.VolumeID(pv)].Err) {
			volumes = append(volumes, pv.Name)
		}
	}
	f.VMs = slices.DeleteFunc(f.VMs, func(n survey.Node) bool { return isDown(n.Err) })
	maps.DeleteFunc(f.Disks, func(_ string, d survey.Disk) bool { return isDown(d.Err) })
	add := func(kind string, names []string) {
		if len(names) > 0 {
			findings = append(findings, report.Found(report.Warning, "unchecked", kind, "these may be in a vCenter that cannot be asked").Listing(names).
				Fix("Run doctor again once every vCenter answers."))
		}
	}
	add("nodes", nodes)
	add("volumes", volumes)
	return findings
}
