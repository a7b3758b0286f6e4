package azuresync

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

var azuresyncStanza = regexp.MustCompile(`(?s)azuresync \S+ \{\n(.*?)\n\s*\}`)

func TestAzuresyncExamplesInTheDocs(t *testing.T) {
	t.Parallel()
	for d, doc := range []string{"plugin/azuresync/README.md", "docs/install-azuresync.md"} {
		examples := e2e.CorefileExample.FindAllStringSubmatch(e2e.ReadFile(t, filepath.Join(e2e.Root, doc)), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", doc)
		}
		for i, example := range examples {
			t.Run(fmt.Sprint(doc, " ", i+1), func(t *testing.T) {
				s := site.New(t, azure.Options{})
				c := s.PrivateCAPZ(fmt.Sprint("example-", d, "-", i), "10.0.0.1")
				options := azuresyncStanza.FindStringSubmatch(example[1])[1]
				stanza := s.Stanza(s.User.Kubeconfig, strings.Replace(options, "org-example", s.Namespace, 1))
				corefile := azuresyncStanza.ReplaceAllLiteralString(e2e.OnLoopback(example[1], e2e.StockUser(t).Kubeconfig, e2e.StartUpstream(t)), stanza)
				// A question that comes before the first list passes on, and its answer is cached.
				dns := s.StartOn(strings.Replace(corefile, "cache 30", "cache 1", 1))
				switch {
				case strings.Contains(options, "serve"):
					dns.Await("api."+c.Zone.Name+" A", "10.0.0.1")
				case strings.Contains(options, "dry_run"):
					dns.AwaitLog("+ api."+c.Zone.Name+" 300 A 10.0.0.1", 1)
				default:
					s.AwaitReady(c)
				}
			})
		}
	}
}
