package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// flags is one subcommand's flags, with those that say where Redis is.
type flags struct {
	*pflag.FlagSet
	target    connect.Target
	variables map[string]string // the environment's stand-in for a flag, by the flag's name
}

func newFlags(name, synopsis string) *flags {
	f := &flags{FlagSet: pflag.NewFlagSet(name, pflag.ContinueOnError), variables: map[string]string{}}
	f.SortFlags = false
	// The environment is read later: as a default it would show in the help.
	f.StringArrayVar(&f.target.URLs, "url", nil, "the server's `URL`; repeat it for a Redlock (default $REDIS_URL)")
	f.StringVar((*string)(&f.target.Topology), "topology", "",
		"the deployment's `KIND`: server, sentinel, cluster or redlock\n(default $REDISLOCK_TOPOLOGY, or server)")
	f.StringVar(&f.target.Prefix, "prefix", "", "keys are stored under this `TEXT`")
	f.IntVar(&f.target.Replicas, "replicas", 0, "a lock counts only once `N` replicas have it")
	f.Var((*seconds)(&f.target.RestartGuard), "restart-guard", "a server that has been up for less than this grants nothing")
	f.StringVar(&f.target.TLS.CACert, "cacert", "", "trust the authorities in this PEM `FILE`, and no others; this and\nthe next two need a rediss:// URL")
	f.StringVar(&f.target.TLS.Cert, "cert", "", "the client's certificate, as a PEM `FILE`")
	f.StringVar(&f.target.TLS.Key, "key", "", "that certificate's private key, as a PEM `FILE`")
	f.defaultFrom("prefix", "REDISLOCK_PREFIX")
	f.defaultFrom("replicas", "REDISLOCK_REPLICAS")
	f.defaultFrom("restart-guard", "REDISLOCK_RESTART_GUARD")
	f.defaultFrom("cacert", "REDISLOCK_CACERT")
	f.defaultFrom("cert", "REDISLOCK_CERT")
	f.defaultFrom("key", "REDISLOCK_CERT_KEY") // run sets REDISLOCK_KEY, to the lock's
	var common []string
	f.VisitAll(func(flag *pflag.Flag) { common = append(common, flag.Name) })
	f.Usage = func() { fmt.Printf("Usage: redislock %s %s\n\n%s", name, synopsis, f.help(common)) }
	return f
}

// help lists the subcommand's own flags before the common ones.
func (f *flags) help(common []string) string {
	var own, rest pflag.FlagSet
	f.VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(common, flag.Name) {
			rest.AddFlag(flag)
		} else {
			own.AddFlag(flag)
		}
	})
	const switchSuffix = "[=true|false]"
	return strings.ReplaceAll(own.FlagUsages(), switchSuffix, strings.Repeat(" ", len(switchSuffix))) + "\nConnecting:\n" + rest.FlagUsages()
}

// defaultFrom has an environment variable set a flag that is not given.
func (f *flags) defaultFrom(name, variable string) {
	f.variables[name] = variable
	f.Lookup(name).Usage += "\n(default $" + variable + ")"
}

// parse returns pflag.ErrHelp once it has shown the help.
func (f *flags) parse(args []string) error {
	err := f.Parse(args)
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		// pflag would quote the rest of the word, as in -aPASSWORD.
		return exit.Usagef("unknown flag: -%s", unknown.GetSpecifiedName())
	}
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		return exit.Usagef("%s", display.WithoutURLs(err.Error()))
	} else if err != nil {
		return err
	}
	if f.Changed("topology") && f.target.Topology == "" {
		return exit.Usagef("--topology is empty")
	}
	for name, variable := range f.variables {
		if value := strings.TrimSpace(os.Getenv(variable)); value != "" && !f.Changed(name) {
			if err := f.Set(name, value); err != nil {
				return exit.Usagef("%s: %s", variable, display.WithoutURLs(err.Error()))
			}
		}
	}
	return checkKey(f.target.Prefix)
}

// parseKey parses the arguments of a subcommand that takes one key.
func (f *flags) parseKey(args []string) (string, error) {
	if err := f.parse(args); err != nil {
		return "", err
	}
	if f.NArg() != 1 {
		return "", exit.Usagef("%s takes one KEY, not %d", f.Name(), f.NArg())
	}
	return f.Arg(0), checkKey(f.Arg(0))
}

// parsePrefix parses the arguments of a subcommand that may take the start of keys.
func (f *flags) parsePrefix(args []string) (string, error) {
	if err := f.parse(args); err != nil {
		return "", err
	}
	if f.NArg() > 1 {
		return "", exit.Usagef("%s takes at most one PREFIX, not %d", f.Name(), f.NArg())
	}
	return f.Arg(0), checkKey(f.Arg(0))
}

// checkKey refuses a server's URL in place of a key, since keys are printed and stored.
func checkKey(key string) error {
	for _, scheme := range []string{"redis://", "rediss://", "unix://"} {
		if strings.Contains(key, scheme) {
			return exit.Usagef("a URL is not a key; give the server with --url or REDIS_URL")
		}
	}
	return nil
}

// seconds is a duration flag in which a bare number counts seconds, as in flock(1).
type seconds time.Duration

func (s *seconds) Set(text string) error {
	text = strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("want a time such as 30, 0.5, 500ms or 2m")
	}
	*s = seconds(d)
	return nil
}

func (s *seconds) String() string {
	if *s == 0 {
		return "0" // which the help does not show as a default
	}
	return time.Duration(*s).String()
}

func (*seconds) Type() string { return "TIME" }
