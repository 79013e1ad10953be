package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// facts is what the checks of nodes, volumes and attachments go by.
type facts struct {
	objects
	clusterID string
	// flags are the installed controller's.
	flags map[string]string
	vms   []nodeFacts
	disks map[string]diskFacts
}

// Doctor checks the configuration, vCenter and the cluster, and changes nothing. What it cannot
// reach is a finding too.
func (in *Installation) Doctor(ctx context.Context) (Report, error) {
	var r Report
	o, err := in.readObjects(ctx)
	hasCluster := in.Kube != nil && err == nil
	switch {
	case in.Kube == nil:
		r.add(found(Warning, "kubernetes", "", "there is no kubeconfig, so nodes and volumes are not checked").fix("Give --kubeconfig, or set KUBECONFIG."))
	case err != nil:
		r.add(found(Error, "kubernetes", "", "%v", err).fix("Nodes and volumes are not checked until this account can list them.", "kubectl", "auth", "can-i", "--list"))
	default:
		r.add(found(OK, "kubernetes", o.driver, "%s and %s", count(len(o.nodes), "node"), count(len(o.volumes()), "volume")))
	}

	cfg, source, err := in.loadConfig(ctx)
	r.add(checkConfig(cfg, source, err)...)
	if err == nil {
		in.checkVCenter(ctx, &r, cfg, o)
	}
	if hasCluster {
		r.add(checkClasses(o)...)
		r.add(in.checkTakeover(ctx, o)...)
		contents, finding := in.readSnapshotContents(ctx)
		r.add(finding)
		r.add(checkUninstall(o, contents)...)
	}
	return in.withCommands(r), ctx.Err()
}

func checkConfig(cfg *config.Config, source string, err error) []Finding {
	switch {
	case errors.Is(err, config.ErrSeveralVCenters):
		return []Finding{found(Error, "several-vcenters", "", "%v", err).fix("One cluster has one vCenter. Volumes and nodes in the others do not carry over.")}
	case err != nil:
		return []Finding{found(Error, "config", "", "%v", err).fix("docs/configuration.md describes the file.")}
	}
	findings := []Finding{found(OK, "config", "", "%s, with cluster-id %q", source, cfg.ClusterID)}
	for _, warning := range cfg.Warnings {
		findings = append(findings, found(Warning, "config", "", "%s", warning).fix("docs/configuration.md describes the file."))
	}
	return findings
}

// checkVCenter stops at the first step that fails, since all that follow depend on it.
func (in *Installation) checkVCenter(ctx context.Context, r *Report, cfg *config.Config, o objects) {
	settings := cfg.VCenter
	in.say("Connecting to vCenter %s", settings.Host)
	probe := vsphere.New(cfg, vsphere.Options{})
	cert, err := probe.Certificate(ctx)
	if err != nil {
		r.add(found(Error, "network", settings.Host, "port %d does not answer over TLS: %v", settings.Port, err).fix("Check the address, DNS, firewalls and HTTPS_PROXY."))
		return
	}
	r.add(checkTLS(settings, cert, time.Now()))
	if cert.Distrust != nil {
		return
	}
	product, supported, err := probe.Version(ctx)
	if err != nil {
		r.add(found(Error, "network", settings.Host, "%v", err).fix("Check that this is the address of a vCenter, and that its services run."))
		return
	}
	if !supported {
		r.add(found(Error, "version", settings.Host, "%s is older than 7.0 U3", product).fix("Upgrade vCenter and its hosts."))
		return
	}
	r.add(found(OK, "version", settings.Host, "%s", product))
	vc, logout, err := connect(ctx, cfg, vsphere.Options{})
	if err != nil {
		r.add(found(Error, "login", settings.Host, "%v", err).fix("Check user, password and datacenters before you try again: five failed logins in three minutes lock the account."))
		return
	}
	defer logout()
	r.add(found(OK, "login", settings.Host, "logged in as %s", settings.User))

	f := facts{objects: o, clusterID: cfg.ClusterID, flags: in.flags, vms: in.readNodes(ctx, vc, o)}
	_, unsearched, err := vc.OwnedDisks(ctx) // which also learns the datastore of each disk
	r.add(checkDatastores(unsearched, err)...)
	f.disks = in.readDisks(ctx, vc, o.volumeIDs())
	r.add(checkPrivileges(ctx, vc, f)...)
	r.add(checkNodes(f)...)
	r.add(checkPlacement(ctx, vc, o)...)

	// Volumes come and go meanwhile. Only what is wrong by both readings of Kubernetes is reported.
	later := f
	if again, err := in.readObjects(ctx); err == nil {
		later.objects = again
	}
	r.add(orOK(lasting(checkVolumes(f), checkVolumes(later)), "volumes", len(f.disks), "each has its disk")...)
	r.add(orOK(lasting(checkAttachments(f), checkAttachments(later)), "attachments", len(f.disks), "Kubernetes and the VMs agree")...)
}

