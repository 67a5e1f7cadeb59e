package scripts

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/protocol"
)

// newLargeSemaphore stores a semaphore whose recount takes several scripts, and returns one of its
// holders. The key counts extra weight, which may be more than its holds have, as after scripts that
// failed have removed some.
func newLargeSemaphore(t *testing.T, s *server, extra int) (*pair, *caller) {
	const holds, limit = 400, 100_000
	p := newPair(t, s, true)
	kind := fmt.Sprint("semaphore:", limit)
	var tokens []string
	for i := range holds {
		tokens = append(tokens, newCaller(i, kind, 0).token())
	}
	store := func() {
		lock := value{keyType: "hash", expiry: p.now + time.Minute, items: []string{
			"redislock:kind", fmt.Sprintf("%s+%d", kind, extra), "redislock:sweep", "0",
		}}
		for i, token := range tokens {
			expiry, terms := p.now+time.Minute, fmt.Sprintf("n=%d&w=%d&", limit, 1+i*i/1000)
			switch i % 100 {
			case 98:
				terms = "" // format 1 added it
			case 99:
				expiry, terms = p.now, ""
			}
			// A long value keeps Redis from storing the hash as a list, which it would scan at once.
			lock.items = append(lock.items, token, fmt.Sprintf("%d %d %smeta=%s", expiry.Milliseconds(), p.now.Milliseconds(), terms, strings.Repeat("x", 40)))
		}
		p.stored = state{lockKey: lock}
		p.advance(t, 0)
	}
	// This server meets the lightest holds first. Another scans in its own order, so if it went on
	// from this one's cursor it would miss heavy ones.
	store()
	scanned, _, err := s.rdb.HScan(t.Context(), lockKey, 0, "0*", 10*holds).Result()
	require.NoError(t, err)
	for i := range tokens {
		tokens[i] = scanned[2*i]
	}
	store()
	return p, newCaller(number(tokens[0][24:36])-1, kind, time.Minute)
}

func (o outcome) count(command, key string) (n int) {
	for _, c := range o.calls {
		if c.command == command && c.key == key {
			n++
		}
	}
	return n
}

// An entry of 16 KiB takes a script twenty times as long to read as a plain one.
func TestScriptsReadFewLongEntries(t *testing.T) {
	t.Parallel()
	const waiters = 128
	p := newPair(t, startReal(t), true)
	job := newCaller(0, "mutex", time.Minute)
	job.spec.Remember = time.Minute
	p.expect(t, protocol.Yes, job, job.request(protocol.OpAcquire))
	beat := &protocol.Heartbeat{Depth: 1}
	pipe := p.rdb.Pipeline()
	for i := range waiters {
		reader := newCaller(1+i, "shared", time.Minute)
		reader.spec.Holder = "meta=" + strings.Repeat("x", 16<<10)
		r := reader.enqueue()
		p.add(t, pipe, p.encode(0, &r))
		beat.Tickets = append(beat.Tickets, reader.ticket)
	}
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
	p.stored = p.dump(t)

	p.advance(t, 2*time.Second)
	heartbeat := &protocol.Request{Command: protocol.Command{Op: protocol.OpHeartbeat, Heartbeat: beat}, Sent: 2}
	out, _ := p.send(t, 0, heartbeat)
	require.Less(t, out.count("HGET", waitersKey), waiters/4)
	require.Empty(t, out.decode(heartbeat).Missing)

	p.advance(t, 2*time.Second)
	require.Equal(t, waiters, p.inspect(t).Waiting, "the heartbeat kept them all alive")

	// Once they are dead, no first message to their Locker spares the script the rest.
	queued := p.stored
	for _, key := range []string{queueKey, waitersKey} {
		queued[key] = value{queued[key].keyType, p.now + time.Minute, queued[key].items}
	}
	p.advance(t, protocol.QueueEntryTTL)
	done := job.request(protocol.OpRelease)
	done.Done, done.TTL = true, time.Minute
	out, _ = p.send(t, 0, &done)
	require.Less(t, out.count("HGET", waitersKey), 2*80, "it reads each entry and its Locker's deadline")
}

// A request that cannot name the waiters' hash cannot add its hold to the recount that is kept
// there. That recount must stay void, even if a new pass stops at the same cursor in the same ms.
func TestRecountDoesNotMissAHoldAddedWithoutTheQueue(t *testing.T) {
	t.Parallel()
	p, _ := newLargeSemaphore(t, startReal(t), 30_000)
	send := func(c *caller, r protocol.Request) protocol.Status {
		out, _ := p.send(t, c.client, &r)
		out.after.requireWithinLimit(t, p.now)
		return out.decode(&r).Status
	}
	// One that no pass will let in keeps asking.
	greedy := newCaller(1000, "semaphore:100000/100000", time.Minute)
	stored := p.stored
	for i := range 10 { // the new hold counts only if it lands behind the cursor
		p.stored = stored
		p.advance(t, 0)
		heavy := newCaller(2000+i, "semaphore:100000/5000", time.Minute)
		require.Equal(t, protocol.Again, send(greedy, greedy.enqueue()))
		require.Equal(t, protocol.Yes, send(heavy, withoutQueue(heavy.enqueue())))
		require.Equal(t, protocol.Again, send(greedy, withoutQueue(greedy.enqueue())))
		for status := protocol.Again; status == protocol.Again; {
			status = send(greedy, greedy.enqueue())
		}
	}
}
