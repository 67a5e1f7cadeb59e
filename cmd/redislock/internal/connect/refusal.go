package connect

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// refusalLimit is how long a server that turns clients away has to say so. It comes on top
// of Limit, which a Sentinel client uses up on its retries.
const refusalLimit = 2 * time.Second

// Explain improves on the error of a connection to node, or to e's seeds if node is nil.
//
// At maxclients or in protected mode, a server sends an error and hangs up. go-redis takes
// that for an old server's answer to HELLO, goes on, and reports only the broken connection.
func (e Endpoint) Explain(node *redis.Client, err error) error {
	if redis.HasErrorPrefix(err, "NOPERM") && strings.Contains(err.Error(), "cluster") {
		// go-redis reports the first of the two denials.
		return fmt.Errorf("%w: go-redis needs +cluster|shards, or else +cluster|slots", err)
	}
	var servers []*redis.Options
	if node != nil {
		servers = append(servers, node.Options())
	}
	if node == nil || node == e.Client { // and not one node of a Cluster that was found
		for _, addr := range e.seeds {
			servers = append(servers, &redis.Options{Network: "tcp", Addr: addr, Dialer: e.dial})
		}
	}
	if _, replied := errors.AsType[redis.Error](err); !replied {
		for _, o := range servers {
			if said := readRefusal(o); said != nil {
				return said
			}
		}
	}
	if HungUp(err) {
		return fmt.Errorf("%w: the server hung up, as one does that wants TLS (rediss://), or a proxy that wants ?protocol=2&disable_identity=true", err)
	}
	return err
}

// readRefusal connects, sends nothing, and returns the error that the server sends unasked, if any.
func readRefusal(o *redis.Options) error {
	ctx, cancel := context.WithTimeout(context.Background(), refusalLimit)
	defer cancel()
	conn, err := o.Dialer(ctx, o.Network, o.Addr)
	if err != nil {
		return nil
	}
	defer func() { _ = conn.Close() }()
	deadline, _ := ctx.Deadline()
	_ = conn.SetReadDeadline(deadline)
	line, _ := bufio.NewReader(conn).ReadSlice('\n')
	if said, isError := strings.CutPrefix(strings.TrimSpace(string(line)), "-"); isError {
		return fmt.Errorf("%s turns clients away: %s", conn.RemoteAddr(), said)
	}
	return nil
}

// HungUp reports whether the server closed the connection.
func HungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }
