package cli

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// maxSize is 16 times what a ConfigMap holds.
const maxSize = 16 << 20

var kubernetesObject = regexp.MustCompile(`(?m)^(apiVersion: |(\{|\s*)"apiVersion": ?")`)

// read returns the text of a file, or of standard input, as UTF-8 with no byte order mark.
func read(name string, stdin io.Reader) (_ string, notes conf.Notes) {
	at := conf.Place{File: name}
	raw, err := readBytes(name, stdin)
	if pathErr, found := errors.AsType[*fs.PathError](err); found {
		err = pathErr.Err
	}
	var text []byte
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	}

	switch {
	case err != nil:
		notes.Add(at, conf.Error, "%v", err)
	case len(raw) > maxSize:
		notes.Add(at, conf.Error, "it has more than %d MiB, which is too much for a Corefile", maxSize>>20)
	case bytes.IndexByte(text, 0) >= 0:
		notes.Add(at, conf.Error, "this is not text, or is UTF-16 without a byte order mark; save it as UTF-8")
	case kubernetesObject.Match(text):
		notes.Add(at, conf.Error, "this is a Kubernetes object; take the Corefile out of it with: kubectl get configmap NAME -o jsonpath='{.data.Corefile}'")
	case bytes.ContainsRune(text, '\r') && bytes.IndexByte(bytes.TrimSpace(text), '\n') < 0 && bytes.Count(text, []byte("\r")) > 1:
		notes.Add(at, conf.Error, "its lines end in CR alone, which CoreDNS takes for one line; save it with LF or CRLF")
	case bytes.IndexByte(raw, 0) >= 0:
		notes.Add(at, conf.Warning, "this is UTF-16, and CoreDNS starts only on UTF-8; -convert and -revert print UTF-8")
	}
	return string(text), notes
}

func readBytes(name string, input io.Reader) ([]byte, error) {
	if name != "stdin" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	return io.ReadAll(io.LimitReader(input, maxSize+1))
}
