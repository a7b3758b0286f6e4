package coredns

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

func (p *Process) get(port, path string) (status int, body string) {
	p.t.Helper()
	// A reload replaces the listeners, so no connection is kept.
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + p.addr(port) + path)
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		p.t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// Ready reports what the ready plugin at {ready} says.
func (p *Process) Ready() bool {
	p.t.Helper()
	status, _ := p.get("{ready}", "/ready")
	return status == http.StatusOK
}

// Metrics returns all that the prometheus plugin at {metrics} exports.
func (p *Process) Metrics() string {
	p.t.Helper()
	_, text := p.get("{metrics}", "/metrics")
	return text
}

// Metric returns the sum of the series at {metrics} that have the name and all the labels,
// such as `kind="pod"`, and whether there is any.
func (p *Process) Metric(name string, labels ...string) (sum float64, found bool) {
	p.t.Helper()
	for line := range strings.Lines(p.Metrics()) {
		rest, named := strings.CutPrefix(line, name)
		if !named || rest[0] != '{' && rest[0] != ' ' ||
			slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(rest, label) }) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(rest[strings.LastIndex(rest, " "):]), 64)
		if err != nil {
			p.t.Fatal(err)
		}
		sum, found = sum+value, true
	}
	return sum, found
}

// AwaitMetric waits until Metric finds a value that is wanted.
func (p *Process) AwaitMetric(wanted func(float64) bool, name string, labels ...string) {
	p.t.Helper()
	Eventually(p.t, func() error {
		if value, found := p.Metric(name, labels...); !found || !wanted(value) {
			return fmt.Errorf("%s%v is %v (exported: %v)", name, labels, value, found)
		}
		return nil
	})
}
