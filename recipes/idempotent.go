package recipes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/redislock/redislock"
)

// Payments charges an order once, however often a client sends it with the same Idempotency-Key.
type Payments struct {
	Locker *redislock.Locker
	Charge func(ctx context.Context, order []byte) (receipt []byte, err error)
}

func (p Payments) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("Idempotency-Key")
	order, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil || key == "" || len(key) > 255 {
		http.Error(w, "send an order, and an Idempotency-Key of up to 255 bytes", http.StatusBadRequest)
		return
	}
	// A client that hangs up must not cut the charge short, or its retry would charge again.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), time.Minute)
	defer cancel()

	digest, charged := sha256.Sum256(order), false
	result, _, err := p.Locker.Mutex("payment:"+key).Once(ctx, 2*time.Second, 24*time.Hour, func(ctx context.Context) ([]byte, error) {
		receipt, err := p.Charge(ctx, order)
		charged = err == nil
		return append(digest[:], receipt...), err
	})
	if err != nil {
		slog.WarnContext(ctx, "payment", "key", key, "charged", charged, "err", err)
	}
	switch receipt, sameOrder := bytes.CutPrefix(result, digest[:]); {
	case charged, err == nil && sameOrder: // a charge counts even if it could not be recorded
		_, _ = w.Write(receipt)
	case err == nil:
		http.Error(w, "this key was used for another order", http.StatusUnprocessableEntity)
	case errors.Is(err, redislock.ErrLocked):
		http.Error(w, "the payment is in progress; ask again", http.StatusConflict)
	case errors.Is(err, redislock.ErrNoResult):
		http.Error(w, "the payment was made, but its receipt is gone", http.StatusGone)
	default:
		http.Error(w, "the payment could not be completed; try again", http.StatusServiceUnavailable)
	}
}
