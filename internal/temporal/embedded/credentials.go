package embedded

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"go.temporal.io/server/common/config"

	"github.com/countersign/countersign/internal/datadir"
)

// credentialsFile holds the certificate and key that reach the server behind the door.
// It is for an operator who must terminate or reset a workflow by hand.
const credentialsFile = "admin.pem"

// newCredentials makes one self-signed certificate for this start. Holding its key is what admits a peer.
func newCredentials(dir string) (config.RootTLS, *tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return config.RootTLS{}, nil, err
	}
	template := &x509.Certificate{
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.ParseIP(loopback)},
		NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(100, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	template.Subject.CommonName = "countersign"
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return config.RootTLS{}, nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return config.RootTLS{}, nil, err
	}
	cert, key := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	if err := datadir.WriteFile(filepath.Join(dir, credentialsFile), append(cert, key...)); err != nil {
		return config.RootTLS{}, nil, err
	}
	certData := base64.StdEncoding.EncodeToString(cert)
	group := config.GroupTLS{
		Server: config.ServerTLS{CertData: certData, KeyData: base64.StdEncoding.EncodeToString(key), ClientCAData: []string{certData}, RequireClientAuth: true},
		Client: config.ClientTLS{RootCAData: []string{certData}, ServerName: "localhost"},
	}
	client, err := AdminTLS(dir)
	return config.RootTLS{Internode: group, Frontend: group}, client, err
}

// AdminTLS returns the settings that reach the server now running in dir, behind the door.
func AdminTLS(dir string) (*tls.Config, error) {
	both, err := os.ReadFile(filepath.Join(dir, credentialsFile))
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(both, both)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", credentialsFile, err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, ServerName: "localhost", MinVersion: tls.VersionTLS13}, nil
}
