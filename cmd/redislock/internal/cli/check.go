package cli

import "github.com/redislock/redislock/cmd/redislock/internal/check"

// Check reports on every primary. Without --try it writes to none.
func Check(args []string) error {
	f := newFlags("check", "[flags] [PREFIX]\n\nPREFIX is how your keys begin, for a user whose ACL limits them.")
	try := f.Bool("try", false, "also take, renew, hand over, share and release locks under a random key")
	prefix, err := f.parsePrefix(args)
	if err != nil {
		return err
	}
	d, err := f.target.Open()
	if err != nil {
		return err
	}
	defer d.Finish()
	return check.Run(d, prefix, *try)
}
