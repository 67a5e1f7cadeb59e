package main

import "syscall"

// dieWithParent covers the child alone, not the processes that it starts.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
