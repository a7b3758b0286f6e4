package azuresync

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

const (
	hostnameKey = "external-dns.alpha.kubernetes.io/hostname"
	gateways    = "envoy-gateway-system"
)

func kubeconfigFor(server, user string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
		clusters: [{name: c, cluster: {server: %q}}], users: [{name: u, user: {%s}}]}`, server, user)
}

func TestAzuresyncFollowsAWorkloadCluster(t *testing.T) {
	s := site.New(t, azure.Options{})
	workload := e2e.OwnAPIServer(t)
	workload.MustCreate(t, &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: gateways}})
	user := workload.NewUser(t, kubeapi.Permit("", kubeapi.ListWatch, "services"))
	proxy := user.NewProxy(t)
	service := func(namespace, name, hostname, addr string, patches ...string) fleet.Object {
		return fleet.Service(t, workload, namespace, name, strings.ReplaceAll(hostname, "@", "edge."+fleet.Base), addr, patches...)
	}

	service("kube-system", "nginx-bare", "", "192.0.2.40")
	service("kube-system", "a-other", "other.@", "192.0.2.99", "metadata: {labels: {app.kubernetes.io/name: traefik}}")
	service(gateways, "unmanaged", "unmanaged.@", "192.0.2.99", fleet.Annotation("giantswarm.io/external-dns", ""))
	service(gateways, "internal", "internal.@", "", "spec: {type: ClusterIP, allocateLoadBalancerNodePorts: null}")
	service("default", "elsewhere", "elsewhere.@", "192.0.2.99")
	service(gateways, "pending", "pending.@", "")

	// api does not wait for a workload cluster that does not answer.
	release := proxy.Hold()
	c := s.VSphere("edge", "192.0.2.30", []byte(kubeconfigFor(proxy.URL, "")))
	s.Start()
	base := site.APIRecords("A 192.0.2.30")
	s.AwaitZone(c.Zone, base...)
	release()
	awaitRecords := func(more ...string) {
		t.Helper()
		s.AwaitZone(c.Zone, append(more, base...)...)
	}
	awaitRecords("ingress A 192.0.2.40")
	s.AwaitCondition(c, "GSDNSZonesCreated")

	// The first annotated ingress Service counts, and takes the name ingress if it asks for it.
	first := service("kube-system", "nginx-x", "web.@", "192.0.2.41")
	second := service("kube-system", "nginx-y", "second.@", "192.0.2.42", "metadata: {labels: {app.kubernetes.io/name: nginx-ingress-controller}}")
	awaitRecords("ingress A 192.0.2.40", "web A 192.0.2.41")
	first.Patch(fleet.Annotation(hostnameKey, "Ingress.edge.k8s.example.com."))
	awaitRecords("ingress A 192.0.2.41")
	first.Delete()
	awaitRecords("ingress A 192.0.2.40", "second A 192.0.2.42")
	second.Delete()
	base = append(base, "ingress A 192.0.2.40")

	gateway := service(gateways, "gateway", "", "", fleet.Annotation("external-dns.kubernetes.io/hostname", "gw.edge.k8s.example.com, *.apps.edge.k8s.example.com"),
		`status: {loadBalancer: {ingress: [{ip: 192.0.2.51}, {ip: "2001:db8::50"}, {ip: 192.0.2.50}]}}`)
	awaitRecords("gw A 192.0.2.50 192.0.2.51", "gw AAAA 2001:db8::50", "*.apps A 192.0.2.50 192.0.2.51", "*.apps AAAA 2001:db8::50")
	gateway.PatchStatus("{loadBalancer: {ingress: [{hostname: lb.example.net}]}}")
	base = append(base, "gw CNAME lb.example.net", "*.apps CNAME lb.example.net")
	awaitRecords()

	// A lost address, and a load balancer named like its own record, remove nothing.
	gateway.PatchStatus("{loadBalancer: {ingress: null}}")
	loop := service(gateways, "loop", "loop.@", "", "status: {loadBalancer: {ingress: [{hostname: loop.edge.k8s.example.com}]}}")
	s.AwaitWarning(c, "AddressUnknown", "loop.edge.k8s.example.com cannot be a CNAME")
	s.ExpectZone(c.Zone, base...)
	loop.Delete()

	greedy := service(gateways, "greedy", "api.@,apiserver.@,*.@,@,mc.k8s.example.com,x/../api.@,a..@,ok.@", "192.0.2.66")
	s.AwaitWarning(c, "InvalidAnnotation", "api.edge.k8s.example.com is reserved", "mc.k8s.example.com is outside the zone", "is not a DNS name")
	// The warning can come before the Service has its address.
	awaitRecords("ok A 192.0.2.66")
	s.AwaitReady(s.Management)
	s.ExpectZone(s.Management.Zone, site.APIRecords("A "+fleet.ManagementAddr)...)

	// Out of reach, the cluster keeps its records, also through a restart, and api still follows its Cluster.
	restore := proxy.Cut()
	greedy.Delete()
	s.Crash()
	s.Start()
	s.AwaitWarning(c, "WorkloadUnreachable")
	c.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	base[0], base[1] = "api A 192.0.2.31", "apiserver A 192.0.2.31"
	awaitRecords("ok A 192.0.2.66")
	restore()
	awaitRecords()
	s.AwaitCondition(c, "GSDNSZonesCreated")
}

func TestAzuresyncRefusesAKubeconfigThatReachesIntoThePod(t *testing.T) {
	s := site.New(t, azure.Options{})
	trace := t.TempDir() + "/ran"
	proxy := e2e.StockUser(t).NewProxy(t)
	refused := map[string]fleet.Cluster{
		"runs a command":     s.VSphere("exec", "192.0.2.30", []byte(kubeconfigFor(proxy.URL, "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: /usr/bin/touch, args: ["+trace+"]}"))),
		"names a local file": s.VSphere("file", "192.0.2.30", []byte(kubeconfigFor(proxy.URL, "tokenFile: "+s.CAFile))),
		"not a kubeconfig":   s.VSphere("junk", "192.0.2.30", []byte("token: [s3cret")),
	}
	late := s.VSphere("late", "192.0.2.30", nil)
	s.Start()
	for cause, c := range refused {
		s.AwaitWarning(c, "WorkloadUnreachable", cause)
		s.AwaitZone(c.Zone, site.APIRecords("A 192.0.2.30")...)
	}
	_, err := os.Stat(trace)
	s.Expect("no command and no request", os.IsNotExist(err) && len(proxy.Requests()) == 0)

	// A Secret that comes late, or is replaced, takes effect.
	s.AwaitWarning(late, "WorkloadUnreachable", "late-kubeconfig")
	secret := s.Secret("late-kubeconfig", "value", kubeconfigFor("http://127.0.0.1:"+coredns.FreePort(t), ""))
	s.AwaitWarning(late, "WorkloadUnreachable", "connection refused")
	secret.Patch(fmt.Sprintf("stringData: {value: %q}", kubeconfigFor(proxy.URL, "")))
	s.AwaitCondition(late, "GSDNSZonesCreated")
}

func TestAzuresyncFollowsTheEndpoint(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PlainVSphere("edge", "192.0.2.30")
	s.Start("ttl 60")
	for _, step := range [][2]string{{"192.0.2.30", "A 192.0.2.30"}, {"2001:DB8::1", "AAAA 2001:db8::1"}, {"lb.example.net", "CNAME lb.example.net"}, {"192.0.2.31", "A 192.0.2.31"}} {
		c.Patch(fmt.Sprintf("spec: {controlPlaneEndpoint: {host: %q}}", step[0]))
		s.AwaitZone(c.Zone, site.APIRecords(step[1])...)
	}
	record, _ := s.Azure.Record(c.Zone, "api", "A")
	s.Expect("the TTL of the option", record.TTL == 60)
	s.DNS.AwaitMetric(e2e.Positive, "dns_operator_azure_record_set_info", `controller="dns-operator-azure"`, `fqdn="api.edge.k8s.example.com"`, `ip="192.0.2.31"`, `ttl="60"`, `type="public"`)
	_, stale := s.DNS.Metric("dns_operator_azure_record_set_info", `ip="192.0.2.30"`)
	s.Expect("no series for the old address", !stale)

	// The endpoint is often the record's own name. Neither that nor a lost endpoint or phase removes it.
	c.Patch("spec: {controlPlaneEndpoint: {host: api.edge.k8s.example.com}}")
	c.Patch(fleet.Annotation(site.WildcardTarget, "gateway"))
	s.AwaitZone(c.Zone, "api A 192.0.2.31", "apiserver A 192.0.2.31", "* CNAME gateway")
	c.PatchStatus("{phase: Failed}")
	c.Patch("spec: {controlPlaneEndpoint: null}")
	s.AwaitWarning(c, "AddressUnknown")
	c.Patch(fleet.Annotation(site.WildcardTarget, "../x"))
	s.AwaitWarning(c, "InvalidAnnotation", site.WildcardTarget)
	s.ExpectZone(c.Zone, "api A 192.0.2.31", "apiserver A 192.0.2.31", "* CNAME gateway")
	c.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.32}}")
	s.AwaitZone(c.Zone, "api A 192.0.2.32", "apiserver A 192.0.2.32", "* CNAME gateway")
}

func TestAzuresyncWaitsForProvisioningAndSavesFinalizersFirst(t *testing.T) {
	s := site.New(t, azure.Options{})
	const balancers = `{conditions: [{type: LoadBalancersReady, status: "%s"}]}`
	pending := s.PublicCAPZ("pending", "192.0.2.10", fleet.OnCluster("status: {phase: Provisioning}"))
	unbalanced := s.PublicCAPZ("unbalanced", "192.0.2.11", "status: "+fmt.Sprintf(balancers, "False"))
	hosted := s.PublicCAPZ("hosted", "", "spec: {networkSpec: {apiServerLB: null}}", "status: {conditions: null}", fleet.OnCluster("spec: {controlPlaneEndpoint: {host: 192.0.2.12}}"))
	unaddressed := s.PublicCAPZ("unaddressed", "")
	s.Azure.PutPublicIP(unaddressed.Zone.Group, "pip-unaddressed", "")
	s.Start()
	for _, c := range []fleet.Cluster{pending, unbalanced} {
		s.AwaitCondition(c, "NotProvisioned")
		s.ExpectNoWrites(0, c.Name)
		s.Expect("no finalizer yet", len(site.Finalizers(c)) == 0)
	}
	s.AwaitZone(hosted.Zone, site.APIRecords("A 192.0.2.12")...)
	s.AwaitCondition(unaddressed, "AddressUnknown", "pip-unaddressed")
	s.ExpectZone(unaddressed.Zone, site.Star)
	s.Azure.PutPublicIP(unaddressed.Zone.Group, "pip-unaddressed", "192.0.2.13")
	s.AwaitZone(unaddressed.Zone, site.APIRecords("A 192.0.2.13")...)

	arrived, release := s.Hold(http.MethodPut, "pending")
	pending.PatchStatus("{phase: Provisioned}")
	unbalanced.Infra.PatchStatus(fmt.Sprintf(balancers, "True"))
	s.AwaitClosed("the first write", arrived)
	s.Expect("both finalizers before it", slices.Equal(site.Finalizers(pending), []string{site.OurFinalizer, site.OurFinalizer}))
	release()
	s.AwaitReady(pending, unbalanced)

	pending.Infra.Patch("metadata: {finalizers: null}")
	s.Await("the finalizer to come back", func() bool { return len(site.Finalizers(pending)) == 2 })
}

func TestAzuresyncMergesTags(t *testing.T) {
	s := site.New(t, azure.Options{})
	const prefix = "azure-resourcegroup-tag."
	s.Environment = append(s.Environment, "CLUSTER_AZURE_LOCATION=northeurope")
	s.Azure.PutGroup(azure.GroupID{Subscription: fleet.ManagementSubscription, Name: "existing"}, "westus", map[string]string{"cost": "7"})
	created := s.AKS("created", fleet.Annotation(prefix+"team", "blue"), fleet.Annotation(prefix+"tier", "1"))
	existing := s.PlainVSphere("existing", "192.0.2.30", fleet.Annotation(prefix+"team", "blue"), fleet.Annotation(prefix+"cost", "8"), fleet.Annotation(prefix+"fleetdns_owner", "mc"))
	awaitTags := func(c fleet.Cluster, want string) {
		t.Helper()
		coredns.Eventually(t, func() error {
			group, _ := s.Azure.Group(c.Zone.Group)
			maps.DeleteFunc(group.Tags, func(key, _ string) bool { return strings.HasPrefix(key, "fleetdns_") })
			if got := fmt.Sprint(group.Location, " ", group.Tags); got != want {
				return fmt.Errorf("%s has %s, want %s", c.Name, got, want)
			}
			return nil
		})
	}
	s.Start()
	awaitTags(created, "northeurope map[team:blue tier:1]")
	s.AwaitWarning(existing, "InvalidAnnotation", "reserved")
	awaitTags(existing, "westus map[cost:7 team:blue]")
	existing.Infra.Patch(fleet.Annotation(prefix+"fleetdns_owner", ""))
	s.AwaitWarning(existing, "Conflict", "the tag cost")

	group, _ := s.Azure.Group(created.Zone.Group)
	group.Tags["policy"] = "x"
	s.Azure.PutGroup(group.ID, group.Location, group.Tags)
	created.Infra.Patch(fleet.Annotation(prefix+"team", "red"))
	created.Infra.Patch(fleet.Annotation(prefix+"tier", ""))
	awaitTags(created, "northeurope map[policy:x team:red]")

	s.Remove(existing)
	group, exists := s.Azure.Group(existing.Zone.Group)
	s.Expect("a group that it did not create to be as it was", exists && fmt.Sprint(group.Tags) == "map[cost:7]")
}

func TestAzuresyncRepairsDrift(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PublicCAPZ("prod", "192.0.2.10")
	s.Azure.PutZone(c.Zone, map[string]string{"fleetdns_format": "2"})
	s.Start(site.QuickResync)
	s.AwaitCondition(c, "NameTaken", "a mark that this release cannot read")
	s.Azure.PutZone(c.Zone, nil)
	s.AwaitReady(c)
	want := site.APIRecords("A 192.0.2.10")

	s.Azure.PutRecord(c.Zone, azure.Record{Name: "api", Type: "A", Values: []string{"192.0.2.66"}, Metadata: site.Mark(c)})
	s.Azure.DeleteRecord(c.Zone, "*", "CNAME")
	s.AwaitZone(c.Zone, want...)
	s.Azure.DeleteRecord(fleet.BaseZone, "prod", "NS")
	s.Await("the delegation", func() bool { return s.IsDelegated(c) })

	old, _ := s.Delegation(c)
	s.Azure.DeleteZone(c.Zone)
	s.Azure.PutZone(c.Zone, nil)
	s.AwaitZone(c.Zone, want...)
	s.Await("the new name servers", func() bool { return s.IsDelegated(c) })
	repaired, _ := s.Delegation(c)
	s.Expect("other name servers", !slices.Equal(old.Values, repaired.Values))

	s.Azure.PutPublicIP(c.Zone.Group, "pip-prod", "192.0.2.11")
	s.AwaitZone(c.Zone, site.APIRecords("A 192.0.2.11")...)

	s.Azure.PutPublicIP(c.Zone.Group, "second", "2001:db8::1")
	c.Infra.Patch("spec: {networkSpec: {apiServerLB: {frontendIPs: [{publicIP: {name: pip-prod}}, {publicIP: {name: second}}, {publicIP: {name: 192.0.2.12}}]}}}")
	s.AwaitZone(c.Zone, site.APIRecords("A 192.0.2.11 192.0.2.12", "api AAAA 2001:db8::1", "apiserver AAAA 2001:db8::1")...)

	// A zone that cannot be made again must not leave its delegation dangling.
	s.Azure.DeleteGroup(c.Zone.Group)
	s.AwaitCondition(c, "AzureError", "ResourceGroupNotFound")
	expectDanglingToGo(s, c)
}

func TestAzuresyncLeavesAZoneWhereItIs(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.Start()
	s.AwaitReady(c, s.Management)
	s.Azure.PutGroup(azure.GroupID{Subscription: s.CAPZSubscription, Name: "new"}, "westeurope", nil)
	c.Infra.Patch("spec: {resourceGroup: new, networkSpec: {apiServerLB: {frontendIPs: [{privateIP: 10.0.0.2}]}}}")
	s.AwaitZone(c.Zone, site.APIRecords("A 10.0.0.2")...)
	s.AwaitEvent("prod Warning Kept", "the zone stays")
	s.Remove(c)
	s.Expect("only the base zone and the management cluster's", len(s.Azure.Zones()) == 2)
}
