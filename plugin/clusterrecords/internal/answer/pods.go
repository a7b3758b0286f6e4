package answer

import (
	"net/netip"
	"slices"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// findPod ignores any labels before the address, as stock does.
func (v View) findPod(name *Name) Node {
	if v.Pods == PodsDisabled || !v.exposed(name.Namespace) {
		return Node{}
	}
	addr, text := parseDashed(name.Service)
	if !addr.IsValid() {
		return Node{}
	}
	if v.Pods == PodsInsecure {
		return Node{exists: true, pod: addr, podCount: 1}
	}

	if addr.String() != text {
		return Node{}
	}
	count := 0
	for _, pod := range v.AppendPods(nil, addr) {
		if pod.Namespace == name.Namespace {
			count++
		}
	}
	return Node{exists: count > 0, pod: addr, podCount: count}
}

// PodAt returns the pod that has an address, or nil.
func (v View) PodAt(addr netip.Addr) *index.Pod {
	pods := v.AppendPods(nil, addr)
	if len(pods) == 0 {
		return nil
	}
	// A pod on its way out may still list an address that has been given to a new one.
	return pods[max(0, slices.IndexFunc(pods, func(p *index.Pod) bool { return !p.Terminating }))]
}
