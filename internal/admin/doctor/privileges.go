package doctor

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/report"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/internal/roles"
	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// need is a privilege, and how much it matters where it is lacking.
type need struct {
	privilege string
	scope     vsphere.Scope
	level     report.Level
	purpose   string
}

var scopes = map[roles.Role]vsphere.Scope{roles.Read: vsphere.OnRoot, roles.Datastore: vsphere.OnDatastore, roles.VM: vsphere.OnVM}

func needs(f facts) []need {
	modes := sets.New(f.flags["unresponsive-node"])
	for _, node := range f.Nodes {
		modes.Insert(node.Labels[failover.ModeLabel])
	}
	all := []need{{"System.Read", vsphere.OnHost, report.Error, "see which datastores a node reaches"}}
	for _, p := range roles.Privileges() {
		n := need{p.ID, scopes[p.Role], report.Error, p.Purpose}
		switch {
		case p.ID == roles.PowerOff && !modes.HasAny(string(failover.PowerOff), string(failover.Reboot)), p.ID == roles.PowerOn && !modes.Has(string(failover.Reboot)):
			continue
		case p.ID == roles.AddEncryptedDisk:
			// Only an encrypted VM takes such disks, but a VM is also encrypted for the sake of a virtual TPM.
			n.scope, n.level = vsphere.OnEncryptedVM, report.Note
		case p.Need == roles.Useful:
			n.level = report.Warning
		}
		all = append(all, n)
	}
	return all
}

// checkAccounts checks the account in each vCenter that answers.
func checkAccounts(ctx context.Context, all admin.VCenters, f facts) (findings []report.Finding) {
	for _, a := range admin.Ask(all, func(v admin.VCenter) ([]report.Finding, error) { return checkPrivileges(ctx, v, f), nil }) {
		for _, finding := range a.Value {
			finding.Object = all.Label(a.From.Host)
			findings = append(findings, finding)
		}
	}
	return findings
}

func checkPrivileges(ctx context.Context, vc admin.VCenter, f facts) (findings []report.Finding) {
	var granted []string
	for _, n := range needs(f) {
		lacking, of, err := vc.Lacking(ctx, n.privilege, n.scope)
		switch {
		case err != nil:
			findings = append(findings, report.Found(report.Warning, "privileges", "", "%v", err).Fix("Compare the account's roles with docs/install.md."))
		case len(lacking) > 0:
			findings = append(findings, n.lackedOn(lacking, of, f.Disks, vc.Host))
		case of > 0:
			granted = append(granted, n.privilege)
		}
	}
	if len(findings) == 0 {
		findings = []report.Finding{{Level: report.OK, Check: "privileges", Message: fmt.Sprintf("the account has all %d, on each object that needs one", len(granted)), Items: granted}}
	}
	if len(vc.Config().TopologyCategories) > 0 {
		findings = append(findings, report.Found(report.Note, "privileges", "", "zones are read from tags, which no role on the vCenter root reaches").
			Fix("If zones are not found, give the account the Read-only role as a global permission, or on each zone's tag and its category."))
	}
	return findings
}

func (n need) lackedOn(names []string, of int, disks map[string]survey.Disk, host string) report.Finding {
	level := n.level
	if n.scope == vsphere.OnDatastore && len(names) < of {
		// An account is often given only the datastores that are meant for volumes, so lacking
		// the privilege on others is a mere note, unless a volume is on one of them or may be.
		level = report.Note
		for _, d := range disks {
			if d.Err != nil || (slices.Contains(d.VCenters, host) && slices.Contains(names, d.Datastore)) {
				level = n.level
			}
		}
	}
	return report.Found(level, "privileges", "", "the account needs %s to %s, and lacks it on %s", n.privilege, n.purpose, n.scope).
		Listing(names).Fix("Add it to the account's ROLE there, or give the account a role that has it.", "govc", "role.update", "-a", "ROLE", n.privilege)
}
