package check

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/cmd/redislock/internal/connect"
)

// lockCommands is what the library and its scripts send, with arguments that change
// nothing while key does not exist. Redis checks rights before it reads the arguments
// or redirects to another node, so any other error shows that a command is allowed.
func lockCommands(key string) [][]any {
	return [][]any{
		{"evalsha", strings.Repeat("0", 40), 1, key},
		{"eval", "", "not a number"}, // a script that ran would stay in the cache
		{"time"},
		{"get", key},
		{"set", key, "", "xx"},
		{"del", key},
		{"exists", key},
		{"type", key},
		{"pttl", key},
		{"pexpire", key, 1},
		{"strlen", key},
		{"hget", key, ""},
		{"hset", key, "", "", "a field without a value"},
		{"hdel", key, ""},
		{"hlen", key},
		{"hgetall", key},
		{"hscan", key, 0},
		{"zadd", key, "xx", 0, ""},
		{"zrem", key, ""},
		{"zrange", key, 0, 0},
		{"zscore", key, ""},
		{"zcard", key},
	}
}

// optionalCommands is the same for what locks work without.
func optionalCommands(key string) [][]any {
	return [][]any{
		{"scan", 0, "count", 1}, // for List
		{"getrange", key, 0, 0}, // makes List quick
		{"rename", key, key},    // for Downgrade
	}
}

// rights tries the commands that locks need, on a key that begins with prefix. It
// returns an error only for a server it cannot use.
func (r *report) rights(ctx context.Context, node *redis.Client, prefix string) error {
	name := "redislock:" + rand.Text()
	var (
		denied, untold []string
		keyDenied      bool
	)
	for _, args := range lockCommands(prefix + name) {
		switch err := node.Do(ctx, args...).Err(); {
		case connect.HungUp(err):
			untold = append(untold, fmt.Sprint(args[0]))
		case !answered(err):
			return err
		case keyRefused(err):
			keyDenied = true
		case forbidden(err):
			denied = append(denied, fmt.Sprint(args[0]))
		case args[0] == "set" && err != nil && !errors.Is(err, redis.Nil) && !redirected(err):
			r.addf(warning, "writes", "%v", err) // a replica, say, or a full server
		}
	}
	var optional []string
	for _, args := range optionalCommands(prefix + name) {
		if err := node.Do(ctx, args...).Err(); forbidden(err) && !keyRefused(err) {
			optional = append(optional, fmt.Sprint(args[0]))
		}
	}
	optional = append(optional, deniedToTx(ctx, node, prefix+name)...)
	if len(denied) > 0 {
		r.addf(warning, "commands", "locks need these, which are denied: %s", strings.Join(denied, " "))
	} else if len(untold) > 0 {
		r.addf(unknown, "commands", "a proxy hangs up on these, though scripts may still use them: %s", strings.Join(untold, " "))
	} else if len(optional) > 0 {
		r.addf(good, "commands", "all that locks need are allowed, but not these optional ones: %s", strings.Join(optional, " "))
	} else {
		r.addf(good, "commands", "all that locks need are allowed")
	}
	if keyDenied && prefix == "" {
		r.addf(unknown, "keys", "this user may use only some keys; name yours with: redislock check PREFIX")
	} else if keyDenied {
		r.addf(warning, "keys", "this user may not read and write keys that begin with %q", prefix)
	}

	wait := node.Do(ctx, "wait", 0, 1).Err()
	if forbidden(wait) || connect.HungUp(wait) {
		r.addf(warning, "commands", "wait is denied, so WithReplicas fails")
	} else if !answered(wait) {
		return wait
	}
	return r.wakeUps(ctx, node, name)
}

// deniedToTx returns the commands that only Lease.Tx needs, and that are denied. It finds out
// by an empty transaction.
func deniedToTx(ctx context.Context, node *redis.Client, key string) (denied []string) {
	commands := [][]any{{"watch", key}, {"multi"}, {"exec"}}
	if forbidden(node.Do(ctx, "exec").Err()) {
		// The server has no EXEC, so nothing would end a MULTI. One that an ACL denies does end it.
		commands = [][]any{{"watch", key}, {"exec"}}
	}
	replies, _ := node.Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, args := range commands {
			p.Do(ctx, args...)
		}
		return nil
	})
	for _, reply := range replies {
		// Redis wraps the reason why it refuses an EXEC in EXECABORT.
		if err := reply.Err(); forbidden(err) && !keyRefused(err) || redis.IsExecAbortError(err) && strings.Contains(err.Error(), "NOPERM") {
			denied = append(denied, reply.Name())
		}
	}
	return denied
}

// clusterRights names what go-redis may send on a Cluster, and this user is denied. This
// client got here without them, so neither is a warning.
func (r *report) clusterRights(ctx context.Context, node *redis.Client) {
	if redis.IsPermissionError(node.Do(ctx, "cluster", "shards").Err()) {
		r.addf(good, "cluster", "go-redis tries CLUSTER SHARDS first, is denied, and uses CLUSTER SLOTS; +cluster|shards keeps that out of ACL LOG")
	}
	if redis.IsPermissionError(node.ReadOnly(ctx).Err()) {
		r.addf(good, "cluster", "READONLY is denied, which locks do not need; a client with ReadOnly, RouteByLatency or RouteRandomly needs +readonly")
	}
}

func (r *report) wakeUps(ctx context.Context, node *redis.Client, channel string) error {
	sub := node.Subscribe(ctx, channel)
	defer func() { _ = sub.Close() }()
	_, subscribed := sub.Receive(ctx)
	for _, err := range []error{subscribed, node.Publish(ctx, channel, "").Err(), node.Ping(ctx).Err()} {
		if forbidden(err) || connect.HungUp(err) {
			r.addf(warning, "wake-ups", "waiters must poll without subscribe, publish, ping and the channels redislock:*")
			return nil
		} else if !answered(err) {
			return err
		}
	}
	r.addf(good, "wake-ups", "the channels redislock:* are allowed")
	return nil
}

// answered reports whether the server let this user in, and replied.
func answered(err error) bool {
	_, reply := errors.AsType[redis.Error](err)
	return err == nil || reply && !redis.IsAuthError(err)
}

// forbidden reports whether an ACL denies a command, or the server lacks it.
func forbidden(err error) bool {
	return redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command") ||
		redis.HasErrorPrefix(err, "unsupported command") // Envoy
}

// keyRefused reports whether an ACL denies a command's key, rather than the command.
func keyRefused(err error) bool {
	return redis.IsPermissionError(err) && !strings.Contains(err.Error(), "to run the")
}

func redirected(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask
}
