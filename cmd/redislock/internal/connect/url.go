package connect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var errMalformed = errors.New("malformed; it starts with redis://, and a password's / ? # & and % must be percent-encoded")

// parseURL refuses a URL of which go-redis would drop a part or fill one in. That is mostly the
// work of an unset variable, and would have this host take another lock than the rest do.
func (t Topology) parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	// With a #, it would parse, with the start of the password as the host or port.
	if err != nil || strings.Contains(text, "#") || !slices.Contains([]string{"redis", "rediss", "unix"}, u.Scheme) {
		return nil, errMalformed
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("after the ?, options are joined by &, and any ; or % must be percent-encoded")
	}
	if u.Scheme == "unix" {
		if u.Host != "" {
			return nil, errors.New("a socket's path needs three slashes, as in unix:///run/redis.sock")
		}
		return u, checkOptions(u, options)
	}
	return u, cmp.Or(checkAddress(u), t.checkDatabase(strings.Trim(u.Path, "/"), options.Get("db")), checkOptions(u, options))
}

func checkAddress(u *url.URL) error {
	switch port, err := strconv.ParseUint(u.Port(), 10, 16); {
	case strings.Contains(u.Path, "@"):
		return errMalformed
	case u.Hostname() == "":
		return errors.New("it has no host; for this machine's Redis, write localhost")
	case strings.Contains(u.Host, ","):
		return errors.New("it has a list of hosts; more Sentinel or Cluster nodes go in ?addr=HOST:PORT")
	case strings.HasSuffix(u.Host, ":"), u.Port() != "" && (err != nil || port == 0):
		return errors.New("the port must be from 1 to 65535")
	}
	return nil
}

func (t Topology) checkDatabase(inPath, inOptions string) error {
	switch {
	case t == Cluster && inPath != "" && inPath != "0":
		return errors.New("go-redis can use only database 0 of a Cluster")
	case inPath != "" && inOptions != "" && inPath != inOptions:
		return errors.New("it names two databases, one in its path and one in ?db=")
	}
	return nil
}

// sizeOptions are the URL options from which go-redis sizes a channel or a buffer,
// unchecked: out of range, it panics or takes all memory.
var sizeOptions = map[string]struct{ least, most int }{
	"pool_size":                  {0, 1 << 20},
	"min_idle_conns":             {-1, 1 << 20},
	"max_idle_conns":             {-1, 1 << 20},
	"max_active_conns":           {-1, 1 << 20},
	"max_concurrent_dials":       {-1, 1 << 20},
	"pipeline_pool_size":         {-1, 1 << 20},
	"pipeline_min_idle_conns":    {-1, 1 << 20},
	"read_buffer_size":           {0, 1 << 26},
	"write_buffer_size":          {0, 1 << 26},
	"pipeline_read_buffer_size":  {-1, 1 << 26},
	"pipeline_write_buffer_size": {-1, 1 << 26},
}

func checkOptions(u *url.URL, options url.Values) error {
	for _, name := range slices.Sorted(maps.Keys(options)) {
		values := slices.Compact(options[name])
		limits, isSize := sizeOptions[name]
		switch n, err := strconv.Atoi(values[0]); {
		case len(values) > 1 && name != "addr":
			return aboutOption(u, "an option has two values", name)
		case name == "db" && values[0] == "":
			return errors.New("db is empty")
		case isSize && err == nil && (n < limits.least || n > limits.most):
			return fmt.Errorf("%s must be from %d to %d", name, limits.least, limits.most)
		}
	}
	return nil
}

// checkUser refuses a user without a password, for whom go-redis would log in as the default user.
func checkUser(user, password string, emptyAllowed bool, option string) error {
	if user == "" || user == "default" || password != "" || emptyAllowed {
		return nil
	}
	return fmt.Errorf("it has a user but no password; write redis://:PASSWORD@HOST or redis://USER:PASSWORD@HOST, or for a user who has none add ?%s=true", option)
}

// unquoted keeps the middle of go-redis's "redis: what is wrong: text from the URL".
// In a URL that does not parse, any of that text may belong to the password.
func unquoted(u *url.URL, err error) error {
	what, quoted, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ": ")
	if what == "unexpected option" {
		first, _, _ := strings.Cut(quoted, ", ")
		return aboutOption(u, what, first)
	}
	return errors.New(what)
}

var (
	anyName   = regexp.MustCompile(`^[\w.-]+$`)
	snakeName = regexp.MustCompile(`^[a-z]+(_[a-z]+)+$`)
)

// aboutOption names an option, unless it may be the rest of a password that has a ? or an & in it.
func aboutOption(u *url.URL, what, name string) error {
	form := anyName
	if strings.Contains(u.RawQuery, "@") || u.Query().Has("password") {
		form = snakeName
	}
	if !form.MatchString(name) || !strings.Contains("&"+u.RawQuery, "&"+name+"=") {
		return fmt.Errorf("%s, which may be part of a password; a password's ? and & must be percent-encoded", what)
	}
	return fmt.Errorf("%s: %s", what, name)
}
