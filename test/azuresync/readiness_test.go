package azuresync

import (
	"slices"
	"strings"
	"testing"

	rbac "k8s.io/api/rbac/v1"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// expectUnready waits for the cause, which must be in the first lines of the log.
func expectUnready(t *testing.T, dns *coredns.Process, cause string) {
	t.Helper()
	dns.AwaitLog("Not ready: "+cause, 1)
	before, _, _ := strings.Cut(dns.Log(), "Not ready: "+cause)
	if dns.Ready() || strings.Count(before, "\n") >= 20 {
		t.Errorf("ready is %t, and the log is:\n%s", dns.Ready(), dns.Log())
	}
}

func TestAzuresyncIsUnreadyWithoutCRDs(t *testing.T) {
	t.Parallel()
	s := site.Of(t, fleet.NewBare(t, e2e.OwnAPIServer(t), "v1beta2", azure.Options{}))
	dns := s.Start()
	expectUnready(t, dns, "cannot follow Cluster.cluster.x-k8s.io: its CRD is not installed")
	if err := fleet.Install(s.API, "v1beta2"); err != nil {
		t.Fatal(err)
	}
	// It needs no object, since the management cluster's own may have yet to be moved here.
	s.Await("readiness", dns.Ready)
}

// Each of these stands by while another replica leads, as in a rollout.
func TestAzuresyncStandbyIsReadyOnlyIfItCouldWork(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.VSphere("troubled", "not an address", nil)
	leader := s.Start()
	s.AwaitReady(s.Management)
	s.Await("the leader's readiness", leader.Ready)
	holder := leaseHolder(s)

	without := func(verb, resource string) []rbac.PolicyRule {
		rules := slices.Clone(fleet.WriterRole)
		for i, rule := range rules {
			if slices.Contains(rule.Resources, resource) {
				rules[i].Verbs = slices.DeleteFunc(slices.Clone(rule.Verbs), func(v string) bool { return v == verb })
			}
		}
		return slices.DeleteFunc(rules, func(rule rbac.PolicyRule) bool { return len(rule.Verbs) == 0 })
	}
	const wrongSecret = "AZURE_CLIENT_SECRET=expired"
	for name, test := range map[string]struct {
		role             []rbac.PolicyRule
		env, line, cause string
	}{
		"all is well":      {role: fleet.WriterRole},
		"a failed sign-in": {role: fleet.WriterRole, env: wrongSecret, cause: "the base zone k8s.example.com in dns cannot be read: signing in"},
		"no credential":    {role: fleet.WriterRole, env: "AZURE_CLIENT_SECRET=", cause: "the base zone has no credential"},
		"no Azure role":    {role: fleet.WriterRole, line: "subscription workload", cause: "the base zone k8s.example.com in dns cannot be read"},
		"no such zone":     {role: fleet.WriterRole, line: "resource_group typo", cause: "the base zone k8s.example.com in typo cannot be read"},
		"no list":          {role: without("list", "azureclusteridentities"), cause: "cannot follow AzureClusterIdentity"},
		"no patch":         {role: without("patch", "clusters"), cause: "this account may not patch clusters.cluster.x-k8s.io"},
		"no status":        {role: without("patch", "azureclusters/status"), cause: "this account may not patch azureclusters/status"},
		"no Secret":        {role: without("get", "secrets"), cause: "this account may not get the Secret of any AzureClusterIdentity"},
		"no renewal":       {role: without("update", "leases"), cause: "this account may not update leases"},
		"no namespace":     {role: fleet.WriterRole, line: "lease absent/azuresync", cause: "the Lease absent/azuresync cannot be used"},
		"a dry run":        {role: without("patch", "clusters"), line: "dry_run"},
		"a release":        {role: fleet.WriterRole, env: wrongSecret, line: "release"},
		"serve":            {role: fleet.ServeOnlyRole, env: wrongSecret, line: "serve"},
	} {
		t.Run(name, func(t *testing.T) {
			dns := coredns.New(t)
			if dns.Env = s.Env(); test.env != "" {
				dns.Env = append(dns.Env, test.env)
			}
			dns.Start(e2e.Binary, e2e.ServerBlock(s.Stanza(s.API.NewUser(t, test.role...).Kubeconfig, test.line)))
			if test.cause != "" {
				expectUnready(t, dns, test.cause)
			} else {
				(&site.Site{T: t}).Await("readiness", dns.Ready)
			}
		})
	}
	s.Expect("the leader to keep the Lease", leaseHolder(s) == holder)
}

func TestAzuresyncHoldsUpNoPodThatAnswersInAnotherBlock(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Azure.SetDown(true)
	dns := s.StartOn(s.Corefile() + "example.org:{dns} {\nbind 127.0.0.1\nwhoami\n}\n")
	s.Expect("readiness", dns.Ready())

	dns.Reload(s.Corefile())
	s.Expect("no readiness once it only writes", !dns.Ready())
	s.Azure.SetDown(false)
	s.Await("readiness", dns.Ready)
}
