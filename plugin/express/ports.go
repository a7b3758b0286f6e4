package express

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// portSettings are about all the server blocks on a port, which share its sockets.
type portSettings struct {
	hasExpress bool
	// views pick the block by the client, so in their zones no block's reply is good for all clients.
	views []exception
	// proxyproto wraps CoreDNS's own socket, so packets must go there. It and shed name the directive's place, or are empty.
	proxyproto, shed string
	// mayAddOpcodes is set by a plugin that is not known, such as dynupdate, which takes UPDATE.
	mayAddOpcodes bool
	// forwardLimit is the lowest max_concurrent of stock forward, or 0.
	forwardLimit int
}

func inspectPorts(blocks []lifecycle.Block) map[int]*portSettings {
	ports := map[int]*portSettings{}
	for _, block := range blocks {
		for _, port := range plainPorts(block.Keys) {
			if ports[port] == nil {
				ports[port] = new(portSettings)
			}
			ports[port].add(block)
		}
	}
	return ports
}

func (p *portSettings) add(block lifecycle.Block) {
	for name, directive := range block.Directives {
		switch mention := fmt.Sprintf("%s (%s)", name, directive.Place); name {
		case pluginName:
			p.hasExpress = true
		case "proxyproto":
			p.proxyproto = mention
		case "shed":
			p.shed = mention
		}
		_, known := directives[name]
		p.mayAddOpcodes = p.mayAddOpcodes || !known
	}
	for _, view := range usesOf(block, "view") {
		p.views = append(p.views, viewException(view))
	}
	for _, forward := range usesOf(block, "forward") {
		for _, word := range forward.argsOf("max_concurrent") {
			// Keeping to a lower one would hold up all other questions.
			if limit, err := strconv.Atoi(word); err == nil && limit >= fair.Most(leastWorkers) {
				p.forwardLimit = min(cmp.Or(p.forwardLimit, limit), limit)
			}
		}
	}
}

func has(block lifecycle.Block, directive string) bool {
	_, found := block.Directives[directive]
	return found
}

// plainPorts returns the ports of those keys of a server block that are for plain DNS.
func plainPorts(keys []string) (ports []int) {
	for _, text := range keys {
		if key := lifecycle.ParseKey(text); key.Transport == transport.DNS {
			port, _ := strconv.Atoi(key.Port) // CoreDNS has already checked it
			ports = append(ports, port)
		}
	}
	return ports
}

const (
	// mostWorkers is above seqforward's default, so that a source whose outside names wait has workers left for cluster names.
	leastWorkers, mostWorkers = 256, 6144
	// Nearly all busy workers wait for upstreams, at about 20 KiB each. So with their reserve they take
	// about a quarter of Go's memory limit. That is more places than seqforward has by default.
	memoryPerWorker = 96 << 10
)

// maxWorkersFor returns how many workers one source may hold. Stock forward refuses every client alike at its
// max_concurrent, so the workers, which are shared fairly, are made to run out first. forwardLimit is 0 if there is none.
func maxWorkersFor(memoryLimit int64, forwardLimit int) int {
	workers := int(min(memoryLimit/memoryPerWorker, mostWorkers))
	if forwardLimit > 0 {
		workers = min(workers, fair.LimitWithin(forwardLimit))
	}
	return max(workers, leastWorkers)
}
