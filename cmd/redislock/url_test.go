//go:build unix

package main

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// Failure case no-host. The port is this test's own, so a dial of localhost would arrive here.
func TestURLWithoutAHostDialsNothing(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	url := "redis://:" + port
	for _, e := range []env{
		at(server, url), at(server, "rediss://app:pw@:"+port), at(cluster, url), at(sentinel, url+"?master_name=m"),
		at(redlock, "redis://"+nowhere(t), "redis://"+nowhere(t), url),
	} {
		e.do(t, "run", "k", "echo", "ran").requireFailure(t, 64, "no host")
	}
	require.NoError(t, listener.SetDeadline(time.Now().Add(50*time.Millisecond)))
	_, err = listener.Accept()
	require.Error(t, err, "something was dialled")
}

// Failure case cluster-database.
func TestClusterURLMayNameOnlyDatabaseZero(t *testing.T) {
	t.Parallel()
	url := "redis://" + testredis.StartClusterWith(t, testredis.ClusterOptions{Primaries: 1}).Primaries[0].Addr
	at(cluster, url+"/3").do(t, "run", "k", "echo", "ran").requireFailure(t, 64, "database")
	require.Equal(t, result{stdout: "ran\n"}, at(cluster, url+"/0").do(t, "run", "k", "echo", "ran"))
}

// Failure case url-as-typed.
func TestMistakeInAURLIsNamed(t *testing.T) {
	t.Parallel()
	addr := testredis.Start(t, "requirepass hunter2").Addr
	for url, message := range map[string]string{
		"redis://:hunter2@ADDR?health_check_interval=30":        "unexpected option: health_check_interval",
		"redis://hunter2@ADDR":                                  "redis://:PASSWORD@",
		"redis://:hunter2@ADDR?read_buffer_size=99999999999999": "read_buffer_size must be from",
	} {
		t.Run(message, func(t *testing.T) {
			r := at(server, strings.ReplaceAll(url, "ADDR", addr)).do(t, "run", "k", "true")
			r.requireFailure(t, 64, message)
			require.NotContains(t, r.stderr, "hunter")
		})
	}
	at(server, "redis://"+addr).do(t, "run", "k", "true").requireFailure(t, 69, "NOAUTH")
}

func TestEmptyFlagIsNotFilledIn(t *testing.T) {
	t.Parallel()
	urls := []string{"redis://" + nowhere(t), "redis://" + nowhere(t), "redis://" + nowhere(t)}
	t.Run("url", func(t *testing.T) {
		at(redlock).do(t, "status", "k", "--url", urls[0], "--url=", "--url", urls[1], "--url", urls[2]).requireFailure(t, 64, "--url is empty")
	})
	t.Run("topology", func(t *testing.T) {
		at(server, urls[0]).do(t, "status", "k", "--topology=").requireFailure(t, 64, "--topology is empty")
	})
}
