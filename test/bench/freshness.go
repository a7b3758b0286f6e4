package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	updatesPerSecond = 100
	// steadyRate is the same for all servers, and leaves the API server most of the core that it shares with dnsperf.
	steadyRate = 5000
	// minPoll is the step in which a change is seen. A late answer is polled for less often, to a twentieth of its age.
	minPoll = time.Millisecond
	// staleLimit is beyond the chain's cache TTL.
	staleLimit = time.Minute
)

// churn moves the first endpoint of one headless Service after another to a new address.
type churn struct {
	cluster  *largeCluster
	services []churned
	updates  int
}

type churned struct {
	service
	mu      sync.Mutex // is held from an update until it is seen, and guards current
	current []string
}

// timing is of one update, in milliseconds from when it was sent.
type timing struct {
	sent                   time.Time
	acknowledged, answered float64
}

func (b *bench) freshness(t *scope) []result {
	const apiName = "the write alone"
	cluster, servers := b.serveCluster(t)
	c := &churn{cluster: cluster, services: make([]churned, cluster.headless())}
	for i := range c.services {
		c.services[i].service, c.services[i].current = nthHeadless(i), nthHeadless(i).addrs()
	}
	l := cluster.clusterIPLoad(t)
	l.rate = steadyRate

	r := result{title: "API write to answer, p99", unit: "ms"}
	// Twice as long as other turns, since the 99th percentile rests on few updates.
	length := 2 * b.duration
	var updateRates, queryRates []float64
	c.turn(t, servers[0], l, warmUp)
	for round := range b.rounds {
		for _, s := range inTurn(servers, round) {
			timings, updateRate, queryRate := c.turn(t, s, l, length)
			var acknowledged, answered []float64
			for _, timing := range timings {
				acknowledged, answered = append(acknowledged, timing.acknowledged), append(answered, timing.answered)
			}
			r.add(s.name, percentile(answered, 99))
			if s.name == oursName {
				r.add(apiName, percentile(acknowledged, 99))
				updateRates, queryRates = append(updateRates, updateRate), append(queryRates, queryRate)
			}
		}
	}
	b.profile(t, servers[0], "freshness", func(d time.Duration) { c.turn(t, servers[0], l, d) })
	r.note = fmt.Sprintf("While ours was timed from write to answer, there were %s slice updates and %s other questions a second.",
		summarize(updateRates), summarize(queryRates))
	return []result{r.comparing(atMost(100), better(plainName, noTarget), better(stockName, noTarget), within(apiName, noTarget))}
}

// turn sends updates on a fixed schedule, however slow the earlier ones are. It returns the rates that were reached.
func (c *churn) turn(t *scope, s *server, l load, d time.Duration) (timings []timing, updateRate, queryRate float64) {
	// The last updates were awaited at another server.
	for i := range c.services {
		s.awaitAnswer(t, addressQuestion(c.services[i].fqdn(), c.services[i].current...))
	}
	timings = make([]timing, int(d.Seconds()*updatesPerSecond))
	errs := make([]error, len(timings))
	ctx, stop := context.WithCancel(t.ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()

	started, first := time.Now(), c.updates
	c.updates += len(timings)
	for i := range timings {
		group.Go(func() {
			select {
			case <-time.After(time.Duration(i) * time.Second / updatesPerSecond):
				timings[i], errs[i] = c.update(ctx, s, first+i)
			case <-ctx.Done():
			}
		})
	}
	answers := l.apply(t, s, d).answers
	group.Wait()
	t.must(errors.Join(append(errs, ctx.Err())...))
	last := len(timings) - 1
	return timings, float64(last) / timings[last].sent.Sub(started).Seconds(), float64(answers) / d.Seconds()
}

// update polls from the moment of sending, since a watcher may hear of a write before the writer does.
// Until the change shows, the answer must be the whole old one.
func (c *churn) update(ctx context.Context, s *server, n int) (result timing, err error) {
	target := &c.services[n%len(c.services)]
	target.mu.Lock()
	defer target.mu.Unlock()
	old := addressQuestion(target.fqdn(), target.current...)
	target.current[0] = addrAfter(172, 16, n+1)
	fresh, slice := addressQuestion(target.fqdn(), target.current...), target.slice(0, target.current)

	ctx, stop := context.WithTimeout(ctx, staleLimit)
	defer stop()
	sent, seen := time.Now(), make(chan error, 1)
	result.sent = sent
	go func() {
		err := s.awaitChange(ctx, old, fresh, sent)
		result.answered = millisecondsSince(sent)
		seen <- err
	}()
	if err = c.cluster.Update(ctx, slice); err != nil {
		stop()
	}
	result.acknowledged = millisecondsSince(sent)
	err = errors.Join(err, <-seen)
	return result, err
}

func (s *server) awaitChange(ctx context.Context, old, fresh question, sent time.Time) error {
	for ctx.Err() == nil {
		time.Sleep(max(minPoll, time.Since(sent)/20))
		reply, err := s.ask(fresh)
		if err != nil {
			return err
		}
		if err = fresh.judge(reply); err == nil {
			return nil
		}
		if old.judge(reply) != nil {
			return fmt.Errorf("%s gave neither the old answer nor the new: %w", s.name, err)
		}
	}
	return fmt.Errorf("%s still had the old answer to %s: %w", s.name, fresh.text, ctx.Err())
}

func millisecondsSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }
