package admin

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
)

const (
	inTreePlugin    = "kubernetes.io/vsphere-volume"
	officialWebhook = "validation.csi.vsphere.vmware.com"
)

// checkTakeover lists what stands in the way of serving the official driver's volumes.
func (in *Installation) checkTakeover(ctx context.Context, o objects) (findings []Finding) {
	if !o.takesOver() {
		return checkOtherDrivers(o)
	}
	switch sign, err := takeover.FindOfficial(ctx, in.Kube); {
	case err != nil:
		findings = append(findings, found(Error, "official-driver", "", "%v", err).fix("The controller refuses to start until it can list pods and Leases."))
	case sign != "":
		findings = append(findings, found(Warning, "official-driver", "", "the official driver's controller is alive: %s", sign).
			fix("This driver refuses to run beside it. Mend the other findings first, then remove it as docs/migration.md describes."))
	default:
		findings = append(findings, found(OK, "official-driver", "", "its controller is not running"))
	}
	switch _, err := in.Kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, officialWebhook, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil: // as in the controller's pod, whose account has no need to read it
		findings = append(findings, found(Note, "official-webhook", "", "whether the official driver's admission webhook is gone could not be checked: %v", err).
			fix("As an administrator, make sure that this finds none:", "kubectl", "get", "validatingwebhookconfiguration", officialWebhook))
	default:
		findings = append(findings, found(Warning, "official-webhook", "", "the official driver's admission webhook is installed; without its pods, it fails every request that it covers").
			fix("Delete it along with that driver.", "kubectl", "delete", "validatingwebhookconfiguration", officialWebhook))
	}
	return slices.Concat(findings, checkCarryOver(o), checkTopology(o, in.flags != nil, in.topologyKeys()))
}

// checkOtherDrivers points out the vSphere volumes that the driver does not serve under its own name.
func checkOtherDrivers(o objects) []Finding {
	var others []string
	for _, pv := range o.pvs {
		if pv.Spec.VsphereVolume != nil || pv.Spec.CSI != nil && pv.Spec.CSI.Driver == takeover.DriverName {
			others = append(others, pv.Name)
		}
	}
	if len(others) == 0 {
		return nil
	}
	return []Finding{found(Note, "official-driver", "", "the official driver or the in-tree plugin has volumes here, which %s does not serve", o.driver).listing(others).
		fix("To see what a takeover would carry over:", "vmdk-csi", "doctor", "--driver-name", takeover.DriverName)}
}

func checkCarryOver(o objects) (findings []Finding) {
	for _, pv := range o.pvs {
		switch {
		case pv.Spec.VsphereVolume != nil:
			findings = append(findings, found(Error, "in-tree-volume", pv.Name, "it is a volume of the in-tree plugin, which this driver can neither attach nor detach").
				fix("Replace it while the official driver still runs, with the objects that this prints:", "vmdk-csi", "import", "pv/"+pv.Name))
		case !o.isOurs(pv):
		case isFileVolume(pv):
			findings = append(findings, found(Error, "file-volume", pv.Name, "it is a vSAN file share, and this driver serves only disks").fix("Mount the share through an NFS PersistentVolume instead."))
		case !isSingleNode(pv.Spec.AccessModes):
			findings = append(findings, found(Error, "access-mode", pv.Name, "it has the access modes %v, and a disk serves one node at a time", pv.Spec.AccessModes).fix("Make it anew with ReadWriteOnce."))
		case strings.EqualFold(pv.Spec.CSI.FSType, "ntfs"):
			findings = append(findings, found(Error, "windows", pv.Name, "it holds NTFS, and this driver serves only Linux").fix("Move its data off this cluster's driver first."))
		}
	}
	for _, a := range o.attachments {
		if a.Spec.Attacher == o.driver && a.Spec.Source.InlineVolumeSpec != nil {
			findings = append(findings, found(Error, "in-tree-volume", a.Name, "a pod on node %s names a vsphereVolume in its own spec, which this driver can neither attach nor detach", a.Spec.NodeName).
				fix("Import that path, and have the pod use the claim."))
		}
	}
	for _, class := range o.classes {
		if class.Provisioner == inTreePlugin {
			findings = append(findings, found(Warning, "in-tree-class", class.Name, "it is a StorageClass of the in-tree plugin, and will make no more volumes").fix("Make it anew with the provisioner "+o.driver+"."))
		}
	}
	for _, node := range o.nodes {
		if isWindows(node) {
			findings = append(findings, found(Warning, "windows", node.Name, "it is a Windows node, where this driver serves no volume").fix("Its pods must do without vSphere volumes."))
		}
	}
	return findings
}

func isSingleNode(modes []corev1.PersistentVolumeAccessMode) bool {
	return !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany)
}

// checkTopology finds the zones that would be lost for new volumes if the chart were not told of them.
func checkTopology(o objects, installed bool, configured []string) []Finding {
	keys := map[string]bool{}
	for _, node := range o.nodes {
		if entry := o.registration(node.Name); entry != nil {
			for _, key := range entry.TopologyKeys {
				keys[key] = true
			}
		}
	}
	for _, pv := range o.volumes() {
		if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
			for _, term := range affinity.Required.NodeSelectorTerms {
				for _, requirement := range term.MatchExpressions {
					keys[requirement.Key] = keys[requirement.Key] || strings.HasPrefix(requirement.Key, "topology.csi.vmware.com/")
				}
			}
		}
	}
	maps.DeleteFunc(keys, func(key string, used bool) bool { return !used || slices.Contains(configured, key) })
	if len(keys) == 0 {
		return nil
	}
	level := Note
	if installed {
		level = Warning
	}
	return []Finding{found(level, "topology", "", "the official driver's zones use these Node labels").listing(slices.Sorted(maps.Keys(keys))).
		fix("List them in the chart's topology.keys, or new volumes ignore the zones.")}
}
