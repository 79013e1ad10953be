// Package doctor is `vmdk-csi doctor`: it checks the configuration, vCenter and the cluster, and gives a
// remedy for each finding. This file has the order of the checks, and each other file the checks of one subject.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/report"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/text"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// facts is what the checks of nodes, volumes and attachments go by.
type facts struct {
	survey.Facts
	// flags are the installed controller's.
	flags map[string]string
}

// Run checks the configuration, vCenter and the cluster, and changes nothing. A vCenter or cluster that
// cannot be reached is a finding, and the only error is that of ctx.
func Run(ctx context.Context, in *admin.Installation) (report.Report, error) {
	var r report.Report
	o, err := survey.ReadObjects(ctx, in)
	hasCluster := in.Kube != nil && err == nil
	switch {
	case in.Kube == nil:
		r.Add(report.Found(report.Warning, "kubernetes", "", "there is no kubeconfig, so nodes and volumes are not checked").Fix("Give --kubeconfig, or set KUBECONFIG."))
	case err != nil:
		r.Add(report.Found(report.Error, "kubernetes", "", "%v", err).Fix("Nodes and volumes are not checked until this account can list them.", "kubectl", "auth", "can-i", "--list"))
	default:
		r.Add(report.Found(report.OK, "kubernetes", o.Driver, "%s and %s", text.Count(len(o.Nodes), "node"), text.Count(len(o.Volumes()), "volume")))
	}

	cfg, source, err := in.LoadConfig(ctx)
	r.Add(checkConfig(cfg, source, err)...)
	if err == nil {
		checkVCenter(ctx, in, &r, cfg, o)
	}
	if hasCluster {
		r.Add(checkClasses(o)...)
		r.Add(checkTakeover(ctx, in, o)...)
		contents, finding := readSnapshotContents(ctx, in)
		r.Add(finding)
		r.Add(checkUninstall(o, contents)...)
	}
	return r.WithCommands(in.Suggest), ctx.Err()
}

func checkConfig(cfg *config.Config, source string, err error) []report.Finding {
	switch {
	case errors.Is(err, config.ErrSeveralVCenters):
		return []report.Finding{report.Found(report.Error, "several-vcenters", "", "%v", err).Fix("One cluster has one vCenter. Volumes and nodes in the others do not carry over.")}
	case err != nil:
		return []report.Finding{report.Found(report.Error, "config", "", "%v", err).Fix("docs/configuration.md describes the file.")}
	}
	findings := []report.Finding{report.Found(report.OK, "config", "", "%s, with cluster-id %q", source, cfg.ClusterID)}
	for _, warning := range cfg.Warnings {
		findings = append(findings, report.Found(report.Warning, "config", "", "%s", warning).Fix("docs/configuration.md describes the file."))
	}
	return findings
}

