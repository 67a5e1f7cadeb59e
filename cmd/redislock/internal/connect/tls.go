package connect

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"

	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// TLSFiles are the paths that --cacert, --cert and --key name.
type TLSFiles struct{ CACert, Cert, Key string }

// A tlsIdentity is what they hold.
type tlsIdentity struct {
	roots        *x509.CertPool // nil for the system's
	certificates []tls.Certificate
}

// load returns nil if no file is named.
func (f TLSFiles) load() (*tlsIdentity, error) {
	if f == (TLSFiles{}) {
		return nil, nil
	}
	id := &tlsIdentity{}
	if f.CACert != "" {
		pem, err := readPEM("--cacert", f.CACert)
		if err != nil {
			return nil, err
		}
		if id.roots = x509.NewCertPool(); !id.roots.AppendCertsFromPEM(pem) {
			return nil, exit.Usagef("--cacert: the file has no PEM certificate")
		}
	}
	if (f.Cert == "") != (f.Key == "") {
		return nil, exit.Usagef("--cert and --key, the files of a TLS client, go together; the lock's KEY takes no flag")
	}
	if f.Cert != "" {
		cert, err := readPEM("--cert", f.Cert)
		if err != nil {
			return nil, err
		}
		key, err := readPEM("--key", f.Key)
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, exit.Usagef("--cert and --key: %v", err)
		}
		id.certificates = []tls.Certificate{pair}
	}
	return id, nil
}

// readPEM's error omits the path, since a variable may hold the private key itself by mistake.
func readPEM(flag, path string) ([]byte, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, exit.Usagef("%s: cannot read the file: %v", flag, errors.Unwrap(err))
	}
	return pem, nil
}

// addTo completes a URL's TLS configuration, which is nil if the URL asks for none.
func (id *tlsIdentity) addTo(config *tls.Config) error {
	switch {
	case id == nil:
	case config == nil:
		// Whoever names a certificate does not expect the password to travel in the clear.
		return errors.New("--cacert, --cert and --key need a URL that starts with rediss://")
	default:
		config.RootCAs, config.Certificates = id.roots, id.certificates
	}
	return nil
}
