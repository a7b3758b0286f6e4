package express

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// survey is what express needs to know of a whole Corefile. Server blocks on one port share its sockets.
type survey struct {
	blocks []lifecycle.Block
	ports  map[int]*portFindings
	// shedBlocks have shed, and not express.
	shedBlocks []int
}

// portFindings are about all the blocks on a port. Each string names a directive and its place, or is empty.
type portFindings struct {
	hasExpress bool
	// A view picks the block by the client, so no block's reply is good for all clients.
	view string
	// proxyproto wraps CoreDNS's own socket, so packets must go there.
	proxyproto string
	shed       string
	// mayAddOpcodes is set by a plugin that is not known, such as dynupdate, which takes UPDATE.
	mayAddOpcodes bool
	// forwardLimit is the lowest of the forwardLimits, or 0.
	forwardLimit int
}

// blockFindings are about one block that has express.
type blockFindings struct {
	// noReuse gives the reason, or is empty.
	noReuse  string
	shuffled bool
}

type surveyKey struct{}

func surveyOf(c *caddy.Controller) *survey {
	return lifecycle.PerInstance(c, surveyKey{}, func() *survey { return newSurvey(lifecycle.Blocks(c)) })
}

func newSurvey(blocks []lifecycle.Block) *survey {
	s := &survey{blocks: blocks, ports: map[int]*portFindings{}}
	for i, block := range blocks {
		for _, port := range plainPorts(block.Keys) {
			if s.ports[port] == nil {
				s.ports[port] = new(portFindings)
			}
			s.ports[port].add(block)
		}
		if has(block, "shed") && !has(block, pluginName) {
			s.shedBlocks = append(s.shedBlocks, i)
		}
	}
	return s
}

func (p *portFindings) add(block lifecycle.Block) {
	for name := range block.Directives {
		switch name {
		case pluginName:
			p.hasExpress = true
		case "view":
			p.view = mention(block, name)
		case "proxyproto":
			p.proxyproto = mention(block, name)
		case "shed":
			p.shed = mention(block, name)
		}
		p.mayAddOpcodes = p.mayAddOpcodes || !isKnown(name)
	}
	for _, limit := range forwardLimits(block.Directives["forward"].Tokens) {
		p.forwardLimit = min(cmp.Or(p.forwardLimit, limit), limit)
	}
}

// takeShedBlocks returns shedBlocks to its first caller only.
func (s *survey) takeShedBlocks() (blocks []int) {
	blocks, s.shedBlocks = s.shedBlocks, nil
	return blocks
}

func (s *survey) about(index int) (found blockFindings) {
	if index >= len(s.blocks) {
		return blockFindings{noReuse: "the Corefile has changed while it was being read"}
	}
	block := s.blocks[index]
	for _, port := range plainPorts(block.Keys) {
		if view := s.ports[port].view; view != "" {
			return blockFindings{noReuse: view + " " + obstacles["view"]}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(block.Directives)) {
		if why := whyNoReuse(name, block.Directives[name].Tokens); why != "" {
			return blockFindings{noReuse: mention(block, name) + " " + why}
		}
	}
	found.shuffled = has(block, "loadbalance")
	return found
}

func has(block lifecycle.Block, directive string) bool {
	_, found := block.Directives[directive]
	return found
}

func mention(block lifecycle.Block, directive string) string {
	return fmt.Sprintf("%s (%s)", directive, block.Directives[directive].Place)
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
