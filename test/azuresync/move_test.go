package azuresync

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// TestAzuresyncThroughClusterctlMove follows docs/install-azuresync.md.
func TestAzuresyncThroughClusterctlMove(t *testing.T) {
	t.Parallel()
	api := e2e.OwnAPIServer(t)
	if err := fleet.Install(api, "v1beta2"); err != nil {
		t.Fatal(err)
	}
	begin := func(t *testing.T) (source, target *site.Site, c *fleet.Cluster) {
		source = site.New(t, azure.Options{})
		c = new(source.PublicCAPZ("prod", "192.0.2.10", wantsAPIZone, wantsIngressZone, fleet.OnCluster("metadata: {finalizers: ["+capiFinalizer+"]}")))
		source.Start(site.QuickResync)
		source.AwaitReady(*c, source.Management)
		return source, site.Of(t, source.On(api)), c
	}
	awaitOrphans := func(s *site.Site, want int) {
		s.T.Helper()
		s.Await("the count of orphans", func() bool { got, _ := s.DNS.Metric("coredns_azuresync_orphans"); return int(got) == want })
	}

	t.Run("to the same owner", func(t *testing.T) {
		source, target, c := begin(t)
		target.Await("readiness before the move", target.Start().Ready)
		since := source.Now()
		fleet.Move(api, c, &source.Management)
		target.AwaitCondition(*c, "GSDNSZonesCreated")
		awaitOrphans(source, 2)
		fleet.Move(source.API, c, &source.Management)
		source.AwaitCondition(*c, "GSDNSZonesCreated")
		source.ExpectNoWrites(since, "")
	})

	t.Run("to another owner", func(t *testing.T) {
		source, target, c := begin(t)
		before, since := source.Snapshot(), source.Now()
		target.Start("owner new-mc")
		fleet.Move(api, c, &source.Management)
		target.AwaitCondition(*c, "NameTaken", "of owner mc")
		awaitOrphans(source, 2)
		target.DNS.Reload(target.Corefile("owner new-mc", "adopt mc"))
		target.AwaitReady(*c, source.Management)
		awaitOrphans(source, 0)
		source.Expect("no mark of the source", !regexp.MustCompile(`fleetdns_owner\W+mc\b`).MatchString(source.Snapshot()) && source.Snapshot() != before)
		target.DNS.Reload(target.Corefile("owner new-mc"))

		source.DNS.Reload(source.Corefile("adopt new-mc"))
		fleet.Move(source.API, c, &source.Management)
		source.AwaitReady(*c, source.Management)
		source.Expect("Azure to be as it was", source.Snapshot() == before)
		source.Expect("no deletion", !slices.ContainsFunc(source.Writes(since), func(r azure.Request) bool { return r.Method == http.MethodDelete }))
	})

	t.Run("to another management cluster", func(t *testing.T) {
		source, target, c := begin(t)
		hub := hubNetwork("hub")
		source.DNS.Reload(source.Corefile("link " + hub))
		oldZone := source.APIZone(*c)
		awaitNetworks(source, oldZone, fleet.VNet(oldZone.Group), hub)

		target.Management = target.PublicCAPZ("new-mc", "192.0.2.20")
		options := []string{"management_cluster " + target.Label + "/new-mc", "adopt mc", "link " + hub}
		target.Start(options...)
		fleet.Move(api, c)
		target.AwaitWarning(*c, "Conflict", hub)
		awaitNetworks(source, oldZone, fleet.VNet(oldZone.Group), hub)

		source.Azure.DeleteZone(oldZone)
		source.Azure.DeleteZone(source.IngressZone(*c))
		target.Crash()
		target.Start(options...)
		target.AwaitReady(*c)
		awaitNetworks(target, target.APIZone(*c), fleet.VNet(target.Management.Zone.Group), hub)
		source.Expect("the old zones to stay away", !source.Exists(oldZone) && !source.Exists(source.IngressZone(*c)))
	})

	t.Run("to no azuresync", func(t *testing.T) {
		source, target, c := begin(t)
		doomed := source.PublicCAPZ("doomed", "192.0.2.11")
		source.AwaitReady(doomed)
		since := source.Now()
		fleet.Move(api, c, &doomed, &source.Management)
		doomed.Delete()
		doomed.Infra.Delete()
		source.Expect("the finalizers to block a deletion", len(site.Finalizers(doomed)) == 2)

		runMoveCommand(target)
		source.Expect("that deletion to go ahead", doomed.Get() == nil && doomed.Infra.Get() == nil)
		source.Expect("only Cluster API's finalizer to stay", slices.Equal(site.Finalizers(*c), []string{capiFinalizer}))
		awaitOrphans(source, 3)

		fleet.Move(source.API, c, &source.Management)
		source.AwaitCondition(*c, "GSDNSZonesCreated")
		source.Expect("both finalizers to be back", len(site.Finalizers(*c)) == 3)
		source.ExpectNoWrites(since, "")

		source.Azure.DeleteGroup(doomed.Zone.Group)
		expectDanglingToGo(source, doomed)
	})
}

func runMoveCommand(target *site.Site) {
	t := target.T
	t.Helper()
	_, section, _ := strings.Cut(e2e.ReadFile(t, filepath.Join(e2e.Root, "docs", "install-azuresync.md")), "### The target does not run azuresync\n")
	_, script, _ := strings.Cut(section, "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	cmd := exec.Command("sh", "-ec", script)
	cmd.Env = []string{
		"PATH=" + filepath.Dir(deploy.Kubectl(t, e2e.Cache)) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + t.TempDir(), "KUBECONFIG=" + tempFile(t, string(target.API.AdminKubeconfig())), "NAMESPACE=" + target.Namespace,
	}
	e2e.Output(t, cmd)
}
