//go:build unix && !linux

package main

import "syscall"

// dieWithParent does nothing here: a child outlives a redislock that is killed.
func dieWithParent(*syscall.SysProcAttr) {}
