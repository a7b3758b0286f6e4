package express

import (
	"context"
	"net"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/metrics"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetdns/fleetdns/plugin/express/internal/table"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const (
	// replyBudget holds about 40,000 usual replies, and leaves a large cluster's index room in kubeadm's 170Mi.
	replyBudget = 16 << 20
	// shutdownGrace is how long CoreDNS too waits for the questions that are under way.
	shutdownGrace = 5 * time.Second
	// handoverGrace is how long a listener waits for the new Corefile's server, which never comes if that binds elsewhere.
	handoverGrace = time.Second
)

// backend is one Corefile's way of answering on one address. A reload makes a new one, so no reply outlives its Corefile.
type backend struct {
	server        *dnsserver.Server
	mayAddOpcodes bool
	// maxWorkers is how many questions one source may have in the chain. Several sources share a reserve beyond it.
	maxWorkers int
	replies    *table.Table[keptReply]
	reused     prometheus.Counter
	overload   *overload
	// series has those of the kept replies, by their seriesKey.
	series sync.Map
	// building has a channel under the key of each large reply that is being built. It is closed at the end.
	building sync.Map
	underWay sync.WaitGroup
	port     int
	// replaced is closed when the listener has the next Corefile's backend.
	replaced chan struct{}
	// release gives the listener up.
	release func() (stopped bool)
}

// awaitQuestions waits for those that are under way, but no longer than shutdownGrace.
func (b *backend) awaitQuestions() {
	done := make(chan struct{})
	go func() {
		b.underWay.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(shutdownGrace):
	}
}

// backends are those of one Corefile.
type backends struct {
	ports map[int]*portSettings
	// byAddr has the backends under their server's Addr, for the questions that CoreDNS reads.
	// A server that has attached and has none is there with nil.
	byAddr sync.Map

	// These are guarded by handover.
	running []*backend
	stopped bool
}

// handover makes it one step to take a listener and to give it a backend, so that no listener is left with one that has stopped.
var handover sync.Mutex

// corefiles are those that are running, which is two during a reload.
var corefiles lifecycle.Registry[struct{}, *backends]

// attach makes a server answer the packets for its address. Under multisocket there are several alike, and the first does.
func (all *backends) attach(server *dnsserver.Server) {
	handover.Lock()
	defer handover.Unlock()
	if _, attached := all.byAddr.LoadOrStore(server.Addr, nil); attached || all.stopped {
		return
	}

	_, address, _ := strings.Cut(server.Addr, "://")
	_, portText, _ := net.SplitHostPort(address) // CoreDNS has bound it
	port, _ := strconv.Atoi(portText)
	found := all.ports[port]
	switch {
	case found == nil || !found.hasExpress:
		return
	case port == 0:
		warnUnused(server.Addr, "the port is not known in advance")
		return
	case found.proxyproto != "":
		warnUnused(server.Addr, found.proxyproto+" needs CoreDNS's own socket")
		return
	case found.shed != "":
		log.Warningf("%s has no effect on the packets that %s reads on %s, and can be removed", found.shed, pluginName, server.Addr)
	}

	b := &backend{
		server: server, port: port, replaced: make(chan struct{}), mayAddOpcodes: found.mayAddOpcodes,
		maxWorkers: maxWorkersFor(debug.SetMemoryLimit(-1), found.forwardLimit),
		replies:    table.New[keptReply](replyBudget), reused: reusedCount.WithLabelValues(server.Addr), overload: overloadOf(server.Addr),
	}
	all.byAddr.Store(server.Addr, b)
	l, release := listeners.Share(server.Addr, newListener(server.Addr, address, b), (*listener).run)
	l.use(b)
	b.release, all.running = release, append(all.running, b)
}

// of returns the backend of the server that has a question, or nil.
func (all *backends) of(ctx context.Context) *backend {
	found, _ := all.byAddr.Load(metrics.WithServer(ctx))
	b, _ := found.(*backend)
	return b
}

func warnUnused(server, reason string) {
	log.Warningf("CoreDNS serves %s as usual, without batches or fair sockets: %s", server, reason)
}

func (all *backends) start() (stop func()) {
	remove := corefiles.Add(all)
	return func() {
		remove()
		all.stop()
	}
}

// awaitSuccessors keeps the listeners until the new Corefile has taken those that it wants.
// Its servers attach on goroutines of their own, which may not have run yet.
func (all *backends) awaitSuccessors() {
	ctx, cancel := context.WithTimeout(context.Background(), handoverGrace)
	defer cancel()
	for _, next := range corefiles.All() {
		for _, b := range all.running {
			if found := next.ports[b.port]; found != nil && found.hasExpress {
				select {
				case <-b.replaced:
				case <-ctx.Done():
				}
			}
		}
	}
}

func (all *backends) stop() {
	handover.Lock()
	all.stopped = true
	handover.Unlock()
	all.awaitSuccessors()

	handover.Lock()
	for _, b := range all.running {
		b.release()
	}
	handover.Unlock()

	// By now each listener has another Corefile's backend, or has stopped reading.
	var waiting sync.WaitGroup
	for _, b := range all.running {
		waiting.Go(b.awaitQuestions)
	}
	waiting.Wait()
	// The old Corefile's own sockets have closed.
	for _, l := range listeners.All() {
		l.relocate()
	}
}
