package capi

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
)

func TestClusterReadsAlikeAtBothVersions(t *testing.T) {
	want := Ref{AzureClusterKind, key("infra")}
	for _, ref := range []string{"apiVersion: " + infrastructureGroup + "/v1beta1, namespace: org", "apiGroup: " + infrastructureGroup} {
		c := parseCluster(decode(t, fmt.Sprintf(`{apiVersion: cluster.x-k8s.io/v1, kind: Cluster, metadata: {name: a, annotations: {%s: whole}},
			spec: {paused: true, controlPlaneEndpoint: {host: api.test}, infrastructureRef: {%s, kind: AzureCluster, name: infra}}}`, lastApplied, ref)))
		if c.InfraRef != want || c.Host != "api.test" || !c.Paused || len(c.Annotations) > 0 {
			t.Errorf("with %s: got %+v", ref, c)
		}
	}
}

func TestAzureCluster(t *testing.T) {
	for spec, want := range map[string]AzureSpec{
		`{subscriptionID: sub, identityRef: {name: id}, additionalTags: {team: blue}, networkSpec: {
			apiServerLB: {type: Internal, frontendIPs: [{privateIP: 10.0.0.1}, {publicIP: {name: pip}}]},
			subnets: [{privateEndpoints: [{name: link, privateIPAddresses: [10.0.0.2]}]}]}}`: {
			Subscription: "sub", Group: "a", Identity: key("id"), HasLoadBalancer: true, Internal: true, AdditionalTags: map[string]string{"team": "blue"},
			PublicIPs: []string{"pip"}, PrivateIPs: []string{"10.0.0.1"}, PrivateEndpoints: map[string][]string{"link": {"10.0.0.2"}},
		},
		// A field of another type reads as empty.
		`{resourceGroup: 7, identityRef: text, additionalTags: [], networkSpec: {apiServerLB: [], subnets: [1, null]}}`: {
			Group: "a", Identity: key(""), PrivateEndpoints: map[string][]string{},
		},
	} {
		u := decode(t, "{apiVersion: "+infrastructureGroup+"/v1beta1, kind: AzureCluster, metadata: {name: a}, spec: "+spec+"}")
		if got := parseInfra(u).Azure; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestInfrastructureRefThatIsRefused(t *testing.T) {
	first := parseCluster(decode(t, clusterYAML("a", "AzureCluster", "taken")))
	taken := parseInfra(decode(t, infraYAML("AzureCluster", "name: taken")))
	for ref, want := range map[string]string{
		"":                                      "spec.infrastructureRef does not exist",
		"apiVersion: v1, kind: Secret, name: x": "no infrastructure provider's",
		"apiGroup: cluster.x-k8s.io, kind: Cluster, name: x":                     "no infrastructure provider's",
		"apiGroup: @, kind: AzureCluster, name: taken, namespace: someone-elses": "in another namespace",
		"apiGroup: @, kind: AzureCluster, name: taken":                           "already that of Cluster org/a",
		"apiGroup: @, kind: AzureCluster, name: absent":                          "AzureCluster org/absent does not exist",
	} {
		second := parseCluster(decode(t, "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: b}, spec: {infrastructureRef: {"+
			strings.ReplaceAll(ref, "@", infrastructureGroup)+"}}}"))
		s := Lists{
			Unjoined: mirror.State[Cluster]{Items: map[Key]*Cluster{second.Key: second, first.Key: first}, Synced: true},
			Infras:   map[schema.GroupKind]mirror.State[Infra]{AzureClusterKind: {Items: map[Key]*Infra{taken.Key: taken}, Synced: true}},
		}.Join(new(Snapshot))
		if b := s.Clusters[key("b")]; b.Infra != nil || !strings.Contains(fmt.Sprint(b.InfraErr), want) || s.Clusters[key("a")].Infra != taken {
			t.Errorf("with {%s}: got %v, want %s", ref, b.InfraErr, want)
		}
	}
}

func TestAllowedNamespaces(t *testing.T) {
	for allowed, want := range map[string]bool{
		"null": false, "{}": true, "{list: [org]}": true, "{list: [other]}": false,
		"{list: []}": false, "{selector: {}}": false, "{list: 7}": false,
	} {
		identity := parseIdentity(decode(t, "{apiVersion: v1, kind: AzureClusterIdentity, spec: {allowedNamespaces: "+allowed+"}}"))
		if got, err := new(Client).Allows(t.Context(), *identity, "org"); got != want || err != nil {
			t.Errorf("%s: got %t and %v", allowed, got, err)
		}
	}
}
