package format

import (
	"strconv"
	"strings"

	"github.com/redislock/redislock/internal/protocol"
)

// A Message is what a script published to a Locker.
type Message struct {
	Ticket uint64
	Sent   protocol.Time // of the entry that was handed the lock; 0 if it is only to ask again
	Done   bool
}

// ParseMessage reports false for anything else, such as the empty message with which a
// script counts listeners.
func (f Format) ParseMessage(payload string) (m Message, ok bool) {
	ticket, detail, _ := strings.Cut(payload, " ")
	id, number, _ := strings.Cut(ticket, ":")
	if id != f.LockerID {
		return m, false
	}
	var err error
	m.Ticket, err = strconv.ParseUint(number, 10, 64)
	sent, _ := strconv.ParseInt(detail, 10, 64)
	m.Sent, m.Done = protocol.Time(sent), detail == "done"
	return m, err == nil
}
