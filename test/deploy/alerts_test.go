package deploy

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

var labelInSummary = regexp.MustCompile(`\$labels\.(\w+)`)

// TestAlertsNameWhatIsExported looks for each metric, label and label value of the rules in a real scrape.
// What the rules make of them is for "make test-alerts".
func TestAlertsNameWhatIsExported(t *testing.T) {
	dns := startTroubled(t)
	file := parseYAML[struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}](t, e2e.ReadFile(t, shippedFile("alerts/rules.yaml")))
	if len(file.Groups) == 0 {
		t.Fatal("there are no rules")
	}
	page := e2e.ReadFile(t, filepath.Join(e2e.Root, "docs/troubleshooting.md"))

	coredns.Eventually(t, func() (faults error) {
		exported := scrapeOf(t, dns)
		for _, group := range file.Groups {
			for _, rule := range group.Rules {
				if !strings.Contains(page, "`"+rule.Alert+"`") {
					t.Fatalf("docs/troubleshooting.md does not have %s", rule.Alert)
				}
				if err := exported.lacks(rule.Expr, submatches(labelInSummary, rule.Annotations.Summary)...); err != nil {
					faults = errors.Join(faults, fmt.Errorf("%s: %w", rule.Alert, err))
				}
			}
		}
		return faults
	})
}