// checkVCenter stops at the first step that fails, since all that follow depend on it.
func checkVCenter(ctx context.Context, in *admin.Installation, r *report.Report, cfg *config.Config, o survey.Objects) {
	settings := cfg.VCenter
	in.Say("Connecting to vCenter %s", settings.Host)
	probe := vsphere.New(cfg, vsphere.Options{})
	cert, err := probe.Certificate(ctx)
	if err != nil {
		r.Add(report.Found(report.Error, "network", settings.Host, "port %d does not answer over TLS: %v", settings.Port, err).Fix("Check the address, DNS, firewalls and HTTPS_PROXY."))
		return
	}
	r.Add(checkTLS(settings, cert, time.Now()))
	if cert.Distrust != nil {
		return
	}
	product, supported, err := probe.Version(ctx)
	if err != nil {
		r.Add(report.Found(report.Error, "network", settings.Host, "%v", err).Fix("Check that this is the address of a vCenter, and that its services run."))
		return
	}
	if !supported {
		r.Add(report.Found(report.Error, "version", settings.Host, "%s is older than 7.0 U3", product).Fix("Upgrade vCenter and its hosts."))
		return
	}
	r.Add(report.Found(report.OK, "version", settings.Host, "%s", product))
	vc, logout, err := admin.Connect(ctx, cfg, vsphere.Options{})
	if err != nil {
		r.Add(report.Found(report.Error, "login", settings.Host, "%v", err).Fix("Check user, password and datacenters before you try again: five failed logins in three minutes lock the account."))
		return
	}
	defer logout()
	r.Add(report.Found(report.OK, "login", settings.Host, "logged in as %s", settings.User))

	f := facts{survey.Facts{Objects: o, ClusterID: cfg.ClusterID, VMs: survey.ReadNodes(ctx, in, vc, o)}, in.ControllerFlags}
	// Listing the datastores also tells the client where each disk is, which spares ReadDisks a search for each.
	_, unsearched, err := vc.OwnedDisks(ctx)
	r.Add(checkDatastores(unsearched, err)...)
	f.Disks = survey.ReadDisks(ctx, in, vc, o.VolumeIDs())
	r.Add(checkPrivileges(ctx, vc, f)...)
	r.Add(checkNodes(f)...)
	r.Add(checkHA(f)...)
	r.Add(checkPlacement(ctx, vc, o)...)

	// A detach that ends while vCenter is read would look like a missing disk. So Kubernetes is read again,
	// and only what is wrong against both readings is reported.
	later := f
	if again, err := survey.ReadObjects(ctx, in); err == nil {
		later.Objects = again
	}
	r.Add(orOK(inBoth(checkVolumes(f), checkVolumes(later)), "volumes", len(f.Disks), "each has its disk")...)
	r.Add(orOK(inBoth(checkAttachments(f), checkAttachments(later)), "attachments", len(f.Disks), "Kubernetes and the VMs agree")...)
}

// inBoth keeps the later findings that were made before too, by the same check about the same object.
func inBoth(before, after []report.Finding) []report.Finding {
	return slices.DeleteFunc(after, func(f report.Finding) bool {
		return !slices.ContainsFunc(before, func(old report.Finding) bool { return old.Check == f.Check && old.Object == f.Object })
	})
}

// orOK returns the findings, or one that says that the check passed if there were volumes to check.
func orOK(findings []report.Finding, check string, volumes int, good string) []report.Finding {
	if len(findings) > 0 || volumes == 0 {
		return findings
	}
	return []report.Finding{report.Found(report.OK, check, "", "%s: %s", text.Count(volumes, "volume"), good)}
}

const certificateNotice = 30 * 24 * time.Hour

func checkTLS(settings config.VCenter, cert vsphere.Certificate, now time.Time) report.Finding {
	about := fmt.Sprintf("the certificate has the SHA-256 thumbprint %s, and expires on %s", cert.SHA256, cert.Expires.Format(time.DateOnly))
	pin := fmt.Sprintf("Set ca-file. Or compare the thumbprint with the one that vCenter shows (its SHA-1 is %s), and set thumbprint.", cert.SHA1)
	switch {
	case cert.Distrust != nil:
		return report.Found(report.Error, "tls", settings.Host, "%v; %s", cert.Distrust, about).Fix(pin)
	case settings.Insecure:
		return report.Found(report.Warning, "tls", settings.Host, "insecure-flag is set, so whoever answers at this address gets the password; %s", about).Fix("Remove insecure-flag. " + pin)
	case cert.Expires.Sub(now) < certificateNotice:
		return report.Found(report.Warning, "tls", settings.Host, "%s", about).Fix("Renew it. If thumbprint is set, change that at the same time.")
	}
	return report.Found(report.OK, "tls", settings.Host, "verified; %s", about)
}

func checkDatastores(unsearched []string, err error) (findings []report.Finding) {
	if err != nil {
		findings = append(findings, report.Found(report.Error, "datastore", "", "%v", err).Fix("No volume can be made until each accessible datastore lists its disks."))
	}
	for _, name := range unsearched {
		findings = append(findings, report.Found(report.Warning, "datastore", name, "it is inaccessible, so no missing disk can be proven gone").Fix("Restore the datastore, or remove it from the inventory."))
	}
	return findings
}
