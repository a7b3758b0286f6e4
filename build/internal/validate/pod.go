package validate

import (
	"errors"
	"io/fs"
	"regexp"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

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
