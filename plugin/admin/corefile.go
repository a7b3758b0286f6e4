package admin

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	stdlog "log"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// loadedCorefile is the one that an instance runs.
type loadedCorefile struct {
	path, hash string
	blocks     []caddyfile.ServerBlock
	// refused is the hash of the last edit that a reload has failed on.
	refused atomic.Value
}

func (l *loadedCorefile) follow(c *caddy.Controller) {
	var text []byte
	l.path, text, l.blocks = lifecycle.Corefile(c)
	l.hash = hashOf(text, l.blocks)
	reloadErrors()
	c.OnRestartFailed(func() error {
		text, blocks, _ := l.reread() // report tells of the error
		l.refused.Store(hashOf(text, blocks))
		return nil
	})
}

func (l *loadedCorefile) reread() (text []byte, blocks []caddyfile.ServerBlock, err error) {
	if text, err = os.ReadFile(l.path); err == nil {
		blocks, err = caddyfile.Parse(l.path, bytes.NewReader(text), dnsserver.Directives)
	}
	return text, blocks, err
}

// reloadLog keeps the cause of the last failed reload, which caddy gives to the log and to no plugin.
type reloadLog struct{ last atomic.Value }

var reloadErrors = sync.OnceValue(func() *reloadLog {
	l := new(reloadLog)
	l.last.Store("the log says why")
	stdlog.SetOutput(io.MultiWriter(stdlog.Writer(), l))
	return l
})

func (l *reloadLog) Write(line []byte) (int, error) {
	if cause, found := bytes.CutPrefix(line, []byte("[ERROR] Restart failed: ")); found {
		l.last.Store(string(bytes.TrimSpace(cause)))
	}
	return len(line), nil
}

// hashOf covers the imported files too. It does not hash the words, which can have a pod's own variables filled in.
func hashOf(text []byte, blocks []caddyfile.ServerBlock) string {
	files := map[string]bool{}
	for _, block := range blocks {
		for _, tokens := range block.Tokens {
			for _, token := range tokens {
				files[token.File] = true
			}
		}
	}
	hash := sha256.New()
	hash.Write(text)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		imported, _ := os.ReadFile(path) // the Corefile's own words name no file
		hash.Write(imported)
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

var quoted = regexp.MustCompile(`'.*'`)

// report compares the file as the reload plugin does. If CoreDNS refuses an edit, all replicas run on, and agree.
func (l *loadedCorefile) report(s *api.Status) {
	s.Corefile = l.hash
	switch text, blocks, err := l.reread(); {
	case text == nil: // it came on standard input
	case err != nil:
		// A word that is not in the file has come from a variable, and may be a secret.
		cause := quoted.ReplaceAllStringFunc(err.Error(), func(word string) string {
			if bytes.Contains(text, []byte(strings.Trim(word, "'"))) {
				return word
			}
			return "'...'"
		})
		s.Problemf("The Corefile has an edit that cannot be loaded, so the old one runs, and a new pod would not start: %s.", cause)
	case reflect.DeepEqual(blocks, l.blocks):
		s.Corefile = hashOf(text, blocks) // at most the comments differ, and a new pod would have these
	case l.refused.Load() == hashOf(text, blocks):
		s.Problemf("The Corefile has an edit on which a reload has failed, so the old one runs, and a new pod would not start: %s.", reloadErrors().last.Load())
	default:
		s.Problemf("The Corefile has an edit that is not running yet. The reload plugin takes it up within its interval; without that it needs a restart.")
	}
}
