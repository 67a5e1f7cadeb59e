package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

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
	case config.InsecureSkipVerify && id.roots != nil:
		return errors.New("skip_verify would leave --cacert unused")
	default:
		config.RootCAs, config.Certificates = id.roots, id.certificates
	}
	return nil
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// defaultDialTimeout is go-redis's.
const defaultDialTimeout = 5 * time.Second

// newDialer accepts a certificate for the host that it dials, or for the URL's host. go-redis would
// check every server of a deployment against the latter. config is nil for no TLS.
func newDialer(config *tls.Config, timeout time.Duration) dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		o := &redis.Options{TLSConfig: config.Clone(), DialTimeout: cmp.Or(timeout, defaultDialTimeout)}
		if config != nil && !config.InsecureSkipVerify {
			host, _, _ := net.SplitHostPort(addr)
			o.TLSConfig.InsecureSkipVerify = true // crypto/tls's way to put other checks in place of its own
			o.TLSConfig.VerifyConnection = func(s tls.ConnectionState) error { return verify(s.PeerCertificates, config, host) }
		}
		return redis.NewDialer(o)(ctx, network, addr)
	}
}

// verify does what crypto/tls would, but for the choice of two names.
func verify(chain []*x509.Certificate, config *tls.Config, host string) error {
	opts := x509.VerifyOptions{DNSName: cmp.Or(host, "localhost"), Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
	if chain[0].VerifyHostname(config.ServerName) == nil {
		opts.DNSName = config.ServerName
	}
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(opts); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
