package sidebyside

import (
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

// These let a test use what the release lacks, through a Locker in this process.

// locker returns a Locker of the checkout.
func (f *fleet) locker(opts ...redislock.Option) *redislock.Locker {
	l, clients, err := f.Connect(opts...)
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, (&Instance{locker: l, clients: clients}).Close(None{}, nil)) })
	return l
}

// await starts to wait for lock, and returns a call that waits for the lease. Make it only once.
func (f *fleet) await(lock *redislock.Lock) (granted func() *redislock.Lease) {
	var lease *redislock.Lease
	done := make(chan error, 1)
	go func() {
		var err error
		lease, err = lock.Lock(f.Context(), patience)
		done <- err
	}()
	return func() *redislock.Lease {
		require.NoError(f, <-done)
		return lease
	}
}

func (f *fleet) hold(lock *redislock.Lock) *redislock.Lease { return f.await(lock)() }

func (f *fleet) release(lease *redislock.Lease) { require.NoError(f, lease.Unlock(f.Context())) }

func (f *fleet) status(l *redislock.Locker, key string) redislock.Status {
	s, err := l.Inspect(f.Context(), key)
	require.NoError(f, err)
	return s
}
