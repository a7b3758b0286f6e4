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
func (b *block) checkStanza(whole *instance, s conf.Stanza, standInArgs bool) (_ conf.Stanza, sound bool) {
	changes := alteration{args: standInArgs}
	for len(changes.leftOut) < maxFailedOptions {
		result := whole.scratch(b).setUp(b, s)
		b.reportSetUp(s, result)
		if result.err == nil {
			return s, true
		}
		b.incomplete[s.Name()] = true

		at, cause, located := locate(result.err.Error(), s)
		option := optionAt(s, at)
		if !located {
			if option = optionAt(s, result.cursor); option != nil && result.cursor != at {
				cause += " (at " + result.cursor.String() + ")"
			}
		}
		if unset := slices.IndexFunc(s.Options(), func(o conf.Option) bool { return hasUnset(o) }); option == nil && unset >= 0 {
			// The empty value may be what failed, once all options were read.
			option = s.Options()[unset]
			s, changes.leftOut = s.Without(option), append(changes.leftOut, option.Name())
			continue
		}

		lacking := onlyInPod(result.err, s)
		switch {
		case hasUnset(option) && !misspelt.MatchString(cause):
		case isNotInPod(result.err) && len(changes.leftOut) > 0:
		case lacking:
			b.notes.Add(at, conf.Warning, "%s: %s", s.Name(), describeLack(result.err, cause))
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

func hasUnset(words []conf.Word) bool {
	return slices.ContainsFunc(words, func(w conf.Word) bool { return w.Unset != "" })
}

func (b *block) warnOfUnset(s conf.Stanza) {
	for _, w := range s {
		if w.Unset != "" {
			b.notes.Add(w.Place, conf.Warning, "%s: $%s is not set here, so what depends on it is not checked", s.Name(), w.Unset)
		}
	}
}

// reportSetUp passes on what a plugin said during its set-up.
func (b *block) reportSetUp(s conf.Stanza, result outcome) {
	for _, warning := range result.warnings {
		at, text, _ := locate(warning, s)
		b.notes.Add(at, conf.Warning, "%s: %s", s.Name(), text)
	}
	for _, name := range result.notLookedUp {
		b.notLookedUp(s, name)
	}
}

func optionAt(s conf.Stanza, at conf.Place) conf.Option {
	for _, option := range s.Options() {
		if slices.ContainsFunc(option, func(w conf.Word) bool { return w.Place == at }) {
			return option
		}
	}
	return nil
}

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

// lack is how our plugins mark the errors that onlyInPod looks for. Their packages are internal to them.
type lack interface {
	error
	// Lacks returns "pod" or "value".
	Lacks() string
}

func lacks(err error, what string) bool {
	marked, found := errors.AsType[lack](err)
	return found && marked.Lacks() == what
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

func describeLack(err error, cause string) string {
	if isNotInPod(err) {
		return "there is no service account here, so this will start only in a pod"
	}
	return cause + "; the pod must have it"
}
