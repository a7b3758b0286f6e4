package cli

import (
	"bytes"
	"errors"
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/build/internal/configmap"
)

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
	case bytes.IndexByte(text, 0) >= 0:
		notes.Add(at, conf.Error, "this is not text, or is UTF-16 without a byte order mark; save it as UTF-8")
	case bytes.IndexByte(raw, 0) >= 0 && !configmap.IsManifest(string(text)):
		notes.Add(at, conf.Warning, "this is UTF-16, and CoreDNS starts only on UTF-8; -convert and -revert print UTF-8")
	}
	return string(text), notes
}

func readBytes(name string, stdin io.Reader) ([]byte, error) {
	if name == "stdin" {
		return conf.ReadAll(stdin)
	}
	return conf.ReadFile(name)
}
