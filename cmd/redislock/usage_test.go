//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestBadUsageNamesItsCause(t *testing.T) {
	t.Parallel()
	url := "redis://" + nowhere(t)
	for args, message := range map[string]string{
		"take k":                                     "must be run, lock, extend, unlock, status, list, revoke or check",
		"revoke":                                     "takes one KEY",
		"revoke --holder= k":                         "--holder needs an ID",
		"run --priority 10 k true":                   "from 0 to 9",
		"lock --ttl 1m --priority -1 k":              "from 0 to 9",
		"lock k":                                     "needs --ttl",
		"lock --ttl 0 k":                             "needs --ttl",
		"lock --ttl 1ms k":                           "under the minimum",
		"lock --ttl 1m":                              "takes one KEY",
		"lock --ttl 1m k true":                       "takes one KEY",
		"lock --ttl 1m --weight 2 k":                 "needs --permits",
		"lock --ttl 1m --once 1h k":                  "unknown flag: --once",
		"extend --ttl 1m k":                          "needs the token",
		"extend --token t k":                         "needs --ttl",
		"extend --token t --ttl 1ms k":               "under the minimum",
		"unlock --token= k":                          "--token is empty",
		"unlock --token t --force k":                 "cannot go with --force",
		"unlock --holder 1 k":                        "--holder needs --force",
		"run --max-hold soon k true":                 "want a time",
		"run --max-hold 1 --min-hold 2 k true":       "must not exceed --max-hold",
		"run":                                        "needs a KEY and a COMMAND",
		"run k":                                      "needs a COMMAND",
		"run k --":                                   "needs a COMMAND",
		"run -- echo true":                           "needs a KEY before --",
		"run k -n true":                              "flags go before KEY",
		"run k -c":                                   "exactly one LINE",
		"run k -c echo hello":                        "exactly one LINE",
		"run -c true k true":                         "exactly one LINE",
		"run -n 9":                                   "a descriptor cannot hold",
		"run -u 9":                                   "-u cannot work",
		"run --no-fork k true":                       "keep running to renew",
		"run --kill-after -1 k true":                 "want a time",
		"run -q k true":                              "unknown flag: -q",
		"run -w soon k true":                         "want a time",
		"run -w -1 k true":                           "want a time",
		"run -w NaN k true":                          "want a time",
		"run --ttl 0 k true":                         "under the minimum",
		"run -E 256 k true":                          "from 0 to 255",
		"run --once 0 k true":                        "--once needs the time",
		"run --once k true":                          "want a time",
		"run --once 1h -s k true":                    "--once cannot go with",
		"run --once 1h --min-hold 1 k true":          "--once cannot go with",
		"run --permits 0 k true":                     "at least 1",
		"run --permits 2 -s k true":                  "cannot go with -s",
		"run --weight 2 k true":                      "needs --permits",
		"run --permits 2 --weight 3 k true":          "from 1 to N",
		"run --replicas -1 k true":                   "WithReplicas",
		"list a b":                                   "at most one PREFIX",
		"list --prefix URL":                          "a URL is not a key",
		"unlock --force --holder= k":                 "--holder needs an ID",
		"status":                                     "takes one KEY",
		"unlock k":                                   "needs --force",
		"check a b":                                  "at most one PREFIX",
		"check --url=":                               "no server",
		"check --topology ring":                      "must be server, sentinel, cluster or redlock",
		"check --url URL/x":                          "invalid database number",
		"check --url URL?master_name=m":              "topology server: unexpected option: master_name",
		"check --url URL --url URL":                  "need --topology redlock",
		"check --topology sentinel":                  "needs ?master_name",
		"check --topology redlock":                   "at least 3 URLs",
		"check --url 127.0.0.1:1":                    "starts with redis://",
		"run " + strings.Repeat("k", 5000) + " true": "over the limit",
		"check --topology sentinel --url URL?master_name=m&route_randomly=1": "lead to replicas",
		"check --topology redlock --url URL/1 --url URL/2 --url URL/3":       "URLs 1 and 2 are the same server",
	} {
		at(server, url).do(t, strings.Fields(strings.ReplaceAll(args, "URL", url))...).requireFailure(t, 64, message)
	}
	at(server, url).do(t, "run", "--metadata", strings.Repeat("m", 20000), "k", "true").requireFailure(t, 64, "over the limit")
	at(server, url).do(t, "run", "", "true").requireFailure(t, 64, "key is empty")
	append(at(server, url), "REDISLOCK_REPLICAS=two").do(t, "status", "k").requireFailure(t, 64, "REDISLOCK_REPLICAS")
	at(server, " ").do(t, "status", "k").requireFailure(t, 64, "no server")
}

func TestHelp(t *testing.T) {
	t.Parallel()
	require.Equal(t, result{code: 64, stderr: overview}, env{}.do(t))
	require.Equal(t, result{stdout: overview}, env{}.do(t, "--help"))
	for _, name := range []string{"run", "lock", "extend", "status", "list", "unlock", "check"} {
		r := env{}.do(t, name, "-h")
		require.Zero(t, r.code)
		require.Empty(t, r.stderr)
		require.Regexp(t, `(?s)^Usage: redislock `+name+`.*--url URL`, r.stdout)
	}
}

func TestVersion(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"--version", "-V", "run --version", "run -V"} {
		require.Equal(t, result{stdout: "redislock (devel)\n"}, env{}.do(t, strings.Fields(args)...), args)
	}
}

// Failure case odd-url.
func TestSizesInAURLAreChecked(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	for name, least := range map[string]int{
		"pool_size": 0, "min_idle_conns": -1, "max_idle_conns": -1, "max_active_conns": -1, "max_concurrent_dials": -1,
		"pipeline_pool_size": -1, "pipeline_min_idle_conns": -1, "pipeline_read_buffer_size": -1, "pipeline_write_buffer_size": -1,
	} {
		for _, topology := range []topology{server, sentinel, cluster} {
			for _, n := range []string{"2147483648", "-2147483649"} {
				at(topology, "redis://"+s.Addr+"?"+name+"="+n).do(t, "status", "k").requireFailure(t, 64, name+" must be from")
			}
		}
		require.Equal(t, result{}, at(server, fmt.Sprintf("redis://%s?%s=%d", s.Addr, name, least)).do(t, "run", "k", "true"), name)
	}
}
