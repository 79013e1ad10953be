package simulator

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/vmware/govmomi"
	vimsession "github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/soap"
)

// ConfigOptions vary the configuration file. Empty fields take the Sim's own values.
type ConfigOptions struct {
	ClusterID, User, Password, Datacenters string
	// Address is the host:port to name, for a client that reaches the Sim by another name or through a forwarded port.
	Address string
	// CAFile makes the file trust the certificate at that path instead of pinning its thumbprint. See Sim.CAFile.
	CAFile string
	// Extra is appended as it is: a [Labels] or [Snapshot] section, say.
	Extra string
}

// Config is the text of a csi-vsphere.conf for this Sim, under which TLS is verified.
func (s *Sim) Config(c ConfigOptions) string { return s.globalSection(c) + "\n" + s.vCenterSection(c) }

func (s *Sim) globalSection(c ConfigOptions) string {
	return fmt.Sprintf("[Global]\ncluster-id = %s\n", quote(cmp.Or(c.ClusterID, read(s, func() string { return s.opts.ClusterID }))))
}

func (s *Sim) vCenterSection(c ConfigOptions) string {
	o := read(s, func() Options { return s.opts })
	host, port, _ := net.SplitHostPort(cmp.Or(c.Address, s.listener.Addr().String()))
	trust := "thumbprint = " + quote(s.thumbprint)
	if c.CAFile != "" {
		trust = "ca-file = " + quote(c.CAFile)
	}
	return fmt.Sprintf("[VirtualCenter %s]\nport = %s\nuser = %s\npassword = %s\ndatacenters = %s\n%s\n\n%s",
		quote(host), quote(port), quote(cmp.Or(c.User, o.User)),
		quote(cmp.Or(c.Password, o.Password)), quote(cmp.Or(c.Datacenters, o.Datacenter)), trust, c.Extra)
}

func quote(v string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`).Replace(v) + `"`
}

// WriteConfig replaces the file at path, in one step, with Config's text.
func (s *Sim) WriteConfig(path string, c ConfigOptions) error { return replaceFile(path, s.Config(c)) }

func replaceFile(path, text string) error {
	if err := os.WriteFile(path+".new", []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// ConfigFile is the path of the default configuration, which Start has written: vsphere.conf in Dir.
func (s *Sim) ConfigFile() string { return filepath.Join(s.dir, "vsphere.conf") }

// CAFile is the path of the Sim's certificate, in PEM.
func (s *Sim) CAFile() string { return filepath.Join(s.dir, "vsphere-ca.pem") }

// Thumbprint is the certificate's SHA-1 thumbprint, as vCenter shows it.
func (s *Sim) Thumbprint() string { return s.thumbprint }

// URL is the SOAP endpoint, with the driver's user and current password.
func (s *Sim) URL() *url.URL {
	return s.urlFor(read(s, func() *url.Userinfo { return url.UserPassword(s.opts.User, s.opts.Password) }))
}

// AdminURL is the SOAP endpoint with an administrator's account. Its sessions see hidden VMs,
// have every privilege, meet no injected fault, never expire and are not counted.
// Connect before injecting: until its login, a client is nobody in particular.
func (s *Sim) AdminURL() *url.URL { return s.urlFor(url.UserPassword(adminUser, adminPassword)) }

func (s *Sim) urlFor(user *url.Userinfo) *url.URL {
	return &url.URL{Scheme: "https", User: user, Host: s.listener.Addr().String(), Path: vim25.Path}
}

// Connect logs a govmomi client in at URL or AdminURL.
func (s *Sim) Connect(ctx context.Context, u *url.URL) (*govmomi.Client, error) {
	transport := soap.NewClient(u, false)
	if err := transport.SetRootCAs(s.CAFile()); err != nil {
		return nil, err
	}
	vim, err := vim25.NewClient(ctx, transport)
	if err != nil {
		return nil, err
	}
	c := &govmomi.Client{Client: vim, SessionManager: vimsession.NewManager(vim)}
	return c, c.Login(ctx, u.User)
}
