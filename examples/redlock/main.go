// Redlock locks on five embedded servers while they are stopped one by one.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/examples/internal/demo"
)

func main() {
	logging.Disable() // go-redis would log each failed dial
	var servers []*miniredis.Miniredis
	var clients []redis.UniversalClient
	for i := range 5 {
		servers = append(servers, demo.Embedded())
		clients = append(clients, redis.NewClient(&redis.Options{Addr: servers[i].Addr()}))
	}
	locker := demo.Must(redislock.NewRedlock(clients))

	for down, server := range servers[:4] {
		err := locker.Mutex("report").Do(context.Background(), 0, func(context.Context) error {
			fmt.Printf("%d of 5 down: locked\n", down)
			return nil
		})
		if errors.Is(err, redislock.ErrUnavailable) {
			fmt.Printf("%d of 5 down: %v\n", down, err)
		} else {
			demo.Check(err)
		}
		server.Close()
	}
	demo.Check(locker.Close())
}
