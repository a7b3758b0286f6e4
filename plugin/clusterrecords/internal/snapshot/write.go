package snapshot

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// Content is what a file holds.
type Content struct {
	Data   *index.Snapshot
	Origin Origin
	// AsOf is when Data was last known to be current.
	AsOf time.Time
}

// written describes a file that was written.
type written struct {
	// size is before compression.
	size int
	// leftOut names the objects that are past the limit of a line.
	leftOut []string
}

// write replaces the file in one step, or leaves it as it was.
func (f File) write(content Content) (written, error) {
	if err := f.checkRegular(); errors.Is(err, errNotRegular) {
		return written{}, err
	}
	// With one name, kills in the middle of a write leave no more than one such file. If it cannot be removed, it cannot be created.
	temporary := f.Path + ".tmp"
	_ = os.Remove(temporary)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return written{}, err
	}

	result, err := compress(file, content)
	if err == nil {
		err = file.Sync()
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = os.Rename(temporary, f.Path)
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return result, err
}

func compress(file io.Writer, content Content) (written, error) {
	buffered := bufio.NewWriterSize(file, 64<<10)
	zipped, err := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err != nil {
		return written{}, err
	}
	result, err := encode(zipped, content)
	if err != nil {
		return result, err
	}
	if err := zipped.Close(); err != nil {
		return result, err
	}
	return result, buffered.Flush()
}

// encode holds one line at a time.
func encode(w io.Writer, content Content) (result written, err error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)

	h := header{signature: signature{formatName, formatVersion}, AsOf: content.AsOf.UTC(), Origin: content.Origin}
	for kind := range content.Data.SyncedKinds().All() {
		h.Kinds = append(h.Kinds, kindNames[kind])
	}
	if err := encoder.Encode(h); err != nil {
		return result, err
	}
	if result.size, err = w.Write(text.Bytes()); err != nil {
		return result, err
	}

	var l line
	for kind := range content.Data.SyncedKinds().All() {
		for object := range content.Data.Objects(kind) {
			text.Reset()
			l.set(kind, object)
			if err := encoder.Encode(&l); err != nil {
				return result, err
			}
			if text.Len() > maxLine {
				result.leftOut = append(result.leftOut, l.Kind+" "+object.ObjectKey().String())
				continue
			}
			if result.size += text.Len(); result.size > maxContent {
				return result, errTooLarge
			}
			if _, err := w.Write(text.Bytes()); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}
