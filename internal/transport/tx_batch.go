package transport

import (
	"bytes"
	"context"
	"encoding"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// forbidden are the commands that would end a transaction or its guard, and those that would
// change the connection for whoever takes it from the pool next. Redis does not answer an empty one.
var forbidden = []string{
	"", "multi", "exec", "discard", "watch", "unwatch",
	"reset", "quit", "select", "auth", "hello", "client", "asking", "readonly", "readwrite", "monitor", "sync", "psync", "replconf",
	"subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe", "sunsubscribe",
}

// A Batch collects the commands of a transaction. It is a redis.Pipeliner that cannot send them.
type Batch struct {
	redis.Pipeliner
	err error
}

// NewBatch returns an empty Batch.
func (n *Node) NewBatch() *Batch { return &Batch{Pipeliner: n.Client.Pipeline()} }

// Exec fails, and makes Err return the same error.
func (b *Batch) Exec(context.Context) ([]redis.Cmder, error) {
	b.err = errors.New("fn must only queue commands, and not call Exec, Pipelined or TxPipelined")
	return nil, b.err
}

// Pipelined fails as Exec does.
func (b *Batch) Pipelined(ctx context.Context, _ func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return b.Exec(ctx)
}

// TxPipelined fails as Exec does.
func (b *Batch) TxPipelined(ctx context.Context, _ func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return b.Exec(ctx)
}

// Pipeline returns b, and not the pipeline inside it, which could be sent.
func (b *Batch) Pipeline() redis.Pipeliner { return b }

// TxPipeline returns b, as Pipeline does.
func (b *Batch) TxPipeline() redis.Pipeliner { return b }

// Err returns an error if Exec was called.
func (b *Batch) Err() error { return b.err }

// Fail gives err to every command, so that none looks as if it had succeeded.
func (b *Batch) Fail(err error) {
	for _, cmd := range b.Cmds() {
		cmd.SetErr(err)
	}
}

// clone returns copies of the commands that share no memory with the caller, who may leave
// while they are being sent. Each try has its own, since a client's hook may rewrite them.
func (b *Batch) clone() ([]redis.Cmder, error) {
	clones := slices.Clone(b.Cmds())
	for i, cmd := range clones {
		clones[i] = cmd.Clone()
		args := clones[i].Args()
		for j, arg := range args {
			var err error
			if args[j], err = copyArg(arg); err != nil {
				return nil, fmt.Errorf("argument %d of %s: %w", j, strings.ToUpper(cmd.Name()), err)
			}
		}
		if name := clones[i].Name(); slices.Contains(forbidden, name) {
			return nil, fmt.Errorf("fn must not queue %q", strings.ToUpper(name))
		} else if !cloneable(cmd, clones[i]) {
			return nil, fmt.Errorf("fn must not queue a %T, which cannot be copied; use a plain command", cmd)
		}
	}
	return clones, nil
}

func cloneable(cmd, clone redis.Cmder) bool {
	switch cmd.(type) {
	case *redis.ZeroCopyStringCmd, *redis.RawWriteToCmd: // their replies go straight to the caller's memory
		return false
	}
	return reflect.TypeOf(cmd) == reflect.TypeOf(clone)
}

// copyArg returns a value that go-redis sends as it would send arg now.
func copyArg(arg any) (any, error) {
	switch v := arg.(type) {
	case nil, string, bool, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64, uintptr,
		float32, float64, time.Time, time.Duration:
		return arg, nil
	case *string, *bool, *int, *int8, *int16, *int32, *int64, *uint, *uint8, *uint16, *uint32, *uint64, *uintptr,
		*float32, *float64, *time.Time, *time.Duration:
		if pointer := reflect.ValueOf(v); !pointer.IsNil() {
			return pointer.Elem().Interface(), nil
		}
		return arg, nil
	case []byte:
		return bytes.Clone(v), nil
	case net.IP:
		return bytes.Clone(v), nil
	case encoding.BinaryMarshaler:
		data, err := v.MarshalBinary()
		return bytes.Clone(data), err
	}
	return nil, fmt.Errorf("go-redis cannot send a %T; implement encoding.BinaryMarshaler", arg)
}

// copyReplies makes the commands equal to their clones. A redis.Cmder has no method for that.
func (b *Batch) copyReplies(clones []redis.Cmder) {
	for i, cmd := range b.Cmds() {
		reflect.ValueOf(cmd).Elem().Set(reflect.ValueOf(clones[i]).Elem())
	}
}
