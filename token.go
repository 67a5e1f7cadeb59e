package redislock

import (
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// Users' text is stored URL-encoded. It then has no spaces, which separate the
// fields that the scripts read, and a token is safe to pass around as text.

// describeProcess returns the stored description of a holder in this process.
func describeProcess(metadata string) string {
	host, _ := os.Hostname() // a lock works without a host name
	v := url.Values{"host": {host}, "pid": {strconv.Itoa(os.Getpid())}}
	if metadata != "" {
		v.Set("meta", metadata)
	}
	return v.Encode()
}

// newToken names a new hold of l. A mutex has nowhere else to keep its holder's
// description; a hash keeps it in the field's value.
func (l *Lock) newToken() string {
	switch id := uuid.NewString(); {
	case l.kind == KindMutex:
		return id + "?" + l.cfg.holder
	case l.owner() != "":
		return id + "?owner=" + url.QueryEscape(l.owner())
	default:
		return id
	}
}

// storedHolder is what the hash keeps beside a token.
func (l *Lock) storedHolder() string {
	if l.kind == KindMutex {
		return ""
	}
	return l.cfg.holder
}

// storedKind is the name under which holds of l may share a key.
func (l *Lock) storedKind() string {
	switch {
	case l.kind == KindSemaphore:
		return string(l.kind) + ":" + strconv.Itoa(l.permits)
	case l.owner() != "":
		return string(l.kind) + ":" + url.QueryEscape(l.owner())
	default:
		return string(l.kind)
	}
}

// parseKind undoes storedKind, but for the owner, which tokens carry too.
func parseKind(stored string) (kind Kind, permits int) {
	name, detail, _ := strings.Cut(stored, ":")
	if kind = Kind(name); kind == KindSemaphore {
		permits, _ = strconv.Atoi(detail)
	}
	return kind, permits
}

// isOurs reports whether newToken could have made token. What follows a # marks
// a hold that has no lease.
func isOurs(token string) bool {
	id, _, _ := strings.Cut(token, "?")
	return len(id) == 36 && uuid.Validate(id) == nil && !strings.Contains(token, "#")
}

// parseHolder reads what is stored about a hold. It finds nothing in the token
// of another library.
func parseHolder(token, holder string) Holder {
	token, _, _ = strings.Cut(token, "#")
	if !isOurs(token) {
		return Holder{}
	}
	_, query, _ := strings.Cut(token, "?")
	v, _ := url.ParseQuery(query + "&" + holder) // what does parse is still worth showing
	pid, _ := strconv.Atoi(v.Get("pid"))
	return Holder{Host: v.Get("host"), PID: pid, Owner: v.Get("owner"), Metadata: v.Get("meta")}
}
