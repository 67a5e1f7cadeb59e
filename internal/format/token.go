package format

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/redislock/redislock/internal/protocol"
)

// Users' text is stored URL-encoded. It then has no spaces, which separate the
// fields that the scripts read, and a token is safe to pass around as text.

// What follows a token in a hold that has no lease.
const (
	ClaimSuffix   = "#claim"   // handed to a waiter that has yet to exchange it
	KeptSuffix    = "#kept"    // unlocked before its minimum hold was over
	DoneSuffix    = "#done"    // a Once that succeeded
	RevokedSuffix = "#revoked" // it can no longer be renewed
)

// DescribeProcess returns the stored description of a holder in this process.
func DescribeProcess(metadata string) string {
	host, _ := os.Hostname() // a lock works without a host name
	v := url.Values{"host": {host}, "pid": {strconv.Itoa(os.Getpid())}}
	if metadata != "" {
		v.Set("meta", metadata)
	}
	return v.Encode()
}

// NewToken names a new hold. A mutex has nowhere else to keep its holder's description
// and the time; a hash keeps them in the field's value.
func NewToken(kind, owner, holder string) string {
	// uuid.NewV7 never goes back in time, so after a real clock it is wrong on a fake one.
	var id uuid.UUID
	_, _ = rand.Read(id[6:])  // it never fails
	id[8] = id[8]&0x3f | 0x80 // the variant
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli())<<16|0x7000|uint64(id[6]&0xf)<<8|uint64(id[7]))
	switch {
	case kind == protocol.MutexKind:
		return id.String() + "?" + holder
	case owner != "":
		return id.String() + "?owner=" + url.QueryEscape(owner)
	default:
		return id.String()
	}
}

// TokenTime returns when one of our tokens was made, in ms, or 0 if it does not say.
func TokenTime(token string) int64 {
	if id, err := uuid.Parse(token[:36]); err == nil && id.Version() == 7 {
		return int64(binary.BigEndian.Uint64(id[:]) >> 16)
	}
	return 0
}

// TokenID returns the UUID that one of our tokens begins with.
func TokenID(token string) string {
	id, _, _ := strings.Cut(token, "?")
	return id
}

// IsOurs reports whether NewToken could have made token.
func IsOurs(token string) bool {
	id := TokenID(token)
	return len(id) == 36 && uuid.Validate(id) == nil && !strings.Contains(token, "#")
}

// CutSuffix splits a stored token. Another library's has no suffix, whatever it contains.
func CutSuffix(stored string) (token, suffix string) {
	if i := strings.IndexByte(stored, '#'); i >= 0 && IsOurs(stored[:i]) {
		return stored[:i], stored[i:]
	}
	return stored, ""
}

// HolderID names a hold without giving its token away.
func HolderID(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:6])
}

const semaphore = "semaphore"

// A Kind is the name under which holds may share a key.
type Kind struct {
	Name    string
	Permits int
	Owner   string // not read back, like weight, since each hold has its own
	Weight  int
}

func (s Kind) String() string {
	switch {
	case s.Name == semaphore && s.Weight > 1:
		return s.Name + ":" + strconv.Itoa(s.Permits) + "/" + strconv.Itoa(s.Weight)
	case s.Name == semaphore:
		return s.Name + ":" + strconv.Itoa(s.Permits)
	case s.Owner != "":
		return s.Name + ":" + url.QueryEscape(s.Owner)
	default:
		return s.Name
	}
}

// ParseKind reads the kind of a key or of a waiter.
func ParseKind(stored string) (s Kind) {
	name, detail, _ := strings.Cut(stored, ":")
	if s.Name = name; s.Name == semaphore {
		permits, _, _ := strings.Cut(detail, "+") // a key's kind adds up its holders' weights
		s.Permits, _ = strconv.Atoi(permits)
	}
	return s
}

// A Description is what is stored about a holder or waiter.
type Description struct {
	Host, Owner, Metadata string
	PID, Weight           int
}

// ParseDescription finds nothing in the token of another library.
func ParseDescription(token, holder string) Description {
	if !IsOurs(token) {
		return Description{}
	}
	_, query, _ := strings.Cut(token, "?")
	return ParseHolder(query + "&" + holder)
}

// ParseHolder reads what DescribeProcess wrote.
func ParseHolder(holder string) Description {
	v, _ := url.ParseQuery(holder) // what does parse is still worth showing
	d := Description{Host: v.Get("host"), Owner: v.Get("owner"), Metadata: v.Get("meta")}
	d.PID, _ = strconv.Atoi(v.Get("pid"))
	d.Weight, _ = strconv.Atoi(v.Get("w"))
	return d
}
