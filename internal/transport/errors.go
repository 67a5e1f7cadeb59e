package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

var (
	errNotSent      = errors.New("request not sent")
	errAfterRun     = errors.New("failed after the request had run")
	errNoReply      = errors.New("a client hook kept the request from being answered")
	errGaveUp       = fmt.Errorf("no reply from Redis: %w", os.ErrDeadlineExceeded)
	errRewritesKeys = errors.New("the Cluster client has a hook that rewrites keys, which cannot apply to requests that wait for replicas")
)

// traits are what is known about an error. Knowing nothing is the safe case: the error
// may pass, and the request may have run or may run yet.
type traits uint16

const (
	// beforeStart means that the command was not run. It is ignored for an error that was
	// raised inside a script, which may have written by then.
	beforeStart traits = 1 << iota
	// beforeWrites means that nothing was written, even by a script: the server makes this
	// check at a script's first write, and lets the later ones pass.
	beforeWrites
	// finished means that the request has reached Redis, so it will not arrive later.
	finished
	permanent
	misconfigured
	denied
	keyDenied
	fromReplica
	// severalKeysRefused means that the script might be accepted with one key.
	severalKeysRefused

	badSetup = permanent | misconfigured
	noAccess = badSetup | denied
)

// errorReplies is every error reply that the library recognises, by how its message begins
// once unwrap has been applied. The first match counts. Only beginnings are compared, because
// the rest of a message can quote a key or a user name.
//
// A row is an optimisation: it ends a hopeless wait early, or saves a clean-up. A reply that
// is missing here must never make a lock unsafe.
var errorReplies = []struct {
	prefix string
	traits traits
}{
	// Restarts, failovers, migrations and full disks.
	{"LOADING ", beforeStart},
	{"MASTERDOWN ", beforeStart},
	{"CLUSTERDOWN ", beforeStart},
	{"BUSY ", beforeStart},
	{"NOSCRIPT ", beforeStart},
	{"ASK ", beforeStart},
	{"max number of clients", beforeStart},
	{"TRYAGAIN ", beforeStart | severalKeysRefused},
	{"NOREPLICAS ", beforeWrites},
	{"MISCONF ", beforeWrites},
	{"READONLY ", beforeWrites | fromReplica},
	{"UNBLOCKED ", finished | fromReplica},
	{"WAIT cannot be used with replica", finished | fromReplica},

	// Credentials and rights.
	{"NOAUTH ", beforeStart | noAccess},
	{"WRONGPASS ", beforeStart | noAccess},
	{"Protocol error: unauthenticated", beforeStart | noAccess},
	{"AUTH <password> called without any password", beforeStart | noAccess},
	{"NOPERM this user has no permissions to access one of the keys", beforeStart | noAccess | keyDenied}, // up to Redis 7.0
	{"NOPERM No permissions to access a key", beforeStart | noAccess | keyDenied},
	{"NOPERM ", beforeStart | noAccess},
	{"The user executing the script", finished | noAccess}, // up to Redis 7.0
	{"ACL failure in script", finished | noAccess},

	// A client that does not suit its server.
	{"DENIED ", beforeStart | badSetup},
	{"DB index is out of range", beforeStart | badSetup},
	{"SELECT is not allowed", beforeStart | badSetup},
	{"unknown command", beforeStart | badSetup},
	{"unsupported command", beforeStart | badSetup},
	{"Unknown Redis command called from", finished | badSetup},
	{"Unknown command called from", finished | badSetup}, // Valkey
	{"MOVED ", beforeStart | badSetup},                   // a Cluster client would have followed it
	{"CROSSSLOT ", beforeStart | badSetup | severalKeysRefused},

	// Data and arguments.
	{"OOM ", beforeWrites | permanent},
	{"DAMAGED", finished | permanent}, // raised by the library's own scripts
	{"WRONGTYPE ", finished | permanent},
	{"invalid expire time", finished | permanent},
	{"value is not an integer", finished | permanent},
	{"syntax error", finished | permanent},
	{"wrong number of arguments", finished | permanent},
}

// wrapping matches what servers put before a message. Redis 6.2 has the most, as in
// "ERR Error running script (call to f_1a8c): @user_script:1: @user_script: 1: -READONLY ...".
var wrapping = regexp.MustCompile(`^(ERR |-|EXECABORT Transaction discarded because of: |(Error )?(running|compiling) script[^:]*: |@?[\w<>]*: ?\d+: )*`)

// scriptMarks matches the traces that a script leaves on an error that it raises.
var scriptMarks = regexp.MustCompile(`user_script|(running|compiling) script`)

// unwrap returns an error reply's own message, and whether a script raised it.
func unwrap(reply string) (message string, inScript bool) {
	return reply[len(wrapping.FindString(reply)):], scriptMarks.MatchString(reply)
}

func traitsOfReply(reply string) traits {
	message, inScript := unwrap(reply)
	var known traits
	for _, row := range errorReplies {
		if strings.HasPrefix(message, row.prefix) {
			known = row.traits
			break
		}
	}
	if inScript {
		return known&^beforeStart | finished
	}
	return known
}

func traitsOf(err error) traits {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return traitsOfReply(reply.Error())
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case badCertificate, errors.Is(err, redis.ErrClosed), errors.Is(err, errRewritesKeys):
		return beforeStart | badSetup
	case op != nil && op.Op == "dial", errors.Is(err, redis.ErrPoolTimeout), errors.Is(err, redis.ErrPoolExhausted),
		errors.Is(err, redis.ErrClusterTopologyUnhealthy):
		return beforeStart
	}
	return 0
}

// is reports whether err has any of the traits.
func is(err error, t traits) bool { return err != nil && traitsOf(err)&t != 0 }

// Permanent reports whether err is known not to pass by itself. An unknown error,
// such as a proxy's, is not.
func Permanent(err error) bool { return is(err, permanent) }

// Misconfigured reports whether err will last until someone changes the client
// or its rights.
func Misconfigured(err error) bool { return is(err, misconfigured) }

// Denied reports whether the server refused the client's credentials, or its ACL refused a
// command, a key or a channel, perhaps inside a script. Such an error is also Misconfigured.
func Denied(err error) bool { return is(err, denied) }

// KeyDenied reports whether the ACL keeps the client from one of a request's keys.
func KeyDenied(err error) bool { return is(err, keyDenied) }

// FromReplica reports whether err says that the server is a replica.
func FromReplica(err error) bool { return is(err, fromReplica) }

// MayHaveRun reports whether a request that failed with err may have taken effect, in
// whole or in part.
func MayHaveRun(err error) bool {
	return errors.Is(err, errAfterRun) || !errors.Is(err, errNotSent) && !is(err, beforeStart|beforeWrites)
}

// TimedOut reports whether a request that failed with err may yet reach Redis. An unknown
// reply counts, since it may be how a proxy says that it has stopped waiting.
func TimedOut(err error) bool {
	return MayHaveRun(err) && (deadlinePassed(err) || answered(err) && !is(err, finished) && !errors.Is(err, errAfterRun))
}

// deadlinePassed reports whether the client stopped waiting for a connection or a reply.
func deadlinePassed(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

// hungUp reports whether a connection that had been open was found to be closed.
func hungUp(err error) bool {
	if err == nil {
		return false
	}
	op, _ := errors.AsType[*net.OpError](err)
	return op != nil && op.Op != "dial" && !op.Timeout() ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe)
}

// answered reports whether err is a reply.
func answered(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}
