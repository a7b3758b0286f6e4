package clusterrecords

import (
	"context"
	"net/netip"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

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
