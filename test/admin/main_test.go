//go:build linux

// Package admin tests the built binary's endpoint for on-call. test/kubectl tests the command that reads it.
package admin

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }

const web, webAddr = "web.shop.svc.cluster.local A", "10.96.0.20"

func sampleCluster(options ...string) string {
	return e2e.ClusterRecords(e2e.UsualZones, append(options, "manifests "+e2e.Root+"/docs/sample-cluster")...)
}

func block(lines ...string) string { return e2e.ServerBlock(append(lines, coredns.AdminStanza)...) }

func TestOnlyLoopbackIsListenedOn(t *testing.T) {
	t.Parallel()
	for stanza, want := range map[string]string{
		"admin :9155":                          `":9155" is not a loopback address`,
		"admin 0.0.0.0:9155":                   "it listens nowhere else",
		"admin [::]:9155":                      "is not a loopback address",
		"admin 192.0.2.1:9155":                 "is not a loopback address",
		"admin example.org:9155":               "is not a loopback address",
		"admin 9155":                           "such as 127.0.0.1:9155",
		"admin 127.0.0.1:1 127.0.0.1:2":        `unexpected "127.0.0.1:2"`,
		"admin {\npublic\n}":                   `unexpected "{"`,
		"admin 127.0.0.1:1\nadmin 127.0.0.1:2": "already serves all server blocks",
	} {
		t.Run(stanza, func(t *testing.T) {
			server := coredns.New(t)
			server.Launch(e2e.Binary, e2e.ServerBlock(stanza))
			if status := server.AwaitExit(); status == 0 || !strings.Contains(server.Log(), want) {
				t.Errorf("the status is %d, and the log lacks %q:\n%s", status, want, server.Log())
			}
		})
	}
}

func TestForgedAndBadRequestsAreRefused(t *testing.T) {
	t.Parallel()
	server := e2e.Start(t, block(sampleCluster()))
	server.Status()
	const asJSON, flush = "Content-Type: application/json", `{"name": "example.org"}`
	for _, c := range []struct {
		request, headers, body string
		status                 int
		says                   string
	}{
		{"POST /flush", asJSON, flush, http.StatusOK, `"replies":0`},
		{"GET /top", "Host: localhost:1|Sec-Fetch-Site: none", "", http.StatusOK, `"clients"`},
		{"GET /top", "Host: rebound.example.org:9155", "", http.StatusForbidden, "Host"},
		{"GET /top", "Sec-Fetch-Site: cross-site", "", http.StatusForbidden, "web pages"},
		{"POST /flush", asJSON + "|Origin: http://localhost:8080", flush, http.StatusForbidden, "web pages"},
		{"POST /flush", "Content-Type: text/plain", flush, http.StatusForbidden, "application/json"},
		{"GET /flush", "", "", http.StatusMethodNotAllowed, ""},
		{"POST /flush", asJSON, `{}`, http.StatusBadRequest, `"" is not a domain name`},
		{"POST /flush", asJSON, `{"name": "` + strings.Repeat("a", 5000) + `"}`, http.StatusBadRequest, "at most 4096 bytes"},
		{"POST /explain", asJSON, `{"name": "a..b"}`, http.StatusBadRequest, "not a domain name"},
		{"POST /explain", asJSON, `{"name": "cluster.local", "type": "AXFR"}`, http.StatusBadRequest, "not a record type"},
		{"POST /explain", asJSON, `{"name": "a", "client": "b"}`, http.StatusBadRequest, "not an IP address"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		request, _ := http.NewRequest(method, "http://"+server.AdminAddr()+path, strings.NewReader(c.body))
		for header := range strings.SplitSeq(c.headers, "|") {
			if name, value, found := strings.Cut(header, ": "); name == "Host" {
				request.Host = value
			} else if found {
				request.Header.Set(name, value)
			}
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		text, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != c.status || !strings.Contains(string(text), c.says) {
			t.Errorf("%s with %q got %s %s, want %d with %q", c.request, c.headers, response.Status, text, c.status, c.says)
		}
	}
}

func TestATakenPortCostsNoAnswer(t *testing.T) {
	t.Parallel()
	server := coredns.New(t)
	holder, err := net.Listen("tcp", server.AdminAddr())
	if err != nil {
		t.Fatal(err)
	}
	server.Start(e2e.Binary, block(sampleCluster()))
	server.AwaitLog("Cannot serve kubectl fleetdns", 1)
	server.Expect(web, webAddr)
	holder.Close()
	if got := server.Status().LastMinute.Questions; got != 1 {
		t.Errorf("%d questions were counted, want 1", got)
	}
}

func TestTheHashCoversImports(t *testing.T) {
	t.Parallel()
	server, corefile := coredns.New(t), block("import custom", sampleCluster())
	server.WriteFile("custom", "nsid a")
	before := server.Start(e2e.Binary, corefile).Status().Corefile
	server.WriteFile("custom", "nsid b")
	server.AwaitProblem("not running yet")
	server.Reload(corefile)
	if after := server.Status(); after.Corefile == before || len(after.Problems) > 0 {
		t.Errorf("the hash was %s, and the status is %+v", before, after)
	}
}

func TestTheListenerAndTheCountsOutliveReloads(t *testing.T) {
	t.Parallel()
	server := coredns.New(t)
	server.Env = []string{"SECRET=hunter2"}
	server.Start(e2e.Binary, block(sampleCluster()))
	server.Expect(web, webAddr)
	before := server.Status()
	conn, err := net.Dial("tcp", server.AdminAddr())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET /top HTTP/1.0\r\n")

	server.Reload(block(sampleCluster("ttl 7")))
	fmt.Fprint(conn, "Host: localhost\r\n\r\n")
	if text, err := io.ReadAll(conn); !strings.Contains(string(text), "web.shop") {
		t.Errorf("a request across the reload got %q, %v", text, err)
	}
	after := server.Status()
	if len(before.Corefile) != 12 || after.Corefile == before.Corefile || len(after.Problems) > 0 {
		t.Errorf("the status was %+v, and is %+v", before, after)
	}

	server.WriteFile("Corefile", block(sampleCluster("ttl 8")))
	server.AwaitProblem("an edit that is not running yet")
	server.FailToReload(block(sampleCluster("ttl soon")))
	server.AwaitProblem(`a new pod would not start: plugin/clusterrecords: Corefile:8 - ttl: "soon"`)
	server.WriteFile("Corefile", block(sampleCluster("ttl 9")))
	server.AwaitProblem("an edit that is not running yet")
	server.WriteFile("Corefile", block("{$SECRET}"))
	server.AwaitProblem("Unknown directive '...'")
	server.WriteFile("Corefile", block("forwrad . 127.0.0.1"))
	if got := server.AwaitProblem("Unknown directive 'forwrad'").Corefile; got != after.Corefile {
		t.Errorf("the hash is %s, want that of the running Corefile, %s", got, after.Corefile)
	}
	if got := server.Explain(api.Question{Name: "web.shop.svc.cluster.local"}).Records; len(got) != 1 || !strings.Contains(got[0], "\t7\t") {
		t.Errorf("explain gave %q, want the running Corefile's TTL of 7", got)
	}

	server.Reload(e2e.ServerBlock(sampleCluster()))
	coredns.Eventually(t, func() error {
		free, err := net.Listen("tcp", server.AdminAddr())
		if err == nil {
			free.Close()
		}
		return err
	})
}