func lasting(before, after []Finding) []Finding {
	return slices.DeleteFunc(after, func(f Finding) bool {
		return !slices.ContainsFunc(before, func(old Finding) bool { return old.Check == f.Check && old.Object == f.Object })
	})
}

func orOK(findings []Finding, check string, volumes int, good string) []Finding {
	if len(findings) > 0 || volumes == 0 {
		return findings
	}
	return []Finding{found(OK, check, "", "%s: %s", count(volumes, "volume"), good)}
}

const certificateNotice = 30 * 24 * time.Hour

func checkTLS(settings config.VCenter, cert vsphere.Certificate, now time.Time) Finding {
	about := fmt.Sprintf("the certificate has the SHA-256 thumbprint %s, and expires on %s", cert.SHA256, cert.Expires.Format(time.DateOnly))
	pin := fmt.Sprintf("Set ca-file. Or compare the thumbprint with the one that vCenter shows (its SHA-1 is %s), and set thumbprint.", cert.SHA1)
	switch {
	case cert.Distrust != nil:
		return found(Error, "tls", settings.Host, "%v; %s", cert.Distrust, about).fix(pin)
	case settings.Insecure:
		return found(Warning, "tls", settings.Host, "insecure-flag is set, so whoever answers at this address gets the password; %s", about).fix("Remove insecure-flag. " + pin)
	case cert.Expires.Sub(now) < certificateNotice:
		return found(Warning, "tls", settings.Host, "%s", about).fix("Renew it. If thumbprint is set, change that at the same time.")
	}
	return found(OK, "tls", settings.Host, "verified; %s", about)
}

func checkDatastores(unsearched []string, err error) (findings []Finding) {
	if err != nil {
		findings = append(findings, found(Error, "datastore", "", "%v", err).fix("No volume can be made until each accessible datastore lists its disks."))
	}
	for _, name := range unsearched {
		findings = append(findings, found(Warning, "datastore", name, "it is inaccessible, so no missing disk can be proven gone").fix("Restore the datastore, or remove it from the inventory."))
	}
	return findings
}

// need is a privilege, and how much it matters where it is lacking.
type need struct {
	privilege string
	scope     vsphere.Scope
	level     Level
	purpose   string
}

func needs(flags map[string]string) []need {
	all := []need{
		{"StorageProfile.View", vsphere.OnRoot, Warning, "use storage policies"},
		{"System.Read", vsphere.OnHost, Error, "see which datastores a node reaches"},
		{"Datastore.FileManagement", vsphere.OnDatastore, Error, "find, make and delete disks"},
		{"Datastore.AllocateSpace", vsphere.OnDatastore, Warning, "grow attached disks"},
		{"VirtualMachine.Config.AddExistingDisk", vsphere.OnVM, Error, "attach disks"},
		{"VirtualMachine.Config.RemoveDisk", vsphere.OnVM, Error, "detach disks and fail over"},
		{"VirtualMachine.Config.AddRemoveDevice", vsphere.OnVM, Error, "add SCSI controllers"},
		{"VirtualMachine.Config.DiskExtend", vsphere.OnVM, Warning, "grow attached disks"},
	}
	if flags["unresponsive-node"] == "power-off" {
		all = append(all, need{"VirtualMachine.Interact.PowerOff", vsphere.OnVM, Error, "power unresponsive nodes off"})
	}
	return all
}

func checkPrivileges(ctx context.Context, vc *vsphere.Client, f facts) (findings []Finding) {
	var granted []string
	for _, n := range needs(f.flags) {
		lacking, of, err := vc.Lacking(ctx, n.privilege, n.scope)
		switch {
		case err != nil:
			findings = append(findings, found(Warning, "privileges", "", "%v", err).fix("Compare the account's roles with docs/install.md."))
		case len(lacking) > 0:
			findings = append(findings, n.lackedOn(lacking, of, f.disks))
		case of > 0:
			granted = append(granted, n.privilege)
		}
	}
	if len(findings) > 0 {
		return findings
	}
	return []Finding{{Level: OK, Check: "privileges", Message: fmt.Sprintf("the account has all %d, on each object that needs one", len(granted)), Items: granted}}
}

func (n need) lackedOn(names []string, of int, disks map[string]diskFacts) Finding {
	level := n.level
	if n.scope == vsphere.OnDatastore && len(names) < of {
		// An account is often given only the datastores that are meant for volumes.
		level = Note
		for _, d := range disks {
			if d.err != nil || slices.Contains(names, d.Datastore) {
				level = n.level
			}
		}
	}
	return found(level, "privileges", "", "the account needs %s to %s, and lacks it on %s", n.privilege, n.purpose, n.scope).
		listing(names).fix("Add it to the account's ROLE there, or give the account a role that has it.", "govc", "role.update", "-a", "ROLE", n.privilege)
}
