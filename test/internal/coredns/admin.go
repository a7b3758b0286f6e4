package coredns

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
)

// AdminStanza has the admin plugin listen on a free port.
const AdminStanza = "admin 127.0.0.1:{admin}"

// AdminAddr is where AdminStanza listens.
func (p *Process) AdminAddr() string { return p.addr("{admin}") }

// callAdmin posts the request, unless that is nil. The listener may open a moment after the start.
func callAdmin[Response, Request any](p *Process, path string, request *Request) (response Response) {
	p.t.Helper()
	body, _ := json.Marshal(request) // the types are plain
	method := http.MethodPost
	if request == nil {
		method, body = http.MethodGet, nil
	}
	Eventually(p.t, func() error {
		r, _ := http.NewRequest(method, "http://"+p.AdminAddr()+path, bytes.NewReader(body))
		r.Header.Set("Content-Type", "application/json")
		r.Close = true
		got, err := http.DefaultClient.Do(r)
		if err != nil {
			return err
		}
		defer got.Body.Close()
		if got.StatusCode != http.StatusOK {
			text, _ := io.ReadAll(got.Body)
			return fmt.Errorf("%s: %s", got.Status, text)
		}
		return json.NewDecoder(got.Body).Decode(&response)
	})
	return response
}

// Status asks AdminStanza.
func (p *Process) Status() api.Status { return callAdmin[api.Status, struct{}](p, api.StatusPath, nil) }

// Top asks AdminStanza.
func (p *Process) Top() api.Top { return callAdmin[api.Top, struct{}](p, api.TopPath, nil) }

// Explain asks AdminStanza.
func (p *Process) Explain(q api.Question) api.Explanation {
	return callAdmin[api.Explanation](p, api.ExplainPath, &q)
}

// Flush asks AdminStanza.
func (p *Process) Flush(f api.Flush) api.Flushed { return callAdmin[api.Flushed](p, api.FlushPath, &f) }

// AwaitProblem returns the first Status that has a problem with the text.
func (p *Process) AwaitProblem(text string) (status api.Status) {
	p.t.Helper()
	Eventually(p.t, func() error {
		if status = p.Status(); !slices.ContainsFunc(status.Problems, func(problem string) bool { return strings.Contains(problem, text) }) {
			return fmt.Errorf("the problems are %q, want one with %q", status.Problems, text)
		}
		return nil
	})
	return status
}
