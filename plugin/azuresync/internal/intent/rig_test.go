package intent

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

var (
	settings    = Settings{Base: "test", Management: key("mc"), TTL: 300, Cloud: "AzurePublicCloud"}
	vsphereKind = schema.GroupKind{Group: capi.AzureClusterKind.Group, Kind: "VSphereCluster"}
)

func key(name string) capi.Key { return capi.Key{Namespace: "org", Name: name} }

// newCluster returns a provisioned Cluster with its infrastructure object.
func newCluster(name string, kind schema.GroupKind) *capi.Cluster {
	ref := capi.Ref{Kind: kind, Key: key(name)}
	c := &capi.Cluster{
		Object: capi.Object{Ref: capi.Ref{Kind: capi.ClusterKind, Key: key(name)}, Annotations: map[string]string{}},
		Phase:  "Provisioned", Host: "192.0.2.1", InfraRef: ref,
		Infra: &capi.Infra{Object: capi.Object{Ref: ref, Annotations: map[string]string{}}},
	}
	if kind == capi.AzureClusterKind {
		c.Infra.Azure = capi.AzureSpec{
			Subscription: name + "-sub", Group: name + "-rg", Location: "westeurope", Identity: key(name), VNet: name + "-vnet",
			HasLoadBalancer: true, LoadBalancersReady: true, PublicIPs: []string{"pip"},
		}
	}
	return c
}

// fleetOf adds the management cluster, and the identities mc and a.
func fleetOf(clusters ...*capi.Cluster) *capi.Snapshot {
	clusters = append(clusters, newCluster("mc", capi.AzureClusterKind))
	lists := capi.Lists{Infras: map[schema.GroupKind]mirror.State[capi.Infra]{}}
	lists.Unjoined = mirror.State[capi.Cluster]{Items: map[capi.Key]*capi.Cluster{}, Synced: true}
	lists.Identities = mirror.State[capi.Identity]{Items: map[capi.Key]*capi.Identity{key("mc"): {Key: key("mc")}, key("a"): {Key: key("a")}}, Synced: true}
	infras := map[capi.Key]*capi.Infra{}
	for _, c := range clusters {
		lists.Unjoined.Items[c.Key], infras[c.InfraRef.Key] = c, c.Infra
		lists.Infras[c.InfraRef.Kind] = mirror.State[capi.Infra]{Items: infras, Synced: true}
	}
	return lists.Join(new(capi.Snapshot))
}

// describe gives what is desired as "NAME=TARGET ...", then the reasons of its problems. "?" is a target that is not all known.
func describe(desired plan.Desired, problems []plan.Problem) string {
	var words []string
	for _, want := range desired.Wants {
		target := want.Alias + strings.Trim(fmt.Sprint(want.Addrs), "[]")
		if !want.Known() || want.Incomplete {
			target += "?"
		}
		words = append(words, want.Name+"="+target)
	}
	for _, problem := range problems {
		words = append(words, string(problem.Reason))
	}
	return strings.Join(words, " ")
}

// describeAccess gives "IDENTITY for NAMESPACE in SUBSCRIPTION/GROUP", or the reason of the error.
func describeAccess(access Access, zone plan.ZoneID, err error) string {
	if problem, ok := errors.AsType[plan.Problem](err); ok {
		return string(problem.Reason)
	} else if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s for %q in %s/%s", access.Identity.Name, access.Namespace, zone.Group.Subscription, zone.Group.Name)
}
