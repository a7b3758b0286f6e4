package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/command"
)

// checkInterval keeps the checks from taking the load's core away from dnsperf.
const checkInterval = 5 * time.Millisecond

// endlessRate is how many new questions an endless load has ready for each second.
const endlessRate = 200_000

// load is a list of questions for dnsperf.
type load struct {
	name     string
	count    int
	question func(int) question
	file     string
	// denied is the share of the questions that get NXDOMAIN.
	denied float64
	// connections is how many the questions take over TCP, or 0 for UDP.
	connections int
	// rate is in questions a second. With 0 the server gets as many as it can answer.
	rate int
	// passes ends a turn once each question has been asked so often. With 0 only the time does.
	passes int
	// used counts the questions of an endless load's earlier turns, and is otherwise nil.
	used *int
}

func newLoad(t *scope, name string, count int, question func(int) question) load {
	l := load{name: name, count: count, question: question, file: filepath.Join(t.TempDir(), "questions")}
	l.write(t, 0)
	return l
}

// newEndlessLoad returns a load that goes on to new questions in each turn.
func newEndlessLoad(t *scope, name string, question func(int) question) load {
	return load{name: name, question: question, file: filepath.Join(t.TempDir(), "questions"), used: new(0)}
}

func (l *load) write(t *scope, first int) {
	denials := 0
	var text strings.Builder
	// In the order of their creation, neighbours would share the processor's cache.
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(l.count) {
		q := l.question(first + i)
		if fmt.Fprintln(&text, q.text); q.rcode == dns.RcodeNameError {
			denials++
		}
	}
	l.denied = float64(denials) / float64(l.count)
	t.must(os.WriteFile(l.file, []byte(text.String()), 0o600))
}

// turn is what a load did to a server.
type turn struct {
	answers int
	cpu     time.Duration
	// latencies are those of the checked questions, in microseconds.
	latencies []float64
}

// cpuPerAnswer is in microseconds.
func (t turn) cpuPerAnswer() float64 { return float64(t.cpu.Microseconds()) / float64(t.answers) }

// apply runs the load. dnsperf sees every loss and every rcode, but no records.
// So a sample of the same questions is asked beside it, and those replies are compared in full.
func (l load) apply(t *scope, s *server, d time.Duration) (done turn) {
	if l.used != nil {
		l.count = int(d.Seconds() * endlessRate)
		l.write(t, *l.used)
		*l.used += l.count
	}
	cpuBefore := s.cpuTime(t)
	ctx, stop := context.WithCancel(t.ctx)
	defer stop()
	checks := make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && ctx.Err() == nil; time.Sleep(checkInterval) {
			var took time.Duration
			took, err = s.timeAnswer(l.question(rand.IntN(l.count)))
			done.latencies = append(done.latencies, float64(took.Microseconds()))
		}
		checks <- err
	}()

	args := []string{"-s", "127.0.0.1", "-p", s.port(), "-d", l.file, "-l", fmt.Sprintf("%.3f", d.Seconds()), "-b", "1024"}
	if l.connections > 0 {
		// A node-local cache has one question at a time on each connection.
		args = append(args, "-m", "tcp", "-c", strconv.Itoa(l.connections), "-q", strconv.Itoa(l.connections))
	} else {
		args = append(args, "-c", "10", "-q", "100")
	}
	if l.question(0).edns {
		args = append(args, "-e")
	}
	if l.passes > 0 {
		args = append(args, "-n", strconv.Itoa(l.passes))
	}
	if l.rate > 0 {
		args = append(args, "-Q", strconv.Itoa(l.rate))
	}
	report, err := command.Output(exec.CommandContext(ctx, program("dnsperf"), args...))
	t.must(err)
	stop()
	t.must(<-checks)
	if s.name == floorName {
		l.denied = 0
	}
	answers, err := parseDnsperf(report, l.denied)
	if err != nil {
		t.Fatalf("%s under the load %s: %v", s.name, l.name, err)
	}
	if l.used != nil && answers > l.count {
		t.Fatalf("%s answered more than %d questions a second, so some were asked twice", s.name, endlessRate)
	}
	done.answers, done.cpu = answers+len(done.latencies), s.cpuTime(t)-cpuBefore
	return done
}

// parseDnsperf returns the number of answers, provided that every question got one, and that share of them NXDOMAIN.
func parseDnsperf(report string, denied float64) (int, error) {
	sent, err := fieldNumber(report, "Queries sent")
	if err != nil {
		return 0, err
	}
	completed, err := fieldNumber(report, "Queries completed")
	if err != nil {
		return 0, err
	}
	if completed != sent || sent == 0 {
		return 0, fmt.Errorf("%.0f of %.0f questions were answered", completed, sent)
	}
	codes, counts := field(report, "Response codes"), map[string]float64{}
	for part := range strings.SplitSeq(codes, ", ") {
		var rcode string
		var count float64
		_, _ = fmt.Sscan(part, &rcode, &count) // the sum is then wrong
		counts[rcode] = count
	}
	// A turn can end in the middle of the list. The tolerance is five standard deviations, and 0 if all rcodes are alike.
	tolerance := 5 * math.Sqrt(sent*denied*(1-denied))
	if counts["NOERROR"]+counts["NXDOMAIN"] != sent || math.Abs(counts["NXDOMAIN"]-denied*sent) > tolerance {
		return 0, fmt.Errorf("got %s, want %.0f%% NXDOMAIN and the rest NOERROR", codes, 100*denied)
	}
	return int(sent), nil
}
