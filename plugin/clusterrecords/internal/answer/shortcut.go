package answer

import (
	"errors"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// Shortcut is where a pod's search would end, judged by its first step.
type Shortcut struct {
	// Target is the name that the pod looked up, fully qualified and in lower case.
	Target string
	// Outside is set unless Target is the cluster's.
	Outside bool
}

// CheckSearchSuffix returns why no name under the suffix can be taken for an outside one, or nil.
func (o *Options) CheckSearchSuffix(suffix string) error {
	var name Name
	switch _, last := cutLastLabel(suffix); {
	case dnsutil.IsReverse("."+suffix) > 0:
		return errors.New("is a reverse zone, whose names are never searched for")
	case dns.CountLabel(suffix) < 2:
		return errors.New("has under two labels, so it would take in short cluster names; write a domain such as example.com")
	case strings.Trim(last, "0123456789") == "":
		return errors.New("is an address, not a domain")
	case last == treeServices || last == treePods:
		return errors.New("ends like a short cluster name, and those are never expanded")
	case o.Parse(suffix, &name):
		return errors.New("is in this plugin's zone " + name.Zone.Name + "; list only outside domains, since full Service names need no suffix")
	}
	return nil
}

// FindShortcut takes a name that does not exist for the first search step, TARGET.NAMESPACE.svc.ZONE.
// The same packet may be a later step or an absolute name, so it declines wherever
// the asker could mean a name of the cluster, even one that is missing just now.
func (v View) FindShortcut(name *Name, q *dns.Question) (Shortcut, bool) {
	if !v.mayShortcut(name, q) {
		return Shortcut{}, false
	}
	target, secondStep := searchedFor(name)

	var inner Name
	if v.Parse(target, &inner) {
		if inner.Zone != name.Zone || inner.Tree != treeServices || !v.exposed(name.Namespace) {
			return Shortcut{}, false
		}
		return Shortcut{Target: target}, v.Find(&inner).exists
	}

	return Shortcut{Target: target, Outside: true}, v.exposed(name.Namespace) && !v.mayMeanAnother(name, secondStep)
}

// ShortcutReads is Reads for FindShortcut, in groups.
func (v View) ShortcutReads(name *Name, q *dns.Question) [][3]*index.Stamp {
	if !v.mayShortcut(name, q) {
		return nil
	}
	groups := [][3]*index.Stamp{{v.Stamps.Namespace(name.Namespace), v.Stamps.Service(name.serviceKey()), v.Stamps.Namespace(name.Service)}}
	var inner Name
	if target, _ := searchedFor(name); v.Parse(target, &inner) && inner.Tree == treeServices {
		stamps, _ := v.Reads(&inner, new(v.Find(&inner))) // those below svc are known
		groups = append(groups, stamps)
	}
	return groups
}

// mayShortcut reports whether the question looks like a first search step for a cluster name, or for a listed one.
// It does not look at the cluster.
func (o *Options) mayShortcut(name *Name, q *dns.Question) bool {
	// No kubelet puts a multicluster zone in a search path.
	if !o.SearchShortcut || name.Tree != treeServices || name.Service == "" || name.Zone.Multicluster || q.Qclass != dns.ClassINET {
		return false
	}
	var inner Name
	target, _ := searchedFor(name)
	asksForAddress := q.Qtype == dns.TypeA || q.Qtype == dns.TypeAAAA
	return asksForAddress && o.SearchSuffixes.Contains(target) || o.Parse(target, &inner)
}

// searchedFor returns what the pod looked up, if name is the first step of its search, and if it is the second.
func searchedFor(name *Name) (target, secondStep string) {
	secondStep, _ = cutLastLabel(name.lower[:len(name.lower)-len(suffixOf(name.Zone.Name))])
	target, _ = cutLastLabel(secondStep)
	return target, secondStep
}

// mayMeanAnother is for a name whose target is under a listed suffix. Such a target cannot
// match at the third step, TARGET.ZONE, since CheckSearchSuffix refuses those that could.
func (v View) mayMeanAnother(name *Name, secondStep string) bool {
	// The target's last label is in the place of a Service.
	belowService := v.Local.Service(name.serviceKey()) != nil
	// At the next step, TARGET.svc.ZONE, it would be in the place of a namespace.
	inNamespace := v.HasNamespace(name.Service)
	// In a cluster with a namespace "cn", this is also the second step for example.com.cn.
	return belowService || inNamespace || v.SearchSuffixes.Contains(secondStep)
}

// ShortcutReply returns the response to req, which so far holds a CNAME to target.
func (v View) ShortcutReply(req *dns.Msg, target string) *dns.Msg {
	m := new(dns.Msg).SetReply(req)
	m.Authoritative, m.Compress = true, true
	m.Answer = []dns.RR{&dns.CNAME{Hdr: header(req.Question[0].Name, dns.TypeCNAME, v.TTL), Target: target}}
	return m
}
