package integration_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

const aclRule = "(?s)ACL SETUSER (shop .*?)```"

// documented returns what pattern captures in the manual, so that the manual is what is tested.
func documented(t *testing.T, pattern string) string {
	manual, err := os.ReadFile("../../docs/deployment.md")
	require.NoError(t, err)
	rule := regexp.MustCompile(pattern).FindSubmatch(manual)
	require.NotNil(t, rule)
	return strings.Join(strings.Fields(string(rule[1])), " ")
}

func TestDocumentedACLRuleIsEnough(t *testing.T) {
	t.Parallel()
	for _, channels := range []bool{true, false} {
		t.Run(fmt.Sprint("channels ", channels), func(t *testing.T) {
			t.Parallel()
			rule := documented(t, aclRule)
			if !channels {
				rule = strings.Replace(rule, " &redislock:*", "", 1)
			}
			s := testredis.Start(t, "user "+rule)
			testredis.StartReplica(t, s, s.Addr)
			e := testenv.EnvWith(t, func(t testing.TB) *redis.Client {
				return testredis.NewClient(t, &redis.Options{Addr: s.Addr, Username: "shop", Password: "secret"})
			})
			l, admin := e.Locker(redislock.WithReplicas(1)), s.Client(t)

			lease := e.Take(l.Mutex("shop:7"))
			for _, lock := range []*redislock.Lock{l.Reentrant("shop:7"), l.Semaphore("shop:7", 2, redislock.WithTTL(testenv.ShortTTL)), l.Mutex("shop:7")} {
				waiter := e.Enqueue(e.Ctx, "shop:7", lock)
				require.NoError(t, lease.Extend(e.Ctx, time.Minute))
				e.Fence(lease)
				if channels {
					e.Eventually("the subscription", func() bool { return len(admin.PubSubChannels(e.Ctx, "redislock:*").Val()) == 1 })
				}
				e.Unlock(lease)
				e.Within(time.Second, func() { lease = e.Granted(waiter) })
			}
			require.NoError(t, l.ForceUnlock(e.Ctx, "shop:7"))
			for _, entry := range admin.ACLLog(e.Ctx, 100).Val() {
				if entry.Reason != "command" || !strings.HasPrefix(entry.Object, "client") { // go-redis introducing itself
					require.Equal(t, []any{false, "channel"}, []any{channels, entry.Reason}, "%+v", entry)
				}
			}

			e.Within(0, func() { e.Only(l.Do(e.Ctx, "bank:1", testenv.Nothing), redislock.ErrUnavailable) })
			require.ErrorContains(t, l.Mutex("bank:1").Lead(e.Ctx, testenv.Nothing), "NOPERM")
		})
	}
}

func TestDocumentedACLRuleIsEnoughOnCluster(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, false)
	user := []any{"acl", "setuser"}
	for word := range strings.FieldsSeq(documented(t, aclRule) + " " + documented(t, "on a Cluster `(.*?)`")) {
		user = append(user, word)
	}
	for _, primary := range c.Primaries {
		require.NoError(t, primary.Client(t).Do(t.Context(), user...).Err())
	}
	e := testenv.EnvWith(t, func(t testing.TB) *redis.ClusterClient {
		client := redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: []string{c.Primaries[0].Addr}, Username: "shop", Password: "secret", Protocol: testredis.Protocol(),
		})
		t.Cleanup(func() { require.NoError(t, client.Close()) })
		return client
	})
	key := c.KeyOn(t, 1, "shop")
	lease := e.Take(e.Locker().Mutex(key))
	waiter := e.Enqueue(e.Ctx, key, e.Locker().Mutex(key))
	e.Unlock(lease)
	lease = e.Granted(waiter)

	move, _ := c.Migrate(t, key, 1, 2)
	move()
	require.NoError(t, lease.Extend(e.Ctx, time.Minute))
	e.Unlock(lease)
}

