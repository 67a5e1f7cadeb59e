package work

import (
	"context"
	"time"
)

// Sleep returns after d, or when ctx has ended. It reports false if ctx cut it short.
//
// It sets no timer if d has passed already, and no other code should. In a synctest bubble, Go 1.26
// runs such a timer on the goroutine that set it, and two at once crash the race detector
// (https://go.dev/issue/78156). Users test that way with redislocktest.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
