package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/rcode"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

// explain puts the question to the real server, so the reasons are those that a client's would have had.
func (in *instance) explain(ctx context.Context, q api.Question) (e api.Explanation, err error) {
	name, err := parseName(q.Name)
	if err != nil {
		return e, err
	}
	qtype, known := dns.StringToType[strings.ToUpper(cmp.Or(q.Type, "A"))]
	if !known || qtype == dns.TypeAXFR || qtype == dns.TypeIXFR {
		return e, fmt.Errorf("%q is not a record type, such as A, AAAA or SRV", q.Type)
	}
	client, err := netip.ParseAddr(cmp.Or(q.Client, "127.0.0.1"))
	if err != nil {
		return e, fmt.Errorf("the client %q is not an IP address", q.Client)
	}
	server := in.server()
	if server == nil {
		return e, errors.New("the server is still starting, or serves no plain DNS")
	}

	host, port, _ := net.SplitHostPort(strings.TrimPrefix(server.Addr, "dns://"))
	local, _ := netip.ParseAddrPort(net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port)) // CoreDNS has bound it
	why, w, began := new(reasons), &replyCatcher{local: local, client: client}, time.Now()
	ctx = context.WithValue(context.WithValue(ctx, dnsserver.Key{}, server), dnsserver.LoopKey{}, 0)
	server.ServeDNS(context.WithValue(ctx, oncall.CountedKey{}, why), w, new(dns.Msg).SetQuestion(name, qtype).SetEdns0(dns.DefaultMsgSize, false))

	e = api.Explanation{Millis: api.Millis(time.Since(began)), Records: []string{}, Reasons: why.all()}
	if len(e.Reasons) == 0 {
		e.Reasons = []string{fmt.Sprintf("No server block on %s takes %s from the client %s.", server.Addr, name, client)}
	}
	if w.reply != nil {
		e.Rcode = rcode.ToString(w.reply.Rcode)
		for _, rr := range w.reply.Answer {
			e.Records = append(e.Records, rr.String())
		}
		if w.reply.Compress = true; w.reply.Truncated || w.reply.Len() > dns.MinMsgSize {
			e.Reasons = append(e.Reasons, "The reply has over 512 bytes, so a client may get only a part over UDP, and must then ask over TCP.")
		}
	}
	return e, nil
}

// parseName returns a name as it is spelt after it has come in a packet.
func parseName(text string) (name string, err error) {
	packed := make([]byte, 256)
	if _, err = dns.PackDomainName(dns.CanonicalName(text), packed, 0, nil, false); err == nil {
		name, _, err = dns.UnpackDomainName(packed, 0)
	}
	if err != nil || text == "" {
		return "", fmt.Errorf("%q is not a domain name", text)
	}
	return name, nil
}

// reasons come from the question and from the lookups that it causes, which may outlast it.
type reasons struct {
	mu        sync.Mutex // guards sentences
	sentences []string
}

func (r *reasons) add(sentence string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A name at the end has brought a full stop of its own.
	r.sentences = append(r.sentences, strings.TrimRight(sentence, ".")+".")
}

func (r *reasons) all() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sentences)
}

// serveAndExplain follows one question through the block. Our plugins give their own reasons. Of a stock one it is
// known only that it changed the question or was the last to get it, from the span that CoreDNS opens for each plugin.
func (h *handler) serveAndExplain(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, why *reasons) (int, error) {
	var (
		// mu guards the others, since the cache plugin may go on with the question after it has answered.
		mu            sync.Mutex
		question      = r.Question[0]
		current       string
		hasOwnReasons bool
		say           = oncall.Explainer(why.add)
	)
	ctx = oncall.WithExplainer(ctx, func(sentence string) {
		mu.Lock()
		defer mu.Unlock()
		hasOwnReasons = true
		say(sentence)
	})
	ctx = opentracing.ContextWithSpan(ctx, spanWatcher{onStart: func(next string) {
		mu.Lock()
		defer mu.Unlock()
		if !comesLater(next) {
			return // a plugin's own span, such as forward's for an upstream, or a lookup's way to its own handler
		}
		if current == "rewrite" && r.Question[0] != question {
			question = r.Question[0]
			say.Sayf("The plugin rewrite changed the question to %s %s.", question.Name, dns.Type(question.Qtype))
		}
		current, hasOwnReasons = next, false
	}}.StartSpan(pluginName))

	status, err := plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
	mu.Lock()
	defer mu.Unlock()
	switch {
	case err != nil && strings.HasSuffix(err.Error(), "no next plugin found"):
		say.Sayf("No plugin in the server block %s answers for %s.", h.block, question.Name)
	case hasOwnReasons:
	case err != nil:
		say.Sayf("The plugin %s, in the server block %s, failed for %s: %v.", current, h.block, question.Name, err)
	default:
		say.Sayf("The plugin %s, in the server block %s, decided the answer for %s.", current, h.block, question.Name)
	}
	return status, err
}

// spanWatcher is a tracer that only tells of each span's name.
type spanWatcher struct {
	opentracing.NoopTracer
	onStart func(name string)
}

// StartSpan implements opentracing.Tracer.
func (t spanWatcher) StartSpan(name string, _ ...opentracing.StartSpanOption) opentracing.Span {
	t.onStart(name)
	return watchedSpan{t.NoopTracer.StartSpan(name), t}
}

type watchedSpan struct {
	opentracing.Span
	tracer spanWatcher
}

// Tracer implements opentracing.Span.
func (s watchedSpan) Tracer() opentracing.Tracer { return s.tracer }

// replyCatcher is a client over UDP, as nearly all are. Only transfers and signed questions use the methods that it lacks.
type replyCatcher struct {
	dns.ResponseWriter
	local  netip.AddrPort
	client netip.Addr
	reply  *dns.Msg
}

// LocalAddr implements dns.ResponseWriter.
func (c *replyCatcher) LocalAddr() net.Addr { return net.UDPAddrFromAddrPort(c.local) }

// RemoteAddr implements dns.ResponseWriter.
func (c *replyCatcher) RemoteAddr() net.Addr { return &net.UDPAddr{IP: c.client.AsSlice()} }

// WriteMsg implements dns.ResponseWriter.
func (c *replyCatcher) WriteMsg(reply *dns.Msg) error {
	c.reply = reply
	return nil
}
