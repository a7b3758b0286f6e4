package clusterrecords

import (
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
)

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