func TestTLSAndPasswordPassThrough(t *testing.T) {
	t.Parallel()
	// httptest has a certificate for 127.0.0.1.
	web := httptest.NewTLSServer(nil)
	web.Close()
	key, err := x509.MarshalPKCS8PrivateKey(web.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "server.pem")
	require.NoError(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	port, reservation, err := testredis.ReservePort()
	require.NoError(t, err)
	t.Cleanup(func() { _ = reservation.Close() })
	testredis.Start(t, "requirepass secret", "tls-port "+strconv.Itoa(port), "tls-auth-clients no",
		"tls-cert-file "+strconv.Quote(file), "tls-key-file "+strconv.Quote(file))

	trusting := func(roots *x509.CertPool) *testenv.Env {
		return testenv.EnvWith(t, func(t testing.TB) *redis.Client {
			return testredis.NewClient(t, &redis.Options{Addr: fmt.Sprint("127.0.0.1:", port), Password: "secret", TLSConfig: &tls.Config{RootCAs: roots}})
		})
	}
	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())
	e := trusting(roots)
	lease := e.Take(e.Locker().Mutex("k"))
	waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
	e.Unlock(lease)
	e.Unlock(e.Granted(waiter))
	e.Within(0, func() {
		require.ErrorContains(t, trusting(x509.NewCertPool()).Locker().Do(e.Ctx, "k", testenv.Nothing), "certificate")
	})
}

func TestLeadRidesOutAPasswordRotation(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "user leader on >secret ~* &* +@all")
	e := testenv.EnvOn(t, s)
	client := func(password string) *redis.Client {
		return testredis.NewClient(t, &redis.Options{Addr: s.Addr, Username: "leader", Password: password})
	}
	e.Only(e.LockerOn(client("wrong")).Mutex("k").Lead(e.Ctx, testenv.Nothing), redislock.ErrUnavailable)

	events, terms, ended := testenv.NewRecorder(), make(chan struct{}, 100), make(chan error, 2)
	for range 2 { // a leader and a follower
		lock := e.LockerOn(client("secret"), events.Option()).Mutex("k", redislock.WithTTL(testenv.ShortTTL))
		go func() {
			ended <- lock.Lead(e.Ctx, func(ctx context.Context) error {
				terms <- struct{}{}
				<-ctx.Done()
				return nil
			})
		}()
	}
	testenv.Receive(e, terms)
	awaitQueue(e, e.Locker(), "k", 1)
	require.NoError(e, e.Redis.Do(e.Ctx, "acl", "setuser", "leader", "resetpass", ">other").Err())
	require.NoError(e, e.Redis.ClientKillByFilter(e.Ctx, "user", "leader").Err())
	events.Next(e, redislock.EventLost)
	events.Next(e, redislock.EventRefused)
	events.Next(e, redislock.EventRefused)
	require.NoError(e, e.Redis.Do(e.Ctx, "acl", "setuser", "leader", ">secret").Err())
	select {
	case <-terms:
	case err := <-ended:
		t.Fatalf("Lead returned %v", err)
	}
	require.Empty(e, ended)
}

func TestDowngradeThatTheACLRefusesLeavesTheMutexHeld(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "user shop on >secret ~shop:* resetchannels &redislock:* +@all -rename")
	e := testenv.EnvWith(t, func(t testing.TB) *redis.Client {
		return testredis.NewClient(t, &redis.Options{Addr: s.Addr, Username: "shop", Password: "secret"})
	})
	lease := e.Take(e.Locker().Mutex("shop:k"))
	e.Within(0, func() { e.Only(lease.Downgrade(e.Ctx), redislock.ErrUnavailable) })
	require.NoError(e, lease.Extend(e.Ctx, time.Minute))
	e.Refused(e.Locker().Shared("shop:k"))
	e.Unlock(lease)
	require.Positive(e, s.Client(t).PTTL(e.Ctx, "shop:k{shop:k}redislock:draft").Val(), "what the refused script left must expire")
}
