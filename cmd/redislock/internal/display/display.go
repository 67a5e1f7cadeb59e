// Package display makes text safe to show on a terminal or in a log.
package display

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"

	"golang.org/x/term"
)

var (
	urlText = regexp.MustCompile(`(?s)://(.*@)?\S*`)
	// Redis quotes the arguments of a command it does not know, which may be AUTH.
	echoedArgs = regexp.MustCompile(`(?s), with args beginning with.*`)
)

// WithoutURLs is for text that quotes an argument, which may be a misplaced URL.
func WithoutURLs(text string) string { return urlText.ReplaceAllString(text, "://...") }

// Printable makes text from Redis or from another host safe to show on one line.
func Printable(text string) string {
	return Escape(echoedArgs.ReplaceAllString(text, ""))
}

// Escape writes what a terminal might act on as \uXXXX, which is valid in JSON too.
// Bytes that are not UTF-8 become U+FFFD.
func Escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// Sayf writes one line to stderr.
func Sayf(format string, args ...any) {
	text := strings.TrimPrefix(fmt.Sprintf(format, args...), "redislock: ")
	fmt.Fprintln(os.Stderr, "redislock:", Printable(text))
}

// IsTerminal reports whether a person is likely to be reading f.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
