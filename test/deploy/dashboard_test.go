package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

type dashboard struct {
	Templating struct {
		List []struct{ Type, Name, Query, AllValue string }
	}
	Panels []panel
}

type panel struct {
	ID                       int
	Type, Title, Description string
	Datasource               struct{ UID string }
	Targets                  []struct{ Expr, LegendFormat string }
	// Panels are those of a collapsed row.
	Panels []panel
}

// query is PromQL as Grafana would send it, and the labels that Grafana reads from its result.
type query struct {
	where, expr string
	shown       []string
}

var (
	labelInLegend = regexp.MustCompile(`\{\{\s*(\w+)\s*\}\}`)
	labelValues   = regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
)

// dashboardQueries returns the queries of the variables and the panels, with All chosen for each variable.
func dashboardQueries(t *testing.T) (queries []query) {
	t.Helper()
	var d dashboard
	if err := json.Unmarshal([]byte(e2e.ReadFile(t, shippedFile("dashboard/fleetdns.json"))), &d); err != nil || len(d.Panels) == 0 {
		t.Fatalf("there are no panels: %v", err)
	}
	values := map[string]string{"__rate_interval": "4m"}
	add := func(where, expr string, shown ...string) {
		queries = append(queries, query{where: where, shown: shown, expr: os.Expand(expr, func(name string) string {
			if values[name] == "" {
				t.Errorf("%s: $%s is not defined", where, name)
			}
			return values[name]
		})})
	}
	for _, variable := range d.Templating.List {
		if parts := labelValues.FindStringSubmatch(variable.Query); parts != nil {
			add("the variable "+variable.Name, parts[1], parts[2])
			values[variable.Name] = variable.AllValue
		} else if variable.Type != "datasource" {
			t.Errorf("this test cannot read the variable %s", variable.Name)
		}
	}

	panels, ids := d.Panels, map[int]bool{}
	for _, row := range d.Panels {
		panels = append(panels, row.Panels...)
	}
	for _, p := range panels {
		if ids[p.ID] {
			t.Errorf("%s: its id is taken", p.Title)
		}
		ids[p.ID] = true
		if p.Type != "row" && (len(p.Targets) == 0 || p.Description == "" || p.Datasource.UID != "${datasource}") {
			t.Errorf("%s needs a query, a description, and the data source that the reader chose", p.Title)
		}
		for _, target := range p.Targets {
			add(p.Title, target.Expr, submatches(labelInLegend, target.LegendFormat)...)
		}
	}
	return queries
}

// TestDashboard looks for each name of each query in a real scrape. It then gives the queries to a Prometheus that scrapes the binary.
func TestDashboard(t *testing.T) {
	dns := startTroubled(t)
	queries, server := dashboardQueries(t), startPrometheus(t, dns)
	coredns.Eventually(t, func() (faults error) {
		// Some panels show only a rate above zero.
		dns.Ask("example.org A")
		exported := scrapeOf(t, dns)
		for _, q := range queries {
			if err := errors.Join(exported.lacks(q.expr, q.shown...), q.check(server)); err != nil {
				faults = errors.Join(faults, fmt.Errorf("%s: %w", q.where, err))
			}
		}
		return faults
	})
}

// check fails unless the query gives some series, each with the labels that are shown.
func (q query) check(server prometheus) error {
	var data struct {
		Result []struct{ Metric map[string]string }
	}
	if err := server.get("query?query="+url.QueryEscape(q.expr), &data); err != nil {
		return err
	}
	if len(data.Result) == 0 {
		return fmt.Errorf("%s gives nothing", q.expr)
	}
	for _, series := range data.Result {
		for _, label := range q.shown {
			if series.Metric[label] == "" {
				return fmt.Errorf("%s gives %v, which has no %s", q.expr, series.Metric, label)
			}
		}
	}
	return nil
}
