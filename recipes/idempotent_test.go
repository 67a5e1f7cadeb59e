package recipes_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
	"github.com/redislock/redislock/recipes"
)

func pay(ctx context.Context, h http.Handler, key, order string) string {
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/payments", strings.NewReader(order))
	request.Header.Set("Idempotency-Key", key)
	response := httptest.NewRecorder()
	h.ServeHTTP(response, request)
	if response.Code != http.StatusOK {
		return http.StatusText(response.Code)
	}
	return response.Body.String()
}

func TestPaymentIsChargedOnceHoweverItIsRetried(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	var charges atomic.Int32
	started, approved := make(chan struct{}, 10), make(chan struct{})
	instance := func() http.Handler {
		return recipes.Payments{Locker: newLocker(t, server.Client(t)), Charge: func(ctx context.Context, _ []byte) ([]byte, error) {
			n := charges.Add(1)
			started <- struct{}{}
			<-approved
			return fmt.Appendf(nil, "receipt %d", n), ctx.Err()
		}}
	}
	a, b := instance(), instance()

	var requests sync.WaitGroup
	ctx, hangUp := context.WithCancel(t.Context())
	requests.Go(func() { assert.Equal(t, "receipt 1", pay(ctx, a, "k", "a book")) })
	<-started
	hangUp()
	assert.Equal(t, "Conflict", pay(t.Context(), b, "k", "a book"))
	close(approved)
	requests.Wait()

	require.Equal(t, "receipt 1", pay(t.Context(), b, "k", "a book"))
	require.Equal(t, "Unprocessable Entity", pay(t.Context(), b, "k", "a car"))
	require.Equal(t, "Bad Request", pay(t.Context(), b, "", "a book"))
	require.EqualValues(t, 1, charges.Load())
}

func TestPaymentThatFailsOrHasAHugeReceipt(t *testing.T) {
	t.Parallel()
	huge := strings.Repeat("x", 2<<20)
	outcomes := []error{errors.New("the bank is down"), nil}
	h := recipes.Payments{Locker: newLocker(t, testredis.Start(t).Client(t)), Charge: func(context.Context, []byte) (_ []byte, err error) {
		err, outcomes = outcomes[0], outcomes[1:]
		return []byte(huge), err
	}}
	require.Equal(t, "Service Unavailable", pay(t.Context(), h, "k", "a book"))
	require.Len(t, pay(t.Context(), h, "k", "a book"), len(huge))
	require.Equal(t, "Gone", pay(t.Context(), h, "k", "a book"))
}
