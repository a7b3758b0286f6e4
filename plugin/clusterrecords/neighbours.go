package clusterrecords

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/etcd/msg"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// This file has what the plugins ready, metadata, autopath, k8s_external and express ask of this one.

// readiness is the stanzas of one Corefile whose server blocks have the ready plugin.
// That keeps one handler for each name, so whichever it keeps must speak for all.
type readiness struct {
	stanzas []*stanza
}

type readinessKey struct{}

func (s *stanza) joinReadiness(c *caddy.Controller) {
	s.readiness = lifecycle.PerInstance(c, readinessKey{}, func() *readiness { return new(readiness) })
	s.readiness.stanzas = append(s.readiness.stanzas, s)
}

// Ready implements ready.Readiness. An outage of the API server does not end it: old answers are better than none.
func (h *handler) Ready() bool {
	return !slices.ContainsFunc(h.readiness.stanzas, func(s *stanza) bool { return !s.ready() })
}

// Metadata implements metadata.Provider, with the stock plugin's labels.
func (h *handler) Metadata(ctx context.Context, state request.Request) context.Context {
	set := func(label, value string) {
		metadata.SetValueFunc(ctx, stockName+"/"+label, func() string { return value })
	}

	if pod := h.clientPod(state); pod != nil {
		set("client-namespace", pod.Namespace)
		set("client-pod-name", pod.Name)
		for key, value := range pod.Labels.All() {
			set("client-label/"+key, value)
		}
	}

	var name answer.Name
	if !h.cfg.answers.Parse(state.Name(), &name) {
		return ctx
	}
	switch name.Shape {
	case answer.ShapeInvalid, answer.ShapeVersion, answer.ShapeNameServer, answer.ShapeReverse, answer.ShapeNetwork:
		// Stock says this of every name that is outside svc and pod, served or not.
		set("parse-error", "invalid query name")
		return ctx
	default:
	}
	set("kind", name.Tree)
	set("namespace", name.Namespace)
	set("service", name.Service)
	set("endpoint", name.Endpoint)
	set("port-name", name.Port)
	set("protocol", name.Protocol)
	if name.Zone.Multicluster {
		set("cluster", name.Cluster)
	}
	if h.cfg.answers.Zonal {
		set("zone", name.TopologyZone)
	}
	return ctx
}

// clientPod returns the pod that sent a query, or nil.
func (s *stanza) clientPod(state request.Request) *index.Pod {
	view, _ := s.view()
	if view.Pods != answer.PodsVerified {
		return nil
	}
	addr, err := netip.ParseAddr(state.IP())
	if err != nil {
		return nil
	}
	return view.PodAt(addr.Unmap().WithZone(""))
}

// AutoPath implements autopath.AutoPather. It returns the search path that the kubelet
// would give the asking pod, or nil. That needs pods verified.
func (h *handler) AutoPath(state request.Request) []string {
	var name answer.Name
	if !h.cfg.answers.Parse(state.Name(), &name) {
		return nil
	}
	pod := h.clientPod(state)
	if pod == nil {
		return nil
	}
	services := "svc." + strings.TrimPrefix(name.Zone.Name, ".")
	// The empty entry stands for the name as it is.
	return slices.Concat([]string{pod.Namespace + "." + services, services, name.Zone.Name}, h.hostSearch, []string{""})
}

func hostSearchPath() []string {
	resolver, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil
	}
	plugin.Zones(resolver.Search).Normalize()
	// systemd writes "search ." for an empty list, which autopath would join into a name with two dots.
	return slices.DeleteFunc(resolver.Search, func(domain string) bool { return domain == "." })
}

// The methods below implement k8s_external's Externaler.

// External returns the external addresses, or with headless the endpoints, that a query asks for.
func (h *handler) External(state request.Request, headless bool) ([]msg.Service, int) {
	view, synced := h.viewFor(new(answer.Name))
	if !synced {
		return nil, dns.RcodeServerFailure
	}
	return view.External(state.Name(), state.Zone, state.QType(), headless)
}

// ExternalAddress returns the addresses at which this server is reached from outside.
func (h *handler) ExternalAddress(state request.Request, headless bool) []dns.RR {
	view, synced := h.viewFor(new(answer.Name))
	if !synced {
		return nil
	}
	return view.ExternalNameServers(state.Zone, headless)
}

// ExternalServices returns the content of a zone, for a transfer.
func (h *handler) ExternalServices(zone string, headless bool) ([]msg.Service, map[string][]msg.Service) {
	view, synced := h.viewFor(new(answer.Name))
	if !synced {
		return nil, nil
	}
	return view.ExternalTransfer(zone, headless)
}

// ExternalSerial returns the zones' serial. Before the first sync it is 0, so that no secondary asks for a transfer.
func (h *handler) ExternalSerial(string) uint32 {
	view, synced := h.viewFor(new(answer.Name))
	if !synced {
		return 0
	}
	return view.ExternalSerial()
}

// stateBasis tells express what the plugin has read for a question, if express is there and wants to reuse the reply.
// It returns the Inquiry to which it has done so, or nil. node is nil while the data is not complete.
func (s *stanza) stateBasis(ctx context.Context, q *dns.Question, view answer.View, name *answer.Name, node *answer.Node) *inquiry.Inquiry {
	asked := inquiry.From(ctx)
	if !asked.WantsBasis(*q) {
		return nil
	}
	// A stand-in is replaced with no change to its index, so nothing would tell express.
	// A reply from a snapshot file must also lose its extended error when the sync comes.
	known := node != nil && view.Options == s.own.options && !view.Restored()
	basis := inquiry.Basis{Condition: inquiry.Condition{Generation: view.Generation}}
	if known {
		basis.Stamps, known = view.Reads(name, node)
	}
	if !known {
		asked.Withdraw()
		return nil
	}

	basis.Serial = s.serials[name.Zone]
	if !node.Exists() {
		for _, stamps := range view.ShortcutReads(name, q) {
			basis.Require((&inquiry.Condition{Generation: view.Generation, Stamps: stamps}).Holds)
		}
	}
	asked.State(basis)
	return asked
}

// serialsOf returns a function for each zone's present serial, which all kept replies share.
func serialsOf(s *stanza) map[*answer.Zone]func() uint32 {
	serials := map[*answer.Zone]func() uint32{}
	for i := range s.cfg.answers.Zones {
		zone := &s.cfg.answers.Zones[i]
		serials[zone] = func() uint32 {
			now, _ := s.view()
			return now.SerialOf(zone)
		}
	}
	return serials
}

// DescribeSource names the pod or the Service behind an address for express's log, or returns "".
func (h *handler) DescribeSource(addr netip.Addr) string {
	view, _ := h.view()
	if pod := view.PodAt(addr); pod != nil {
		return "pod " + pod.String()
	}
	if service, found := view.ServiceSelecting(addr); found {
		return "an endpoint of the Service " + service.String()
	}
	return ""
}
