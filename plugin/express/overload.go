package express

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetdns/fleetdns/plugin/express/internal/lanes"
	"github.com/fleetdns/fleetdns/plugin/express/internal/talkers"
	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

const (
	// reportAfter lets the first line of an overload have more than one packet to go on.
	reportAfter = time.Second
	reportEvery = 10 * time.Second

	reportedSources, reportedNames = 3, 3

	// Shedding must cost less than answering. So after so many in one report, only one in sampleRate is looked at.
	unsampled, sampleRate = 256, 64
)

// overload counts what one listener sheds, and tells the process's overloadLog.
type overload struct {
	atQueue, atWorkers, atForward prometheus.Counter
}

func overloadOf(server string) *overload {
	at := func(resource string) prometheus.Counter { return shedCount.WithLabelValues(server, resource) }
	return &overload{atQueue: at("queue"), atWorkers: at("workers"), atForward: at("seqforward")}
}

// ForwardRefused implements inquiry.OverloadReporter.
func (o *overload) ForwardRefused(source netip.Addr, name string) {
	o.atForward.Inc()
	overloads.addOne(&overloads.refused, source, func() string { return name })
}

func (o *overload) workersFull(source netip.Addr, packet []byte) {
	o.atWorkers.Inc()
	oncall.CountShed(1)
	countUnchained(source, packet, oncall.NoReply)
	overloads.addOne(&overloads.unserved, source, func() string { return wire.Name(packet) })
}

func (o *overload) backlogFull(source netip.Addr, packet []byte) {
	o.atQueue.Inc()
	oncall.CountShed(1)
	countUnchained(source, packet, oncall.NoReply)
	overloads.addOne(&overloads.dropped, source, func() string { return wire.Name(packet) })
}

// queueFull puts the kernel's drops down to those whose packets did get through the same socket.
func (*overload) queueFull(dropped int, sample []lanes.Packet) {
	oncall.CountShed(dropped)
	overloads.mu.Lock()
	defer overloads.mu.Unlock()
	overloads.dropped += dropped
	each := (dropped + len(sample) - 1) / len(sample)
	for i := 0; dropped > 0; i, dropped = i+1, dropped-each {
		overloads.talkers.Add(sample[i].From.Addr.Addr(), wire.Name(sample[i].Data), min(each, dropped))
	}
	overloads.schedule()
}

// overloads is one for the process, so that the rate of its lines does not grow with the listeners.
var overloads overloadLog

// overloadLog names the heaviest sources while questions are being shed.
type overloadLog struct {
	mu sync.Mutex // guards the fields below
	// These count since the last line.
	dropped, unserved, refused int
	talkers                    talkers.Tally
	// since is when the first of them came, and is zero if no line is due.
	since    time.Time
	lastLine time.Time
}

// addOne counts a question in one of the log's own counters.
func (s *overloadLog) addOne(counter *int, source netip.Addr, name func() string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch *counter++; {
	case *counter <= unsampled:
		s.talkers.Add(source, name(), 1)
	case rand.IntN(sampleRate) == 0:
		s.talkers.Add(source, name(), sampleRate)
	}
	s.schedule()
}

func (s *overloadLog) schedule() {
	if s.since.IsZero() {
		s.since = time.Now()
		time.AfterFunc(max(reportAfter, reportEvery-time.Since(s.lastLine)), func() { log.Warning(s.takeLine()) })
	}
}

func (s *overloadLog) takeLine() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var sources []string
	for _, talker := range s.talkers.Heaviest(reportedSources, reportedNames) {
		sources = append(sources, describeTalker(talker))
	}
	line := fmt.Sprintf("Overloaded: in %s, %d packets were dropped at full sockets, %d found no worker, and %d were refused by seqforward. Heaviest sources: %s",
		time.Since(s.since).Round(time.Second), s.dropped, s.unserved, s.refused, strings.Join(sources, "; "))

	s.dropped, s.unserved, s.refused, s.talkers = 0, 0, 0, talkers.Tally{}
	s.since, s.lastLine = time.Time{}, time.Now()
	return line
}

func describeTalker(talker talkers.Talker) string {
	text := talker.Source.String()
	if owner := describe(talker.Source); owner != "" {
		text += " (" + owner + ")"
	}
	text += fmt.Sprintf(" lost about %d", talker.Count)
	if len(talker.Names) > 0 {
		text += ", asking for " + strings.Join(talker.Names, ", ")
	}
	return text
}
