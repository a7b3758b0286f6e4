package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Each side has at most connections times batchSize questions open. Older servers close a connection after 128.
const connections, batchSize = 4, 64

// A run ends after a round with too many differences. A side that does not know the zone sends every name to its upstream.
const roundSize, mostDifferences = 20_000, 1000

// comparison is the report of compare.
type comparison struct {
	Old         string          `json:"old"`
	New         string          `json:"new"`
	Domain      string          `json:"clusterDomain"`
	Questions   int             `json:"questions"`
	Unasked     int             `json:"unasked"`
	Counts      map[outcome]int `json:"counts"`
	Differences []difference    `json:"differences"`
	// Missing are the Services and the names of --names that neither side has.
	Missing []string `json:"missing"`

	checklist
	old, new side
	pace     *rate.Limiter
	// open has the questions on which the sides have not yet agreed.
	open map[question]difference
	// denied has the names that do not exist on either side.
	denied map[string]bool
	// answered is set once both sides have given records for a name. Two sides that know nothing would otherwise agree.
	answered bool
	// onlyFile is set if there is no cluster to take names from.
	onlyFile bool
}

type difference struct {
	Question string `json:"question"`
	Old      answer `json:"old"`
	New      answer `json:"new"`
}

func compare(ctx context.Context, c *cluster, o options, _ []string) (report, error) {
	if o.old == "" || o.new == "" {
		return nil, errors.New("compare needs --old and --new")
	}
	if o.rate < 1 {
		return nil, errors.New("--rate must be 1 or more")
	}
	r := &comparison{
		Counts: map[outcome]int{}, Differences: []difference{}, Missing: []string{},
		checklist: checklist{wanted: map[question]bool{}, aliased: map[string]bool{}},
		pace:      rate.NewLimiter(rate.Limit(o.rate), min(o.rate, batchSize)),
		open:      map[question]difference{}, denied: map[string]bool{},
	}
	if err := r.prepare(ctx, c, o); err != nil {
		return nil, err
	}
	// Replies can name more to ask.
	for len(r.unasked) > 0 && len(r.open) <= mostDifferences {
		if r.Questions >= roundSize {
			note("Asked %d questions, with %d to go.", r.Questions, len(r.unasked))
		}
		round := r.unasked[:min(len(r.unasked), roundSize)]
		r.unasked = r.unasked[len(round):]
		err := r.ask(ctx, round)
		if err == nil && (len(r.unasked) == 0 || len(r.open) > mostDifferences) {
			err = r.settle(ctx, o.settle)
		}
		if err != nil {
			return nil, err
		}
	}
	r.Unasked = len(r.unasked)
	if !r.answered && len(r.open) == 0 {
		return nil, fmt.Errorf("no name got an address from both sides: check them, --context and --cluster-domain (%s)", r.Domain)
	}
	r.Differences = slices.AppendSeq(r.Differences, maps.Values(r.open))
	slices.SortFunc(r.Differences, func(a, b difference) int {
		// A Service's own name says more about the cause than those below it.
		return cmp.Or(strings.Count(a.Question, ".")-strings.Count(b.Question, "."), cmp.Compare(a.Question, b.Question))
	})
	slices.Sort(r.Missing)
	return r, nil
}

// prepare finds the sides, the domain and the questions.
func (r *comparison) prepare(ctx context.Context, c *cluster, o options) (err error) {
	if r.new, err = findSide(ctx, c, o.new, o.old, newestFirst); err != nil {
		return fmt.Errorf("--new: %w", err)
	}
	if r.old, err = findSide(ctx, c, o.old, r.new.name, oldestFirst); err != nil {
		return fmt.Errorf("--old: %w", err)
	}
	if r.Old, r.New = r.old.name, r.new.name; r.Old == r.New {
		return fmt.Errorf("--old and --new are both %s", r.Old)
	}
	if o.names != "" {
		if err := r.addFile(o.names); err != nil {
			return err
		}
	}
	if errors.Is(c.err, errNoCluster) && o.names != "" {
		note("No kubeconfig names a cluster, so only the names in %s are asked.", o.names)
		r.Domain, r.onlyFile = dns.CanonicalName(cmp.Or(o.domain, defaultDomain)), true
		return nil
	}
	services, err := list[*core.Service](ctx, c, "/api/v1/services", meta.ListOptions{})
	if err != nil {
		return err
	}
	if o.domain == "" {
		if o.domain, err = r.old.clusterDomain(services); err != nil {
			return err
		}
	}
	r.Domain = dns.CanonicalName(o.domain)
	return r.addCluster(ctx, c, services, r.Domain)
}

