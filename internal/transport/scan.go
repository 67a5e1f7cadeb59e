package transport

import (
	"context"
	"fmt"
	"iter"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	pageSize    = 1000            // keeps one SCAN to about a millisecond
	answerLimit = 6 * time.Second // for a client that has no read timeout
)

var escapeGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

type shardedClient interface {
	ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
}

// ScanKeys yields pages of the keys that begin with prefix, taken literally, from every
// primary of client. Like SCAN, it may repeat a key. When a primary fails it yields the error,
// and goes on to the next. It ends as soon as ctx does.
//
// narrow is a script that takes and returns what SCAN does, but may leave keys out.
func ScanKeys(ctx context.Context, client Client, prefix string, narrow *Script) iter.Seq2[[]string, error] {
	pattern := escapeGlob.Replace(prefix) + "*"
	return func(yield func([]string, error) bool) {
		servers, err := within(ctx, func() ([]Client, error) { return primaries(ctx, client) })
		if err != nil {
			yield(nil, err)
		}
		for _, server := range servers {
			if !scanServer(ctx, server, pattern, narrow, yield) {
				return
			}
		}
	}
}

// scanServer reports false if the sequence is to end.
func scanServer(ctx context.Context, server Client, pattern string, narrow *Script, yield func([]string, error) bool) bool {
	scan := func(command ...any) (keys []string, next uint64, err error) {
		cmd := redis.NewScanCmd(ctx, nil, append(command, pageSize)...)
		if err = process(ctx, server, cmd); err != nil {
			return nil, 0, fmt.Errorf("SCAN: %w", err)
		}
		keys, next = cmd.Val()
		return keys, next, nil
	}
	plain := func(cursor uint64) ([]string, uint64, error) {
		return scan("scan", cursor, "match", pattern, "count")
	}
	scripted := func(cursor uint64) ([]string, uint64, error) {
		return scan("eval", narrow.source, 0, cursor, pattern)
	}

	nextPage := plain
	keys, cursor, err := plain(0)
	if cursor != 0 {
		// A proxy in front of several shards scans them all, but would run the script on one.
		// Its cursors then differ from the script's.
		if fewer, same, err := scripted(0); err == nil && same == cursor {
			nextPage, keys = scripted, fewer
		}
	}
	for ; err == nil; keys, cursor, err = nextPage(cursor) {
		if len(keys) > 0 && !yield(keys, nil) {
			return false
		}
		if cursor == 0 {
			return true
		}
	}
	return yield(nil, err) && ctx.Err() == nil
}

// process runs a command that is safe to repeat. It uses a pipeline, whose pool the application's
// blocking commands cannot fill, and goes on past connections that the server has closed.
func process(ctx context.Context, client Client, cmd redis.Cmder) error {
	_, err := within(ctx, func() (_ []redis.Cmder, err error) {
		for range maxSends {
			_, err = client.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Process(ctx, cmd) })
			if !hungUp(err) {
				break
			}
		}
		return nil, err
	})
	return err
}

// QuickestFirst yields the indexes of clients in the order in which they answer a PING, or
// fail to. It ends early if ctx does.
func QuickestFirst(ctx context.Context, clients []redis.UniversalClient) iter.Seq[int] {
	return func(yield func(int) bool) {
		answers := make(chan int, len(clients))
		for i, client := range clients {
			go func() {
				if len(clients) > 1 {
					_ = process(ctx, client, redis.NewStatusCmd(ctx, "ping"))
				}
				answers <- i
			}()
		}
		for range clients {
			select {
			case <-ctx.Done():
				return
			case i := <-answers:
				if !yield(i) {
					return
				}
			}
		}
	}
}

func primaries(ctx context.Context, client redis.UniversalClient) (all []redis.UniversalClient, err error) {
	c, ok := client.(shardedClient)
	if !ok {
		return []redis.UniversalClient{client}, nil
	}
	var mu sync.Mutex
	err = c.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, primary)
		return nil
	})
	return all, err
}

// within stops waiting for f when ctx ends, which go-redis does not do during a read, or
// after answerLimit.
func within[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = f()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-time.After(answerLimit):
		return none, fmt.Errorf("no reply from Redis: %w", os.ErrDeadlineExceeded)
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
