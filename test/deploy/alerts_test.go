package deploy

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

var (
	// metricSelector gives a name, and the label and values of its one matcher if it has any.
	metricSelector = regexp.MustCompile(`(coredns_\w+)(?:\{(\w+)[=!~]+"([^"]*)"\})?(\{?)`)
	labelInSummary = regexp.MustCompile(`\$labels\.(\w+)`)
)

// TestAlertsNameWhatIsExported looks for each metric, label and label value of the rules in a real scrape.
// What the rules make of them is for "make test-alerts".
func TestAlertsNameWhatIsExported(t *testing.T) {
	s := site.New(t, azure.Options{})
	moved, clashing := s.PublicCAPZ("alert-moved", "192.0.2.10"), s.PublicCAPZ("alert-clash", "192.0.2.11")
	s.PublicCAPZ("alert-new", "192.0.2.12", fleet.OnCluster("status: {phase: Provisioning}"))
	s.PublicCAPZ("alert-taken", "192.0.2.13")
	foreign := func(name string) azure.Record {
		return azure.Record{Name: name, Type: "A", TTL: 300, Values: []string{"198.51.100.1"}}
	}
	s.Azure.PutRecord(fleet.BaseZone, foreign("alert-taken"))
	s.Azure.PutZone(clashing.Zone, nil)
	s.Azure.PutRecord(clashing.Zone, foreign("api"))

	dns := s.StartOn(e2e.ServerBlock(
		e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig), "seqforward . "+e2e.StartUpstream(t), s.Stanza(s.User.Kubeconfig, site.QuickResync)))
	s.AwaitReady(moved)
	for _, object := range []fleet.Object{moved.Infra, moved.Object} {
		object.Patch(fleet.Annotation("clusterctl.cluster.x-k8s.io/delete-for-move", "yes"))
	}
	moved.Infra.Vanish()
	moved.Vanish()

	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	if err := yaml.Unmarshal([]byte(e2e.ReadFile(t, filepath.Join(e2e.Root, "build/deploy/alerts/rules.yaml"))), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("no rules: %v", err)
	}
	manual := e2e.ReadFile(t, filepath.Join(e2e.Root, "docs/troubleshooting.md"))
	anyValue := func(float64) bool { return true }
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			if !strings.Contains(manual, "`"+rule.Alert+"`") {
				t.Errorf("docs/troubleshooting.md does not have %s", rule.Alert)
			}
			selectors := metricSelector.FindAllStringSubmatch(rule.Expr, -1)
			if len(selectors) == 0 {
				t.Fatalf("%s names no metric of ours", rule.Alert)
			}
			for _, selector := range selectors {
				name, label, values := selector[1], selector[2], selector[3]
				if selector[4] != "" {
					t.Fatalf("this test cannot read the matchers of %s in %s", name, rule.Alert)
				}
				dns.AwaitMetric(anyValue, name)
				for _, value := range strings.FieldsFunc(values, func(r rune) bool { return r == '|' }) {
					dns.AwaitMetric(anyValue, name, fmt.Sprintf("%s=%q", label, value))
				}
			}
			for _, label := range labelInSummary.FindAllStringSubmatch(rule.Annotations.Summary, -1) {
				if label[1] != "instance" { // Prometheus adds it
					dns.AwaitMetric(anyValue, selectors[0][1], label[1]+`="`)
				}
			}
		}
	}
}
