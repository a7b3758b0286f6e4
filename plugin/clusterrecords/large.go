package clusterrecords

import (
	"context"
	"runtime"

	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

// A reply is large if the client offers more than largeSize bytes, and the name has the endpoints to fill them.
const largeSize, largeEndpoints = 4096, 256

// largeReplies has a place for each large reply that is being built. One of 64 KiB takes ten times that in memory,
// and milliseconds of CPU. Built all at once, a flood of them would fill the memory and hold up every other answer.
var largeReplies = make(chan struct{}, runtime.GOMAXPROCS(0))

// mustQueue holds only behind express, which bounds the questions that wait and sheds those of their source.
// It leaves out TCP, where a client that does not read would keep its place.
func mustQueue(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, node *answer.Node, size int) bool {
	state := request.Request{W: w, Req: r}
	return size > largeSize && node.Endpoints() > largeEndpoints && inquiry.From(ctx) != nil && state.Proto() == "udp"
}
