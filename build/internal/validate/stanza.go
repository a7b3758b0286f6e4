package validate

import (
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// maxFailedOptions limits how often one stanza is set up.
const maxFailedOptions = 20

// checkStanza sets a stanza up, and after each option that fails, again without it. It returns what is left
// of the stanza, and whether that is sound: it can be set up, or lacks only what the pod has.
func (b *block) checkStanza(s conf.Stanza, standInArgs bool) (_ conf.Stanza, sound bool) {
	changes := alteration{args: standInArgs}
	for len(changes.leftOut) < maxFailedOptions {
		result := setUp(b.scratch(), s)
		for _, warning := range result.warnings {
			at, text, _ := locate(warning, s)
			b.notes.Add(at, conf.Warning, "%s: %s", s.Name(), text)
		}
		for _, name := range result.notLookedUp {
			b.notLookedUp(s, name)
		}
		if result.err == nil {
			return s, true
		}
		b.incomplete[s.Name()] = true

		at, cause, option := blame(s, result)
		lacking := onlyInPod(result.err, s)
		switch {
		case option.HasUnset() && !misspelt.MatchString(cause), isNotInPod(result.err) && len(changes.leftOut) > 0:
		case isNotInPod(result.err):
			b.notes.Add(at, conf.Warning, "%s: there is no service account here, so this will start only in a pod", s.Name())
		case lacking:
			b.notes.Add(at, conf.Warning, "%s: %s; the pod must have it", s.Name(), cause)
		case !changes.explains(s, option, cause):
			b.notes.Add(at, conf.Error, "%s: %s%s", s.Name(), cause, explainOption(s, option))
		}
		if option == nil {
			return s, lacking
		}
		s, changes.leftOut = s.Without(option), append(changes.leftOut, option.Name())
	}
	b.notes.Add(s[0].Place, conf.NotChecked, "%s: the rest of this stanza, after %d options that could not be set up", s.Name(), maxFailedOptions)
	return s, false
}

// blame returns the place and text of an error, and the option that caused it, if any.
func blame(s conf.Stanza, result outcome) (at conf.Place, cause string, _ conf.Option) {
	at, cause, located := locate(result.err.Error(), s)
	line, options := at, s.Options()
	if !located {
		line = result.cursor
	}
	for _, option := range options {
		if slices.ContainsFunc(option, func(w conf.Word) bool { return w.Place == line }) {
			if line != at {
				cause += " (at " + line.String() + ")"
			}
			return at, cause, option
		}
	}
	// An empty value may be what failed, once all options were read.
	if unset := slices.IndexFunc(options, conf.Option.HasUnset); unset >= 0 {
		return at, cause, options[unset]
	}
	return at, cause, nil
}

// misspelt matches the errors that no value of a variable would mend.
var misspelt = regexp.MustCompile(`unknown (property|option)|: unexpected "[^"]`)

// alteration is how the stanza that is set up differs from the one that the pod will see.
type alteration struct {
	args    bool     // some are stand-ins
	leftOut []string // options
}

// explains reports whether the difference may be the cause of an error, in an option or with nil in the whole stanza.
func (d alteration) explains(s conf.Stanza, option conf.Option, cause string) bool {
	if misspelt.MatchString(cause) {
		return false
	}
	if option == nil && !slices.Contains(takeStandIns, s.Name()) {
		return d.args || len(d.leftOut) > 0
	}
	return strings.Contains(cause, standInZone) || slices.ContainsFunc(d.leftOut, func(name string) bool {
		// tls:// in a message is not the tls option, which nothing depends on.
		return name != "tls" && (option == nil || name != option.Name()) && slices.Contains(strings.FieldsFunc(cause, isNotInName), name)
	})
}

func isNotInName(r rune) bool { return r != '_' && !unicode.IsLetter(r) }

var pluginPrefix = regexp.MustCompile(`^(plugin/\w+: )+`)

// locate takes the place out of a plugin's message. If there is none, it gives the stanza's.
func locate(message string, s conf.Stanza) (at conf.Place, cause string, located bool) {
	at, cause = s[0].Place, pluginPrefix.ReplaceAllString(message, "")
	for _, w := range s {
		if before, after, found := strings.Cut(cause, w.File+":"+strconv.Itoa(w.Line)+" - "); found {
			at, cause, located = w.Place, before+strings.TrimPrefix(after, "Error during parsing: "), true
			break
		}
	}
	// Errors quote the last token that was read, which in tsig may be a key.
	for _, secret := range s.Options("secret") {
		if last := secret[len(secret)-1]; len(secret) > 1 && last.Text != "" {
			cause = strings.ReplaceAll(cause, "'"+last.Text+"'", "the secret")
		}
	}
	return at, strings.Join(strings.Fields(cause), " "), located
}

// lacks reports whether one of our plugins, whose packages are internal to them, has marked an error as for want of a "pod" or a "value".
func lacks(err error, what string) bool {
	var marked interface{ Lacks() string }
	return errors.As(err, &marked) && marked.Lacks() == what
}

func isNotInPod(err error) bool { return errors.Is(err, rest.ErrNotInCluster) || lacks(err, "pod") }

// missingFile is for the stock plugins that keep only an error's text. The last is Windows's.
var missingFile = regexp.MustCompile(`: (no such file or directory|permission denied|The system cannot find the)`)

// onlyInPod reports whether an error is for the lack of something that the pod may well have.
func onlyInPod(err error, s conf.Stanza) bool {
	if lacks(err, "value") {
		// An argument that is written empty is empty in the pod too.
		return !slices.ContainsFunc(s, func(w conf.Word) bool { return w.Text == "" && w.Unset == "" })
	}
	return isNotInPod(err) || errors.Is(err, fs.ErrNotExist) || missingFile.MatchString(err.Error())
}
