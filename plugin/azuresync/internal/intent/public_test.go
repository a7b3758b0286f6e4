package intent

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
)

type publicCase struct {
	name string
	kind schema.GroupKind
	edit func(*capi.Cluster)
	want string
}

func (test publicCase) public() (Zone, error) {
	c := newCluster("a", test.kind)
	if test.edit != nil {
		test.edit(c)
	}
	return settings.Public(fleetOf(c), c)
}

func TestWhoKeepsAPublicZoneAndWhere(t *testing.T) {
	capz, aks := capi.AzureClusterKind, capi.ASOManagedKind
	for _, test := range []publicCase{
		{"CAPZ", capz, nil, `a for "org" in a-sub/a-rg`},
		{"another cloud", capz, func(c *capi.Cluster) { c.Infra.Azure.Environment = "AzureChinaCloud" }, "WrongCloud"},
		{"no identityRef", capz, func(c *capi.Cluster) { c.Infra.Azure.Identity = capi.Key{} }, "IdentityUnusable"},
		{"an absent identity", capz, func(c *capi.Cluster) { c.Infra.Azure.Identity = key("x") }, "IdentityUnusable"},
		{"a path as the group", capz, func(c *capi.Cluster) { c.Infra.Azure.Group = "a/../b" }, "InvalidSpec"},
		{"a path as the subscription", capz, func(c *capi.Cluster) { c.Infra.Azure.Subscription = "a/b" }, "InvalidSpec"},
		{"a name too long for DNS", capz, func(c *capi.Cluster) { c.Name = strings.Repeat("a", 64) }, "InvalidSpec"},
		{"another kind", vsphereKind, nil, `mc for "" in mc-sub/a`},
		{"AKS", aks, nil, `mc for "" in mc-sub/a`},
		{"AKS elsewhere, as the default identity", aks, func(c *capi.Cluster) { c.Annotations[subscriptionAnnotation] = "other" }, "IdentityNotAllowed"},
		{"AKS elsewhere, as its own", aks, func(c *capi.Cluster) {
			c.Annotations[subscriptionAnnotation], c.Infra.Annotations[identityAnnotation] = "other", "a"
		}, `a for "org" in other/a`},
	} {
		p, err := test.public()
		if got := describeAccess(p.Access, p.ID, err); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestAnIdentityThatIsNotListedYetIsNoProblem(t *testing.T) {
	if _, err := settings.Public(new(capi.Snapshot), newCluster("a", capi.AzureClusterKind)); !errors.Is(err, capi.ErrNotSynced) {
		t.Errorf("got %v", err)
	}
}

func TestAPublicZonesRecords(t *testing.T) {
	const star = "*=ingress.a.test"
	const unknown = "api=? apiserver=? " + star + " AddressUnknown"
	host := func(host string) func(*capi.Cluster) { return func(c *capi.Cluster) { c.Host = host } }
	internal := func(addrs ...string) func(*capi.Cluster) {
		return func(c *capi.Cluster) { c.Infra.Azure.Internal, c.Infra.Azure.PrivateIPs = true, addrs }
	}
	wildcard := func(target string) func(*capi.Cluster) {
		return func(c *capi.Cluster) { c.Annotations[wildcardAnnotation] = target }
	}
	for _, test := range []publicCase{
		{"an address", vsphereKind, nil, "api=192.0.2.1 apiserver=192.0.2.1 " + star},
		{"IPv6 in brackets", vsphereKind, host("[2001:DB8::1]"), "api=2001:db8::1 apiserver=2001:db8::1 " + star},
		{"a host name", vsphereKind, host("LB.example."), "api=lb.example apiserver=lb.example " + star},
		{"a mistyped address", vsphereKind, host("192.0.2"), unknown},
		{"the unspecified address", vsphereKind, host("0.0.0.0"), unknown},
		{"no endpoint", vsphereKind, host(""), unknown},
		{"an internal balancer", capi.AzureClusterKind, internal("10.0.0.1"), "api=10.0.0.1 apiserver=10.0.0.1 " + star},
		{"a typo beside an address", capi.AzureClusterKind, internal("10.0.0.1", "10.0.0"), unknown},
		{"a wildcard target", capi.ASOManagedKind, wildcard("Gateway"), "*=gateway.a.test"},
		{"a bad wildcard target", capi.ASOManagedKind, wildcard("../x"), "*=? InvalidAnnotation"},
	} {
		p, err := test.public()
		if got := describe(p.WithAPI(p.API), p.Problems); err != nil || got != test.want {
			t.Errorf("%s: got %s (%v), want %s", test.name, got, err, test.want)
		}
	}
}

func TestTheFirstWriteWaitsForProvisioning(t *testing.T) {
	for _, test := range []publicCase{
		{"provisioned", capi.AzureClusterKind, nil, "true"},
		{"another phase", vsphereKind, func(c *capi.Cluster) { c.Phase = "Pending" }, "false"},
		{"no balancer yet", capi.AzureClusterKind, func(c *capi.Cluster) { c.Infra.Azure.LoadBalancersReady = false }, "false"},
		{"a lost phase", vsphereKind, func(c *capi.Cluster) { c.Phase, c.Finalizers = "Failed", []string{capi.Finalizer} }, "true"},
	} {
		if p, err := test.public(); err != nil || fmt.Sprint(p.MayBegin) != test.want {
			t.Errorf("%s: got %v, %v", test.name, p.MayBegin, err)
		}
	}
}

func TestABadTagCostsNoOther(t *testing.T) {
	p, err := publicCase{kind: vsphereKind, edit: func(c *capi.Cluster) {
		for key, value := range map[string]string{"Team": "blue", "team": "red", "fleetdns_owner": "x", "long": strings.Repeat("x", 257)} {
			c.Infra.Annotations[tagAnnotationPrefix+key] = value
		}
	}}.public()
	if err != nil || fmt.Sprint(p.GroupTags) != "map[Team:blue]" || len(p.Problems) != 3 || p.Location != "westeurope" {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestTheRecordsOfServices(t *testing.T) {
	service := func(names string, addresses ...string) workload.Service {
		return workload.Service{Names: strings.Fields(names), Addresses: addresses}
	}
	type list = []workload.Service
	for _, test := range []struct {
		name              string
		ingress, gateways list
		want              string
	}{
		{"the first ingress of each sort", list{service("", "10.0.0.1"), service("x.a.test", "10.0.0.2"), service("y.a.test", "10.0.0.3")}, nil, "ingress=10.0.0.1 x=10.0.0.2"},
		{"a claim on the name ingress", list{service("", "10.0.0.1")}, list{service("Ingress.a.test.", "10.0.0.2")}, "ingress=10.0.0.2"},
		{"gateways of one name", nil, list{service("*.x.a.test", "10.0.0.2"), service("*.x.a.test", "10.0.0.1")}, "*.x=10.0.0.1 10.0.0.2"},
		{"one of them pending", nil, list{service("x.a.test", "10.0.0.1"), service("x.a.test")}, "x=10.0.0.1?"},
		{"an address beside a host name", nil, list{service("x.a.test", "lb.example", "10.0.0.1")}, "x=10.0.0.1"},
		{"reserved and foreign names", nil, list{service("api.a.test b.test x.a.test", "10.0.0.1")}, "x=10.0.0.1 InvalidAnnotation InvalidAnnotation"},
	} {
		p := Zone{ID: plan.ZoneID{Name: "a.test"}, HasServices: true}
		services := workload.Services{Ingress: test.ingress, Gateways: test.gateways}
		if half := settings.WithServices(p, services); !reflect.DeepEqual(half, p) || !half.WithAPI(plan.Target{}).Partial {
			t.Errorf("%s: half a list gives %+v", test.name, half)
		}
		services.Synced = true
		p = settings.WithServices(p, services)
		if got := describe(plan.Desired{Wants: p.Wants}, p.Problems); got != test.want || p.WithAPI(plan.Target{}).Partial {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestWhatIsServed(t *testing.T) {
	for _, test := range []publicCase{
		{"a public IP that the writer has not seen", capi.AzureClusterKind, nil, "=?"},
		{"one that it has", capi.AzureClusterKind, func(c *capi.Cluster) { c.Infra.Annotations[capi.AddressesAnnotation] = "192.0.2.7" }, "=192.0.2.7"},
		{"a private endpoint", capi.AzureClusterKind, func(c *capi.Cluster) { c.Infra.Annotations[string(APIZone)] = "10.0.0.9" }, "=10.0.0.9"},
		{"a host name that may loop", vsphereKind, func(c *capi.Cluster) { c.Host = "api.a.test" }, "=?"},
		{"AKS", capi.ASOManagedKind, nil, "=?"},
	} {
		c := newCluster("a", test.kind)
		if test.edit != nil {
			test.edit(c)
		}
		if got := describe(plan.Desired{Wants: []plan.Want{{Target: settings.Served(c)}}}, nil); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}
