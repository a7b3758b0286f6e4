package express

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// reusePolicy says which replies of one server block may be reused. It is asked when a reply is about to be kept.
//
// Only clusterrecords and seqforward state a basis, so what another plugin answers is never kept. The policy is for
// the plugins that have let a question pass, and must see it again, or might not let it pass later or for another client.
type reusePolicy struct {
	exceptions []exception
	// amendments add to the basis of a reply what other plugins do with it. One that reports false rules it out.
	amendments              []func(*passage) bool
	reusesNothing, shuffled bool
}

// exception is a kind of reply that is not reused.
type exception struct {
	at corefile.Place
	// which follows the word "Replies", and is empty for all. why is a clause.
	which, why string
	// covers is nil if no such reply gets a basis anyway, or if which is empty.
	covers func(*passage) bool
}

func (e exception) String() string {
	return strings.Join(strings.Fields("Replies "+e.which), " ") + " are not reused, because " + e.why
}

func policyOf(block lifecycle.Block, ports map[int]*portSettings) reusePolicy {
	policy := reusePolicy{shuffled: has(block, "loadbalance")}
	for _, port := range slices.Compact(plainPorts(block.Keys)) {
		policy.exceptions = append(policy.exceptions, ports[port].views...)
	}
	for _, name := range slices.Sorted(maps.Keys(block.Directives)) {
		d, known := directives[name]
		if d.amend != nil {
			policy.amendments = append(policy.amendments, d.amend)
		}
		for _, u := range usesOf(block, name) {
			switch option := d.unknownOption(u); {
			case !known:
				policy.exceptions = append(policy.exceptions, u.except("", "is not known to be safe for it", nil))
			case option != "":
				policy.exceptions = append(policy.exceptions, u.except("", fmt.Sprintf("has the option %q, which is not known to be safe for it", option), nil))
			case d.exceptions != nil:
				policy.exceptions = append(policy.exceptions, d.exceptions(u)...)
			}
		}
	}
	// Beside one for all replies, the others are not worth a word.
	isPartial := func(e exception) bool { return e.which != "" }
	if forAll := slices.DeleteFunc(slices.Clone(policy.exceptions), isPartial); len(forAll) > 0 {
		policy.exceptions, policy.reusesNothing = forAll, true
	}
	return policy
}

// allows may add to the passage's basis.
func (policy *reusePolicy) allows(p *passage) bool {
	return !slices.ContainsFunc(policy.exceptions, func(e exception) bool { return e.covers != nil && e.covers(p) }) &&
		!slices.ContainsFunc(policy.amendments, func(amend func(*passage) bool) bool { return !amend(p) })
}

// Explain is for coredns -validate. It tells of each kind of reply that the server blocks would not reuse.
func Explain(parsed []caddyfile.ServerBlock, tell func(file string, line int, text string)) {
	blocks := lifecycle.BlocksOf(parsed, "")
	ports := inspectPorts(blocks)
	for _, block := range blocks {
		say := func(at corefile.Place, e exception) {
			tell(at.File, at.Line, fmt.Sprintf("in %s, r%s", strings.Join(block.Keys, " "), e.String()[1:]))
		}
		source := cmp.Or(block.Directives["clusterrecords"].Place, block.Directives["seqforward"].Place)
		switch {
		case has(block, pluginName):
			for _, e := range policyOf(block, ports).exceptions {
				say(e.at, e)
			}
		case source != corefile.Place{} && len(plainPorts(block.Keys)) > 0:
			say(source, exception{why: "the block lacks " + pluginName + ", which -convert adds"})
		}
	}
}

// use is one stanza of a directive, as its plugin would read it.
type use struct {
	name    string
	at      corefile.Place
	args    []string
	options [][]string
	// blockZones are what a stanza without zones of its own is for.
	blockZones zones.List
}

func usesOf(block lifecycle.Block, name string) (uses []use) {
	var blockZones zones.List
	for _, key := range block.Keys {
		blockZones = append(blockZones, lifecycle.ParseKey(key).Zones...)
	}
	directive := block.Directives[name]
	for d := caddyfile.NewDispenserTokens(directive.File, directive.Tokens); d.Next(); {
		u := use{name: name, at: corefile.Place{File: d.File(), Line: d.Line()}, blockZones: blockZones}
		u.args = d.RemainingArgs()
		for d.NextBlock() {
			word := d.Val()
			u.options = append(u.options, append([]string{word}, d.RemainingArgs()...))
		}
		uses = append(uses, u)
	}
	return uses
}

func (u use) except(which, why string, covers func(*passage) bool) exception {
	return exception{at: u.at, which: strings.TrimSpace(which), why: fmt.Sprintf("%s (%s) %s", u.name, u.at, why), covers: covers}
}

// zonesFrom returns the zones that are the arguments from that one on, or else the block's.
func (u use) zonesFrom(first int) zones.List {
	if len(u.args) <= first {
		return u.blockZones
	}
	return plugin.OriginsFromArgsOrServerBlock(u.args[first:], nil)
}

func (u use) hasOption(word string) bool {
	return slices.ContainsFunc(u.options, func(option []string) bool { return slices.Contains(option, word) })
}

// argsOf returns the arguments of all lines with an option.
func (u use) argsOf(word string) (args []string) {
	for _, option := range u.options {
		if option[0] == word {
			args = append(args, option[1:]...)
		}
	}
	return args
}

// listed returns a phrase such as " for a. and b.", or "" if the words include the one that stands for all.
func listed(intro string, words []string, all string) string {
	if len(words) == 0 || slices.Contains(words, all) {
		return ""
	}
	return " " + intro + " " + strings.Join(words, " and ")
}

func forZones(list zones.List) string { return listed("for", list, ".") }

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
