package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/report"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const inTreePlugin = "kubernetes.io/vsphere-volume"

// vSANKeys are the in-tree plugin's class parameters that neither this driver nor the official one takes.
var vSANKeys = []string{"hostfailurestotolerate", "forceprovisioning", "cachereservation", "diskstripes", "objectspacereservation", "iopslimit"}

func checkInTreeClasses(o survey.Objects) (findings []report.Finding) {
	for _, class := range o.Classes {
		for key := range class.Parameters {
			if class.Provisioner == inTreePlugin && slices.Contains(vSANKeys, strings.ToLower(key)) {
				findings = append(findings, report.Found(report.Error, "in-tree-class", class.Name, "it has vSAN rules among its parameters, so it can make no volume").
					Fix("Put them in a storage policy, and make the class anew with storagePolicyName."))
				break
			}
		}
	}
	return findings
}

// checkInTreeVolumes finds the paths that lead nowhere, whose volumes could be neither attached, detached nor deleted.
func checkInTreeVolumes(ctx context.Context, in *admin.Installation, all admin.VCenters, o survey.Objects) (findings []report.Finding) {
	for _, p := range survey.FollowPaths(ctx, in, all, o) {
		switch {
		case errors.Is(p.Err, vsphere.ErrVolumeNotFound):
			findings = append(findings, report.Found(report.Warning, "in-tree-volume", p.PV, "its path leads to no disk: %v", p.Err).
				Fix("If the disk has moved, replace the volume with the objects that this prints for its present path:", "vmdk-csi", "import", "--pvc", "NAMESPACE/NAME", "PATH"))
		case p.Err != nil:
			findings = append(findings, report.Found(report.Warning, "in-tree-volume", p.PV, "%v", p.Err).Fix("Look the message up in docs/troubleshooting.md."))
		}
	}
	return findings
}
