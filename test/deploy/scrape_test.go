package deploy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// startTroubled runs all three plugins through each trouble that an alert or a panel shows, since many series exist only then.
func startTroubled(t *testing.T) *coredns.Process {
	t.Helper()
	s := site.New(t, azure.Options{})
	moved, clashing := s.PublicCAPZ("alert-moved", "192.0.2.10"), s.PublicCAPZ("alert-clash", "192.0.2.11")
	s.PublicCAPZ("alert-new", "192.0.2.12", fleet.OnCluster("status: {phase: Provisioning}"))
	s.PublicCAPZ("alert-taken", "192.0.2.13")
	s.PublicCAPZ("alert-denied", "192.0.2.14")
	foreign := func(name string) azure.Record {
		return azure.Record{Name: name, Type: "A", TTL: 300, Values: []string{"198.51.100.1"}}
	}
	s.Azure.PutRecord(fleet.BaseZone, foreign("alert-taken"))
	s.Azure.PutZone(clashing.Zone, nil)
	s.Azure.PutRecord(clashing.Zone, foreign("api"))
	s.Fail(http.MethodPut, "alert-denied", site.Denied)

	dns := s.StartOn(e2e.ServerBlock("express",
		e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig, "snapshot snapshot"),
		e2e.SeqForward(upstream.Start(t, upstream.Silent).Addr+" "+e2e.StartUpstream(t)),
		s.Stanza(s.User.Kubeconfig, site.QuickResync)))
	s.AwaitReady(moved)
	for _, object := range []fleet.Object{moved.Infra, moved.Object} {
		object.Patch(fleet.Annotation("clusterctl.cluster.x-k8s.io/delete-for-move", "yes"))
	}
	moved.Infra.Vanish()
	moved.Vanish()

	namespace := e2e.NewNamespace(t, nil)
	namespace.Service("db", e2e.Headless)
	slice := namespace.Slice("db", e2e.Endpoint("10.244.0.7"))
	dns.Await(namespace.FQDN("db")+" A", "10.244.0.7")
	slice.Annotations = map[string]string{core.EndpointsLastChangeTriggerTime: time.Now().Format(time.RFC3339Nano)}
	slice.Endpoints[0] = e2e.Endpoint("10.244.0.8")
	e2e.API.MustUpdate(t, slice)

	coredns.Eventually(t, func() error {
		err := dns.Check("example.org A", e2e.OutsideAddr)
		if down, _ := dns.Metric(e2e.StateMetric, `state="down"`); down == 0 {
			return errors.New("the silent upstream is not down")
		}
		return err
	})
	dns.Ask("servfail.test A")
	return dns
}

// series is one line of a scrape. Its labels are as they are printed there, without the braces.
type series struct{ name, labels, value string }

type scrape []series

var scrapeLine = regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? (\S+)$`)

func scrapeOf(t *testing.T, dns *coredns.Process) (all scrape) {
	t.Helper()
	response, err := http.Get("http://" + dns.ClientOf("{metrics}").Addr + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range scrapeLine.FindAllStringSubmatch(string(text), -1) {
		all = append(all, series{line[1], line[2], line[3]})
	}
	return all
}

// has reports whether some series of the metric has labels that include the text, which starts with a label's name.
func (s scrape) has(metric, label string) bool {
	return slices.ContainsFunc(s, func(one series) bool { return one.name == metric && strings.Contains(","+one.labels, ","+label) })
}

var (
	// targetLabels are added by Prometheus.
	targetLabels = []string{"cluster", "instance", "job"}

	selector = regexp.MustCompile(`(\w+)\{([^}]*)\}`)
	matcher  = regexp.MustCompile(`(\w+)\s*[=!~]+\s*"([^"]*)"`)
	grouping = regexp.MustCompile(`\b(?:by|without|on|ignoring)\s*\(([^)]*)\)`)
	// notAMetric matches matchers, ranges, calls and operators. Any word that is then left names a metric.
	notAMetric = regexp.MustCompile(`\{[^}]*\}|\[[^\]]*\]|\w+\s*\(|\b(?:and|or|unless|bool)\b`)
	word       = regexp.MustCompile(`\b[a-zA-Z_]\w*`)
)

// lacks reports each metric, label and label value that a query names and the scrape does not have.
// shown are further labels, which a legend or a summary takes from the result.
func (s scrape) lacks(query string, shown ...string) (err error) {
	metrics := word.FindAllString(notAMetric.ReplaceAllString(grouping.ReplaceAllString(query, ""), " "), -1)
	if len(metrics) == 0 {
		return errors.New("it names no metric")
	}
	for _, metric := range metrics {
		if !s.has(metric, "") {
			err = errors.Join(err, fmt.Errorf("there is no metric %s", metric))
		}
	}
	for _, selected := range selector.FindAllStringSubmatch(query, -1) {
		for _, match := range matcher.FindAllStringSubmatch(selected[2], -1) {
			for value := range strings.SplitSeq(match[2], "|") {
				if label := fmt.Sprintf("%s=%q", match[1], value); !slices.Contains(targetLabels, match[1]) && !s.has(selected[1], label) {
					err = errors.Join(err, fmt.Errorf("%s has no series with %s", selected[1], label))
				}
			}
		}
	}
	for _, group := range grouping.FindAllStringSubmatch(query, -1) {
		shown = append(shown, word.FindAllString(group[1], -1)...)
	}
	for _, label := range shown {
		if !slices.Contains(targetLabels, label) && !slices.ContainsFunc(metrics, func(metric string) bool { return s.has(metric, label+"=") }) {
			err = errors.Join(err, fmt.Errorf("none of %s has the label %s", metrics, label))
		}
	}
	return err
}

// submatches returns the first group of each match.
func submatches(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestScrapeNoticesWrongNames(t *testing.T) {
	s := scrape{{"up_total", `reason="down",to="a"`, "1"}}
	for query, fault := range map[string]string{
		`sum by (to) (rate(up_total{job=~".*", reason="down"}[5m])) > 0`: "",
		`up_total or typo_total`:           "no metric typo_total",
		`rate(typo_total[5m])`:             "no metric typo_total",
		`up_total{cause="down"}`:           `no series with cause="down"`,
		`up_total{reason=~"down|out"}`:     `no series with reason="out"`,
		`sum without (to, son) (up_total)`: "has the label son",
		`vector(1)`:                        "names no metric",
	} {
		if err := s.lacks(query); (err == nil) != (fault == "") || !strings.Contains(fmt.Sprint(err), fault) {
			t.Errorf("%s: got %v, want %q", query, err, fault)
		}
	}
}
