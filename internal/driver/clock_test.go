package driver

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
)

// An endedOwner receives the error with which its lease has ended.
type endedOwner chan *protocol.Error

func (o endedOwner) Ended(e *protocol.Error)       { o <- e }
func (o endedOwner) RenewalFailed(*protocol.Error) {}
func (o endedOwner) NewToken() string              { return format.NewToken(protocol.MutexKind, "", "") }

// sleep does to the driver what a machine's sleep does, which no test can cause: the wall clock
// gains on the monotonic one.
func (d *Driver) sleep(length time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clock.gains[0] -= length
	d.clock.gains[1] -= length
}

func TestTimeThatTheMachineSleptCounts(t *testing.T) {
	for _, checks := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			m := fakeredis.Start(t)
			client, _ := fakeredis.Connect(t, m)
			d := New(protocol.Policy{Nodes: 1, Checks: checks}, format.LoadScripts(os.DirFS("../..")))
			require.NoError(t, d.AddNode(client))
			defer d.Close(t.Context())
			take := func(key string) (*protocol.Lease, endedOwner) {
				owner := make(endedOwner, 1)
				lease, spec := &protocol.Lease{Data: owner}, &protocol.Spec{Options: &protocol.Options{TTL: 30 * time.Second}, Kind: protocol.MutexKind}
				o := d.Await(t.Context(), true, func(c *protocol.Client, call *protocol.Call) {
					c.Acquire(lease, call, spec, []string{key}, owner.NewToken(), 0)
				})
				require.Nil(t, o.Err)
				return lease, owner
			}

			lease, _ := take("a")
			d.sleep(5 * time.Second)
			m.FastForward(5 * time.Second)
			time.Sleep(500 * time.Millisecond)
			require.Greater(t, m.TTL("a"), 29*time.Second, "a lease that outlasts the sleep is renewed at once")

			d.sleep(time.Minute)
			d.Run(func(*protocol.Client) { require.ErrorIs(t, lease.Check().Cause, protocol.ErrExpired) })

			_, ended := take("b")
			d.sleep(time.Minute)
			time.Sleep(500 * time.Millisecond)
			require.Len(t, ended, 1, "nobody has to ask")
		})
	}
}
