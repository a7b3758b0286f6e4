package express

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metrics"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

// serveUnbatched is for a question that CoreDNS has read, over TCP or from its own socket.
func (h *handler) serveUnbatched(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	var source netip.Addr // clients without an address share the zero one
	if from, hasAddr := w.RemoteAddr().(interface{ AddrPort() netip.AddrPort }); hasAddr {
		source = from.AddrPort().Addr().Unmap()
	}
	b, key, reused := h.backendFor(ctx), "", false
	if b != nil && writesToClient(w) {
		if key, reused = b.reuse(w, r, source); reused {
			return dns.RcodeSuccess, nil
		}
	}

	// This question too gets its fair share of seqforward.
	asked := &inquiry.Inquiry{Source: source, Overload: overloadOf(metrics.WithServer(ctx))}
	ctx = context.WithValue(ctx, inquiry.Key{}, asked)
	if key == "" {
		return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
	}
	built := make(chan struct{})
	asked.OnLarge = func() { b.building.LoadOrStore(key, built) }
	defer close(built)
	defer b.building.CompareAndDelete(key, built)
	return h.serveAndKeep(ctx, w, r, b, key)
}

// largeWrites bounds the copies of large replies that wait for their clients to read.
var largeWrites = make(fair.Gate, 4)

// A question waits for a large reply that is being built for another client, but not for
// ever: that client may not read, or the reply may be one that is never kept.
const mostBuildsAwaited, longestBuild = 8, time.Second

// awaitBuild reports whether a large reply was being built, and is now done.
func (b *backend) awaitBuild(key string) bool {
	built, found := b.building.Load(key)
	if !found {
		return false
	}
	defer b.building.CompareAndDelete(key, built)
	select {
	case <-built.(chan struct{}):
		return true
	case <-time.After(longestBuild):
		return false
	}
}

// reuse writes a kept reply if there is one. If not, it returns the key to keep the chain's under, or "".
func (b *backend) reuse(w dns.ResponseWriter, r *dns.Msg, source netip.Addr) (key string, reused bool) {
	scratch := scratches.Get().(*scratch)
	defer scratches.Put(scratch)
	query, err := r.PackBuffer(scratch.query[:])
	if err != nil {
		return "", false
	}
	_, overTCP := w.RemoteAddr().(*net.TCPAddr)
	for range mostBuildsAwaited {
		began := now()
		var kept keptReply
		if reused, key = b.find(scratch, &kept, query, source, overTCP, began); reused {
			countUnchained(source, query, kept.template.Rcode())
			b.write(w, &kept, query, scratch.reply[:0], began)
			return "", true
		}
		if !b.awaitBuild(key) {
			break
		}
	}
	return key, false
}

func (b *backend) write(w dns.ResponseWriter, kept *keptReply, query, buffer []byte, began instant) {
	if kept.template.Size() > maxDatagram {
		defer largeWrites.Enter()()
	}
	reply := kept.appendTo(buffer, query, began)
	b.reused.Inc()
	kept.count(len(query), time.Duration(now()-began))
	_, _ = w.Write(reply) // the client is gone, and nothing more can be sent
}
