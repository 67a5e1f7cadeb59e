// Package work lets a shutdown wait for what is running, and interrupt what is sleeping.
package work

import (
	"context"
	"sync"
)

// A Group is like a sync.WaitGroup, but work may be added during a wait, and a
// wait has a limit. The zero value is ready.
type Group struct {
	mu   sync.Mutex
	n    int
	idle chan struct{} // made by Wait, closed when n reaches 0
}

// Add counts one piece of work.
func (g *Group) Add() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.n++
}

// Done ends one piece of work.
func (g *Group) Done() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.n--; g.n == 0 && g.idle != nil {
		close(g.idle)
		g.idle = nil
	}
}

// Go runs f in a counted goroutine.
func (g *Group) Go(f func()) {
	g.Add()
	go func() {
		defer g.Done()
		f()
	}()
}

// Wait returns when no work is left, or when ctx has ended.
func (g *Group) Wait(ctx context.Context) {
	g.mu.Lock()
	if g.n == 0 {
		g.mu.Unlock()
		return
	}
	if g.idle == nil {
		g.idle = make(chan struct{})
	}
	idle := g.idle
	g.mu.Unlock()
	select {
	case <-idle:
	case <-ctx.Done():
	}
}
