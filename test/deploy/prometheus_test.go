package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// prometheus is the address of a real server.
type prometheus string

// startPrometheus starts a server that scrapes the process, and has the alert rules. It would not start if they were wrong.
func startPrometheus(t *testing.T, dns *coredns.Process) prometheus {
	t.Helper()
	process, addr := coredns.New(t), "127.0.0.1:"+coredns.FreePort(t)
	process.WriteFile("prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: fleetdns
    static_configs: [{targets: [%q], labels: {cluster: test}}]
`, shippedFile("alerts/rules.yaml"), dns.ClientOf("{metrics}").Addr))

	cmd := exec.Command(deploy.Prometheus(t, e2e.Cache), "--config.file=prometheus.yaml", "--web.listen-address="+addr)
	cmd.Dir, cmd.Env = process.Dir, []string{}
	process.Run(cmd)
	process.AwaitLog("Server is ready", 1)
	return prometheus(addr)
}

// get calls the HTTP API, and decodes the reply's data.
func (p prometheus) get(path string, data any) error {
	response, err := http.Get("http://" + string(p) + "/api/v1/" + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		return fmt.Errorf("%s: %w", response.Status, err)
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, reply.Error)
	}
	return nil
}
