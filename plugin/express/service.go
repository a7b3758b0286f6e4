package express

import (
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/plugin/express/internal/table"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const (
	// replyBudget holds about 40,000 usual replies, and leaves a large cluster's index room in kubeadm's 170Mi.
	replyBudget = 16 << 20
	// shutdownGrace is how long CoreDNS too waits for the questions that are under way.
	shutdownGrace = 5 * time.Second
)

// service is one Corefile's way of answering on one address. A reload makes a new one, so no reply outlives its Corefile.
type service struct {
	server        *dnsserver.Server
	mayAddOpcodes bool
	replies       *table.Table[keptReply]
	series        seriesSet
	underWay      sync.WaitGroup
}

// awaitQuestions waits for those that are under way, but no longer than shutdownGrace.
func (s *service) awaitQuestions() {
	done := make(chan struct{})
	go func() {
		s.underWay.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(shutdownGrace):
	}
}

// services are those of one Corefile.
type services struct {
	survey *survey

	// These are guarded by handover.
	attached map[string]bool
	running  []runningService
	stopped  bool
}

type runningService struct {
	*service
	release func() (stopped bool)
}

// handover makes it one step to take a listener and to give it a service, so that no listener is left with one that has stopped.
var handover sync.Mutex

type servicesKey struct{}

func servicesOf(c *caddy.Controller, found *survey) *services {
	return lifecycle.PerInstance(c, servicesKey{}, func() *services {
		all := &services{survey: found, attached: map[string]bool{}}
		// This stops before the plugins behind express do, which their last questions still need.
		lifecycle.Run(c, func() (stop func()) { return all.stop })
		return all
	})
}

// attach makes a server answer the packets for its address. Under multisocket there are several alike, and the first does.
func (all *services) attach(server *dnsserver.Server) {
	handover.Lock()
	defer handover.Unlock()
	if all.stopped || all.attached[server.Addr] {
		return
	}
	all.attached[server.Addr] = true

	_, address, _ := strings.Cut(server.Addr, "://")
	_, portText, _ := net.SplitHostPort(address) // CoreDNS has bound it
	port, _ := strconv.Atoi(portText)
	found := all.survey.ports[port]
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

	s := &service{
		server: server, mayAddOpcodes: found.mayAddOpcodes,
		replies: table.New[keptReply](replyBudget), series: seriesSet{byKey: map[seriesKey]*series{}},
	}
	l, release := listeners.Share(server.Addr, newListener(server.Addr, address, s), (*listener).run)
	l.use(s)
	all.running = append(all.running, runningService{s, release})
}

func warnUnused(server, reason string) {
	log.Warningf("CoreDNS serves %s as usual, without batches, reuse or fair sockets: %s", server, reason)
}

func (all *services) stop() {
	handover.Lock()
	all.stopped = true
	for _, s := range all.running {
		s.release()
	}
	handover.Unlock()

	// By now each listener has another Corefile's service, or has stopped reading.
	var waiting sync.WaitGroup
	for _, s := range all.running {
		waiting.Go(s.awaitQuestions)
	}
	waiting.Wait()
	// The old Corefile's own sockets have closed.
	for _, l := range listeners.All() {
		l.relocate()
	}
}
