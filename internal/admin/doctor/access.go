package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/report"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const certificateNotice = 30 * 24 * time.Hour

// checkAccess logs in to all vCenters at once. The caller closes them.
func checkAccess(ctx context.Context, in *admin.Installation, cfg *config.Config) (admin.VCenters, []report.Finding) {
	each := cfg.Each()
	all, reports := make(admin.VCenters, len(each)), make([]report.Report, len(each))
	var group sync.WaitGroup
	for i, own := range each {
		in.Say("Connecting to vCenter %s", own.VCenter.Host)
		group.Go(func() { all[i] = checkLogin(ctx, &reports[i], own) })
	}
	group.Wait()
	var findings []report.Finding
	for _, r := range reports {
		findings = slices.Concat(findings, r.Findings)
	}
	return all, findings
}

// checkLogin stops at the first step that fails, since all that follow depend on it.
func checkLogin(ctx context.Context, r *report.Report, cfg *config.Config) admin.VCenter {
	settings := cfg.VCenter
	stopAt := func(f report.Finding) admin.VCenter {
		r.Add(f)
		return admin.VCenter{Host: settings.Host, Err: fmt.Errorf("it fails the check %s", f.Check)}
	}
	probe := vsphere.New(cfg, vsphere.Options{})
	cert, err := probe.Certificate(ctx)
	if err != nil {
		return stopAt(report.Found(report.Error, "network", settings.Host, "port %d does not answer over TLS: %v", settings.Port, err).Fix("Check the address, DNS, firewalls and HTTPS_PROXY."))
	}
	trust := checkTLS(settings, cert, time.Now())
	if cert.Distrust != nil {
		return stopAt(trust)
	}
	r.Add(trust)
	product, supported, err := probe.Version(ctx)
	if err != nil {
		return stopAt(report.Found(report.Error, "network", settings.Host, "%v", err).Fix("Check that this is the address of a vCenter, and that its services run."))
	}
	if !supported {
		return stopAt(report.Found(report.Error, "version", settings.Host, "%s is older than 7.0 U3", product).Fix("Upgrade vCenter and its hosts."))
	}
	r.Add(report.Found(report.OK, "version", settings.Host, "%s", product))
	v := admin.Connect(ctx, cfg, vsphere.Options{})
	if v.Err != nil {
		return stopAt(report.Found(report.Error, "login", settings.Host, "%v", v.Err).Fix("Check user, password and datacenters before you try again: five failed logins in three minutes lock the account."))
	}
	r.Add(report.Found(report.OK, "login", settings.Host, "logged in as %s", settings.User))
	return v
}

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
