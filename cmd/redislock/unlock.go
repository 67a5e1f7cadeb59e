package main

import "context"

// unlock frees a lock whoever holds it, and succeeds if it was free.
func unlock(args []string) error {
	f := newFlags("unlock", "--force [flags] KEY")
	force := f.Bool("force", false, "required: the holder works on until its next renewal")
	key, err := f.parseKey(args)
	if err != nil {
		return err
	}
	if !*force {
		return usagef("unlock needs --force, because the holder may still be at work")
	}
	d, err := f.target.open()
	if err != nil {
		return err
	}
	defer d.close()
	ctx, cancel := context.WithTimeout(context.Background(), reachLimit)
	defer cancel()
	return d.ForceUnlock(ctx, key)
}
