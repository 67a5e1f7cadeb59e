//go:build unix

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// A selfSigned is a server whose certificate is its own authority.
type selfSigned struct {
	*testredis.Server
	tlsPort  string
	certFile string
}

// startSelfSigned makes the certificate for host, or with only a common name if that is empty.
func startSelfSigned(t *testing.T, host string, config ...string) selfSigned {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "localhost"}, NotAfter: time.Now().Add(time.Hour), NotBefore: time.Now().Add(-time.Hour)}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else if host != "" {
		template.DNSNames = []string{host}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	certFile := writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))
	keyFile := writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	_, port, _ := net.SplitHostPort(nowhere(t))
	return selfSigned{testredis.Start(t, append(config, "tls-port "+port, "tls-auth-clients no",
		"tls-cert-file "+strconv.Quote(certFile), "tls-key-file "+strconv.Quote(keyFile), "tls-ca-cert-file "+strconv.Quote(certFile))...), port, certFile}
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// trusting returns the variable that names the certificates of these servers.
func trusting(t *testing.T, servers ...selfSigned) string {
	var all []byte
	for _, s := range servers {
		cert, err := os.ReadFile(s.certFile)
		require.NoError(t, err)
		all = append(all, cert...)
	}
	return "REDISLOCK_CACERT=" + writeFile(t, all)
}

func TestSelfSignedCertificate(t *testing.T) {
	t.Parallel()
	named, nameless := startSelfSigned(t, "localhost"), startSelfSigned(t, "")
	run := func(url string, variables ...string) result {
		return append(at(server, url), variables...).do(t, "run", "k", "echo", "ran")
	}
	url := "rediss://localhost:" + named.tlsPort
	require.Equal(t, result{stdout: "ran\n"}, run(url, trusting(t, named)))
	run(url).requireFailure(t, 69, "unknown authority")
	run("rediss://127.0.0.1:"+named.tlsPort, trusting(t, named)).requireFailure(t, 69, "127.0.0.1")

	url = "rediss://localhost:" + nameless.tlsPort
	run(url, trusting(t, nameless)).requireFailure(t, 69, "use SANs")
	require.Equal(t, result{stdout: "ran\n"}, run(url+"?skip_verify=true"))
	run(url+"?skip_verify=true", trusting(t, named)).requireFailure(t, 64, "skip_verify")
}

// Failure case sentinel-tls.
func TestSentinelsPrimaryMayHaveItsOwnCertificate(t *testing.T) {
	t.Parallel()
	dialled, asURL := startSelfSigned(t, "127.0.0.1"), startSelfSigned(t, "localhost")
	misnamed, untrusted := startSelfSigned(t, "other.invalid"), startSelfSigned(t, "127.0.0.1")
	var config []string
	for name, s := range map[string]selfSigned{"dialled": dialled, "as-url": asURL, "misnamed": misnamed, "untrusted": untrusted} {
		config = append(config, fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s 1", name, s.tlsPort))
	}
	watcher := startSelfSigned(t, "localhost", config...)
	run := func(name string) result {
		e := append(at(sentinel, "rediss://localhost:"+watcher.tlsPort+"?master_name="+name), trusting(t, watcher, dialled, asURL, misnamed))
		return e.do(t, "run", "k", "echo", "ran")
	}
	require.Equal(t, result{stdout: "ran\n"}, run("as-url"))
	require.Equal(t, result{stdout: "ran\n"}, run("dialled"))
	run("misnamed").requireFailure(t, 69, "certificate")
	run("untrusted").requireFailure(t, 69, "unknown authority")
}

func TestClusterNodeMayHaveItsOwnCertificate(t *testing.T) {
	t.Parallel()
	node := startSelfSigned(t, "127.0.0.1", "cluster-enabled yes", "tls-cluster yes", "cluster-announce-ip 127.0.0.1")
	client := node.Client(t)
	require.NoError(t, client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	until(t, func() bool { return strings.Contains(client.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	e := append(at(cluster, "rediss://localhost:"+node.tlsPort+"?addr=127.0.0.1:"+node.tlsPort), trusting(t, node))
	require.Equal(t, result{stdout: "ran\n"}, e.do(t, "run", "k", "echo", "ran"))
}
