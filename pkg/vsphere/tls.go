package vsphere

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/vmware/govmomi/vim25/soap"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
)

// tlsConfig makes a thumbprint a pin. In govmomi it is only a fallback for an untrusted chain.
// As in the official driver, insecure-flag overrides everything and ca-file overrides a thumbprint.
func tlsConfig(vc config.VCenter) (*tls.Config, error) {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	switch {
	case vc.Insecure:
		cfg.InsecureSkipVerify = true
	case vc.CAFile != "":
		pem, err := os.ReadFile(vc.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca-file: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ca-file %s holds no PEM certificate", vc.CAFile)
		}
	case vc.Thumbprint != "":
		cfg.InsecureSkipVerify = true
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			return checkThumbprint(state.PeerCertificates[0], vc.Thumbprint)
		}
	}
	return cfg, nil
}

func checkThumbprint(cert *x509.Certificate, want string) error {
	digits := strings.NewReplacer(":", "", " ", "").Replace
	for _, have := range []string{soap.ThumbprintSHA256(cert), soap.ThumbprintSHA1(cert)} {
		if have != "" && strings.EqualFold(digits(have), digits(want)) {
			return nil
		}
	}
	return fmt.Errorf("the certificate has the thumbprint %s, not the configured %s", soap.ThumbprintSHA256(cert), want)
}
