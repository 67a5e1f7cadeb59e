package batch

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// ErrNotSent marks a call that failed without running.
var ErrNotSent = errors.New("request not sent")

var errAfterRun = errors.New("WAIT failed")

// MayHaveRun reports whether a call that failed with err may have taken effect.
// The errors that Redis gives in passing come before any write; another may come
// from the middle of a script.
func MayHaveRun(err error) bool {
	if errors.Is(err, errAfterRun) {
		return true
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return false
	}
	if _, answered := errors.AsType[redis.Error](err); answered {
		return !Passing(err)
	}
	return !errors.Is(err, ErrNotSent) && !errors.Is(err, redis.ErrPoolTimeout) && !Misconfigured(err)
}

// Passing reports whether err is of a kind that a restart or failover causes,
// so that trying again soon may work.
func Passing(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return !Misconfigured(err)
	}
	return says(err, "LOADING", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "NOREPLICAS",
		"BUSY", "UNBLOCKED", "max number of clients", "WAIT cannot be used with replica")
}

// Misconfigured reports whether err will last until someone changes the client
// or its rights.
func Misconfigured(err error) bool {
	_, certificate := errors.AsType[*tls.CertificateVerificationError](err)
	return certificate || errors.Is(err, redis.ErrClosed) || redis.IsAuthError(err) ||
		says(err, "unauthenticated", "NOPERM", "user executing the script", "ACL failure", "unknown command", "MOVED", "CROSSSLOT")
}

// says searches the whole of a Redis error, since one raised inside a script
// has a different prefix in each server version.
func says(err error, phrases ...string) bool {
	reply, ok := errors.AsType[redis.Error](err)
	return ok && slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(reply.Error(), p) })
}