// settle asks again where the sides differ, since one may have seen a change first, or still have an answer in its cache.
func (r *comparison) settle(ctx context.Context, limit time.Duration) error {
	if len(r.open) > 0 {
		note("Asking again, for up to %v, where the sides differ (%d).", limit, len(r.open))
	}
	for end := time.Now().Add(limit); ; time.Sleep(time.Second) {
		if err := r.ask(ctx, slices.Collect(maps.Keys(r.open))); err != nil || len(r.open) == 0 || time.Now().After(end) {
			return err
		}
	}
}

// ask puts each question to both sides at the same time.
func (r *comparison) ask(ctx context.Context, questions []question) error {
	batches := make(chan []question, len(questions))
	for batch := range slices.Chunk(questions, r.pace.Burst()) {
		batches <- batch
	}
	close(batches)
	var recording sync.Mutex
	workers, ctx := errgroup.WithContext(ctx)
	for range connections {
		workers.Go(func() error {
			oldSession, newSession := session{side: r.old}, session{side: r.new}
			defer oldSession.close()
			defer newSession.close()
			for batch := range batches {
				if err := r.pace.WaitN(ctx, len(batch)); err != nil {
					return err
				}
				var both errgroup.Group
				var olds, news []*dns.Msg
				both.Go(func() (err error) { olds, err = oldSession.ask(batch); return err })
				both.Go(func() (err error) { news, err = newSession.ask(batch); return err })
				if err := both.Wait(); err != nil {
					return err
				}
				recording.Lock()
				for i, q := range batch {
					r.record(q, newAnswer(olds[i]), newAnswer(news[i]))
				}
				recording.Unlock()
			}
			return nil
		})
	}
	return workers.Wait()
}

func (r *comparison) record(q question, before, after answer) {
	if _, again := r.open[q]; !again {
		r.Questions++
	}
	if len(before.rrs) > 0 && len(after.rrs) > 0 && (r.onlyFile || q.isForAddress() && dns.IsSubDomain(r.Domain, q.name)) {
		r.answered = true
	}
	for _, rr := range slices.Concat(before.rrs, after.rrs) {
		// An option such as endpoint_pod_names gives endpoints names that the objects do not tell.
		if pointer, ok := rr.(*dns.PTR); ok && dns.IsSubDomain(r.Domain, pointer.Ptr) {
			r.add(pointer.Ptr, false, addressType(dns.IsSubDomain("ip6.arpa.", q.name)))
		}
	}
	if before.Rcode == nxdomain && after.Rcode == nxdomain && q.isForAddress() {
		r.denied[q.name] = true
	}
	result := r.judge(q, before, after)
	if result == differs {
		r.open[q] = difference{q.String(), before, after}
		return
	}
	delete(r.open, q)
	r.Counts[result]++
	if r.wanted[q] && before.Rcode != noerror && after.Rcode != noerror {
		r.Missing = append(r.Missing, q.name)
	}
}

func (r *comparison) ok() bool { return len(r.Differences) == 0 }

func (r *comparison) print() {
	const most = 40
	say("Asked %s (old) and %s (new) %d questions.", r.Old, r.New, r.Questions)
	say("")
	var differences, counts [][]string
	for _, d := range r.Differences[:min(most, len(r.Differences))] {
		differences = append(differences, []string{d.Question, d.Old.beside(d.New), d.New.beside(d.Old)})
	}
	for _, outcome := range slices.Sorted(maps.Keys(r.Counts)) {
		counts = append(counts, []string{strconv.Itoa(r.Counts[outcome]), string(outcome)})
	}
	table("QUESTION\tOLD\tNEW", differences)
	table("COUNT\tNO REAL DIFFERENCE", counts)
	if len(r.Missing) > 0 {
		say("Neither side has %s", abridge(r.Missing, paragraph))
	}
	if len(r.Differences) > most {
		say("The table has the first %d differences, and -o json has all.", most)
	}
	if r.Unasked > 0 {
		say("With so many differences, %d questions were left out.", r.Unasked)
	}
	say("Real differences: %d", len(r.Differences))
}
