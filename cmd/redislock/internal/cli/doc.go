// Package cli has the subcommands of redislock. Each takes the arguments that follow its name,
// and returns an error that says how the program is to end, or pflag.ErrHelp after showing its help.
package cli
