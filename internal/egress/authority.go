package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// authorityLife outlasts the longest block.
const authorityLife = 48 * time.Hour

// authority returns a new certificate for the key that vouches, inside a profile's sandboxes, for its HTTPS services and for
// nothing else. The key comes from the seed, so a block that outlives its worker can go on with the next.
func (p Policy) authority() (*x509.Certificate, *ecdsa.PrivateKey, error) {
	raw, err := hkdf.Key(sha256.New, p.Seed, nil, "countersign services authority", 32)
	if err != nil {
		return nil, nil, err
	}
	raw[0] &= 0x7f // which keeps it below the curve's order
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), raw)
	if err != nil {
		return nil, nil, err
	}
	// A kind of name with nothing permitted would have no limit, so each has one that is of no use.
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Countersign services"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign, PermittedDNSDomainsCritical: true,
		PermittedDNSDomains: []string{"invalid"}, PermittedIPRanges: []*net.IPNet{{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(32, 32)}},
	}
	for _, s := range p.Services {
		if ip := addressOf(s.to.Host); s.url.Scheme == "https" && ip != nil {
			template.PermittedIPRanges = append(template.PermittedIPRanges, &net.IPNet{IP: ip, Mask: net.CIDRMask(8*len(ip), 8*len(ip))})
		} else if s.url.Scheme == "https" {
			template.PermittedDNSDomains = append(template.PermittedDNSDomains, s.to.Host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return certificate, key, err
}

func addressOf(host string) net.IP {
	ip := net.ParseIP(host)
	if short := ip.To4(); short != nil {
		return short
	}
	return ip
}

// Authority returns, in PEM, the certificate that a block must trust. It is empty if the profile has no service.
func (p Policy) Authority() (string, error) {
	if len(p.Services) == 0 {
		return "", nil
	}
	certificate, _, err := p.authority()
	if err != nil {
		return "", err
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})), nil
}

// standIn returns the settings with which the proxy answers as a service's host.
func (p Policy) standIn(host string) (*tls.Config, error) {
	issuer, issuerKey, err := p.authority()
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Countersign"}}, NotBefore: issuer.NotBefore, NotAfter: issuer.NotAfter, DNSNames: []string{host},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := addressOf(host); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, NextProtos: []string{"http/1.1"},
		MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	}, err
}
