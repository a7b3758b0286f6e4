package answer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// WhyAbsent returns a clause, such as "does not exist", for an object that the index lacks.
type WhyAbsent func(index.Kind, index.Key) string

// Explain says in a sentence why a name gets its reply. That is for on-call: it tells of other namespaces.
func (v View) Explain(req *dns.Msg, name Name, whyAbsent WhyAbsent) string {
	node := v.Find(&name)
	if !node.exists {
		return v.explainDenial(&name, whyAbsent) + "."
	}
	sentence := v.explainNode(&name, &node)
	if len(v.Reply(req, &name, &node, dns.MaxMsgSize).Answer) == 0 {
		sentence += fmt.Sprintf(", so the name exists, but has no %s record", dns.Type(req.Question[0].Qtype))
	}
	return sentence + "."
}

func (v View) explainNode(name *Name, node *Node) string {
	service, table := "The Service "+name.serviceKey().String(), v.table(name.Zone)
	switch {
	case node.Alias() != "":
		return fmt.Sprintf("%s is of the type ExternalName, and points to %s", service, node.Alias())
	case node.service != nil:
		sentence := fmt.Sprintf("%s has the cluster IP %s", service, strings.Trim(fmt.Sprint(node.service.ClusterIPs), "[]"))
		if !v.hidesEndpoints(table) && !v.hasEndpoints(table, table.Service(name.serviceKey())) {
			sentence += " (it has no ready endpoint, so connections to it fail)"
		}
		return sentence
	case len(node.endpoints) > 0:
		return fmt.Sprintf("%s has ready endpoints for this name (%d)", service, node.Endpoints())
	case node.podCount > 0:
		return fmt.Sprintf("A pod name spells its address, %s", node.pod)
	case len(node.pointers) > 0:
		return fmt.Sprintf("The address %s belongs to %s", name.Prefix.Addr(), strings.TrimSuffix(node.pointers[0], "."))
	default:
		return fmt.Sprintf("%s is a part of the zone %s that is no Service and no endpoint", strings.TrimSuffix(name.lower, "."), name.Zone.Name)
	}
}

func (v View) explainDenial(name *Name, whyAbsent WhyAbsent) string {
	target, _ := searchedFor(name)
	switch isDotted := dns.CountLabel(target) > 1; {
	case name.Prefix.IsValid():
		return fmt.Sprintf("No Service that is served has a cluster IP or a ready endpoint in %s", name.Prefix)
	case name.Tree == treeServices && name.Service != "" && isDotted && !strings.HasPrefix(target, "_") && v.table(name.Zone).Service(name.serviceKey()) == nil:
		return fmt.Sprintf("%s; this name may be just a step in a pod's search for %s", v.explainAbsence(name, whyAbsent), strings.TrimSuffix(target, "."))
	case name.Shape == ShapeInvalid:
		return "The cluster has no names of that form; a Service is " + strings.TrimSuffix(serviceName(index.Key{Namespace: "NAMESPACE", Name: "SERVICE"}, v.PrimaryZone().Name), ".")
	default:
		return v.explainAbsence(name, whyAbsent)
	}
}

// explainAbsence is for a name that has a namespace.
func (v View) explainAbsence(name *Name, whyAbsent WhyAbsent) string {
	switch _, isListed := v.Namespaces[name.Namespace]; {
	case len(v.Namespaces) > 0 && !isListed:
		return fmt.Sprintf("The option namespaces in the Corefile leaves out the namespace %s", name.Namespace)
	case !v.HasNamespace(name.Namespace):
		return fmt.Sprintf("The namespace %s %s%s", name.Namespace, whyAbsent(index.Namespaces, index.Key{Name: name.Namespace}), v.namesakes(name))
	case name.Tree == treePods && v.Pods == PodsDisabled:
		return "Pod names are off; the option pods in the Corefile turns them on"
	case name.Tree == treePods:
		return fmt.Sprintf("%s is not the address, with dashes, of a pod in the namespace %s", name.Service, name.Namespace)
	}

	kind := index.Services
	if name.Zone.Multicluster {
		kind = index.Imports
	}
	entry := v.table(name.Zone).Service(name.serviceKey())
	if entry == nil {
		return fmt.Sprintf("The Service %s %s%s", name.serviceKey(), whyAbsent(kind, name.serviceKey()), v.namesakes(name))
	}
	return fmt.Sprintf("The Service %s %s", entry.Key, v.whatLacks(entry, name))
}

// namesakes returns a clause on the other namespaces that have the Service, or "".
func (v View) namesakes(name *Name) string {
	const most = 5
	var namespaces []string
	for _, entry := range v.table(name.Zone).Services() {
		if entry.Name == name.Service && entry.Namespace != name.Namespace && len(namespaces) < most {
			namespaces = append(namespaces, entry.Namespace)
		}
	}
	if len(namespaces) == 0 {
		return ""
	}
	return fmt.Sprintf(", but there is a Service %s in the namespace %s", name.Service, strings.Join(namespaces, ", and in "))
}

// whatLacks is for a name that does not exist, at or below a Service that does.
func (v View) whatLacks(entry *index.Entry, name *Name) string {
	table := v.table(name.Zone)
	isEndpoint := name.Shape == ShapeEndpoint && !strings.HasPrefix(name.Endpoint, "_")
	needsEndpoints := entry.Headless || isEndpoint || v.IgnoreEmptyService
	switch {
	case entry.ExternalName && entry.Alias == "":
		return "has an externalName that is no DNS name"
	case entry.ExternalName:
		return "is of the type ExternalName, which has no names for ports or endpoints"
	case name.Shape == ShapeZonal && !entry.Headless:
		return "is not headless, so it has no names for topology zones"
	case needsEndpoints && v.hidesEndpoints(table):
		return "needs its endpoints for this name, and the option noendpoints in the Corefile hides them"
	case needsEndpoints && entry.Ready == 0 && entry.Headless:
		return "is headless, and has no ready endpoint"
	case needsEndpoints && entry.Ready == 0 && v.IgnoreEmptyService:
		return "has no ready endpoint, so the option ignore empty_service in the Corefile hides it"
	case isEndpoint:
		return fmt.Sprintf("has no ready endpoint called %s; a pod has a name of its own only if it sets hostname, and this Service as its subdomain", name.Endpoint)
	}
	ports := entry.Ports
	if entry.Headless {
		ports = nil
		for _, slice := range entry.Slices {
			ports = append(ports, slice.Ports...)
		}
	}
	return fmt.Sprintf("has no port of that name and protocol; %s", describePorts(ports))
}

func describePorts(ports []index.Port) string {
	var clauses []string
	for _, port := range ports {
		clause := fmt.Sprintf("the port %d/%s has no name", port.Number, port.Protocol)
		if port.Name != "" {
			clause = fmt.Sprintf("the port %d/%s is called %s", port.Number, port.Protocol, port.Name)
		}
		if port.Number != index.NoPort && !slices.Contains(clauses, clause) {
			clauses = append(clauses, clause)
		}
	}
	return cmp.Or(strings.Join(clauses, ", and "), "it has no ports")
}
