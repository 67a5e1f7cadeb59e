// Package child supervises the command that redislock runs. It passes on signals, shares the
// terminal, and ends the command's processes before their lease does.
package child
