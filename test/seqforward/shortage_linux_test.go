package seqforward

import (
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestRunningOutOfDescriptorsCountsAgainstNoUpstream(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"", "force_tcp"} {
		t.Run(option, func(t *testing.T) {
			t.Parallel()
			first, second := e2e.StartPair(t)
			server := coredns.New(t)
			server.WriteFile("Corefile", e2e.ServerBlock(e2e.SeqForward(first.Addr+" "+second.Addr, option, "expire 0", "serve_stale off")))
			cmd := exec.Command(e2e.Binary, "-conf", "Corefile")
			cmd.Dir, cmd.Env = server.Dir, []string{}
			server.Run(cmd)
			server.AwaitStart()

			var usual unix.Rlimit
			if err := unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_NOFILE, nil, &usual); err != nil {
				t.Fatal(err)
			}
			limitTo := func(files uint64) {
				if err := unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: usual.Max}, nil); err != nil {
					t.Fatal(err)
				}
			}
			limitTo(0)
			// A socket that the first probe opened serves until it retires.
			server.Await("a.test A", "SERVFAIL")
			limitTo(usual.Cur)
			server.Expect("b.test A", e2e.FirstSays)

			server.AwaitLog("plugin/errors", 1)
			expectInLog(t, server, "too many open files")
			failovers, _ := server.Metric("coredns_seqforward_failovers_total")
			if strings.Contains(server.Log(), "Upstream "+first.Addr) || failovers > 0 {
				t.Errorf("the upstream was blamed, with %v failovers", failovers)
			}
		})
	}
}
