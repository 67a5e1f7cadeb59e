// Package demo has what the examples share.
package demo

import (
	"log"
	"os"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// Redis returns the server at REDIS_URL, or an embedded one if that is not set.
func Redis() *redis.Options {
	url := os.Getenv("REDIS_URL")
	if url == "" {
		return &redis.Options{Addr: Embedded().Addr()}
	}
	opts, err := redis.ParseURL(url)
	if err != nil {
		// The error could show a password.
		log.Fatal("REDIS_URL is not a URL like redis://localhost:6379/0")
	}
	return opts
}

// Embedded starts a miniredis whose keys expire in real time.
func Embedded() *miniredis.Miniredis {
	server := Must(miniredis.Run())
	server.ClockTTL(true)
	return server
}

// Must returns v, or ends the program if there is an error.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}

// Check ends the program if there is an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
