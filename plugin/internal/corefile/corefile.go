// Package corefile reads a stanza's options from a table, so that every error
// names the file, the line, the offending word and what is allowed.
// The same table says what -convert and -revert do with each option.
package corefile

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// Place is a line of a Corefile.
type Place struct {
	File string
	Line int
}

// Here returns the place of the present token.
func Here(c *caddy.Controller) Place { return Place{c.File(), c.Line()} }

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Errorf returns an error that starts with the place, as CoreDNS's own do.
func (p Place) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s - %w", p, fmt.Errorf(format, args...))
}

// Places says where each word of a stanza last stood.
type Places map[string]Place

// Has reports whether the stanza has the word.
func (p Places) Has(word string) bool {
	_, found := p[word]
	return found
}

// Many is the MaxArgs of an option that takes any number.
const Many = math.MaxInt

// Option is a word inside a stanza's braces, which sets something in a C.
type Option[C any] struct {
	Usage            string
	MinArgs, MaxArgs int
	Set              func(config C, args []string) error
	// Unlisted keeps a word out of the list of options: it is known only to be warned of or refused.
	Unlisted bool
}

// Options is all the words of a stanza.
type Options[C any] map[string]Option[C]

// ParseBlock applies the options between a stanza's braces, if it has any, and notes their places.
func (options Options[C]) ParseBlock(c *caddy.Controller, config C, at Places) error {
	for c.NextBlock() {
		word, place := c.Val(), Here(c)
		// In a stanza on one line, the closing brace comes like an argument, and is left for NextBlock.
		var args []string
		for ahead := c.Dispenser; ahead.NextArg() && ahead.Val() != "}"; c.Dispenser = ahead {
			args = append(args, ahead.Val())
		}
		at[word] = place
		if err := options.set(config, word, args); err != nil {
			return place.Errorf("%w", err)
		}
	}
	return nil
}

func (options Options[C]) set(config C, word string, args []string) error {
	option, known := options[word]
	if !known {
		listed := slices.DeleteFunc(slices.Sorted(maps.Keys(options)), func(word string) bool { return options[word].Unlisted })
		return fmt.Errorf("unknown option %q; the options are %s", word, strings.Join(listed, ", "))
	}
	usage := strings.TrimSpace(word + " " + option.Usage)
	if len(args) < option.MinArgs {
		return fmt.Errorf("%q lacks an argument; write: %s", strings.Join(append([]string{word}, args...), " "), usage)
	}
	if len(args) > option.MaxArgs {
		return fmt.Errorf("%s: unexpected %q; write: %s", word, args[option.MaxArgs], usage)
	}
	if err := option.Set(config, args); err != nil {
		return fmt.Errorf("%s: %w", word, err)
	}
	return nil
}

// FlagOption returns an option without arguments, which turns something on.
func FlagOption[C any](field func(C) *bool) Option[C] {
	return Option[C]{Set: func(config C, _ []string) error {
		*field(config) = true
		return nil
	}}
}

// CountOption returns an option that takes a whole number of 0 or more.
func CountOption[C any](field func(C) *int) Option[C] {
	return Option[C]{Usage: "COUNT", MinArgs: 1, MaxArgs: 1, Set: func(config C, args []string) (err error) {
		*field(config), err = Count(args[0], math.MaxInt32)
		return err
	}}
}

// ErrEmpty is for an argument that is the empty string.
var ErrEmpty error = emptyError{}

type emptyError struct{}

func (emptyError) Error() string { return "an argument is empty; is an environment variable not set?" }

// Lacks tells coredns -validate that the pod may have what is missing.
func (emptyError) Lacks() string { return "value" }

// Zones expands CIDRs like CoreDNS's own helper, but does not pass over what it cannot read.
func Zones(args []string) (list zones.List, err error) {
	for _, arg := range args {
		names := plugin.Host(arg).NormalizeExact()
		switch {
		case arg == "":
			return nil, ErrEmpty
		case strings.ContainsAny(arg, ",;{}"):
			return nil, fmt.Errorf("%q is not a zone; separate zones by spaces only", arg)
		case strings.Contains(arg, "*"):
			return nil, fmt.Errorf("%q is not a zone; a zone covers all names below it, so write it without the star", arg)
		case len(names) == 0 || strings.Contains(names[0], "/") && !strings.HasSuffix(names[0], ".arpa."):
			return nil, fmt.Errorf("%q is neither a domain name nor a CIDR", arg)
		}
		list = append(list, names...)
	}
	return list, nil
}

// Count reads a whole number from 0 to most.
func Count(text string, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("%q is not a whole number from 0 to %d", text, most)
	}
	return n, nil
}

// Forever is the upper bound of a duration that has none.
const Forever time.Duration = math.MaxInt64

// Duration reads a duration from least to most.
func Duration(text string, least, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	switch {
	case err == nil && least <= d && d <= most:
		return d, nil
	case most == Forever:
		return 0, fmt.Errorf("%q is not a duration of %s or more, such as 500ms or 2s", text, least)
	default:
		return 0, fmt.Errorf("%q is not a duration from %s to %s, such as 90s or 5m", text, least, strings.Replace(most.String(), "h0m0s", "h", 1))
	}
}
