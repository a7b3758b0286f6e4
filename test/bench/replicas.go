package main

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	rbac "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

const (
	// idleFor spans three of our watches, and ends before Go's next periodic collection in the API server.
	idleFor = time.Minute
	// The changes of a phase are to EndpointSlices of usualEndpoints each.
	changesPerSecond, changeCount = 20, 400
)

// phase indexes phaseTitles.
type phase int

const (
	startPhase phase = iota
	idlePhase
	changePhase
	returnPhase
)

var phaseTitles = [...]string{
	"a start together", "an idle minute", fmt.Sprintf("%d changes at %d a second", changeCount, changesPerSecond), "the API server's return",
}

// cost is that of one phase. The CPU time is the API server's and etcd's, and the peak the API server's.
type cost struct {
	cpu                      time.Duration
	peakMiB, requests, bytes float64
}

// herd is the replicas of one build, on an API server that serves nobody else.
type herd struct {
	*largeCluster
	t        *scope
	replicas []*server
	// changed and restarts count through all herds, so that each write is news.
	changed, restarts int
}

// replicas measures what each replica costs the API server: the cost with all of them, less that with none, over their number.
func (b *bench) replicas(t *scope) (results []result) {
	c, source := b.connect(t)
	h := &herd{largeCluster: c, t: t, restarts: b.slowRounds}
	bare := h.live(func() {})

	var table [len(phaseTitles)][4]result
	for p, title := range phaseTitles {
		table[p] = [4]result{
			{title: "API server's CPU for each replica: " + title, unit: "ms"},
			{title: "Its peak RSS for each replica, the same", unit: "MiB"},
			{title: "Requests of each replica, the same", unit: "requests"},
			{title: "Read by each replica, the same", unit: "KiB"},
		}
	}
	notes := []string{fmt.Sprintf("With no replica the API server took %v.", bare)}
	for _, x := range b.buildsWithoutExpress() {
		t.within(func(t *scope) {
			launch := func(t *scope) *server { return b.launchCoreDNS(t, x, kubeadmChain(x, source)) }
			count := b.replicasThatFit(t, c.world, launch)
			costs := h.live(func() {
				for range count {
					h.replicas = append(h.replicas, launch(t))
				}
			})
			h.replicas = nil
			notes = append(notes, fmt.Sprintf("With %d replicas of %s it took %v.", count, x.name, costs))
			for p, c := range costs {
				for i, total := range []float64{(c.cpu - bare[p].cpu).Seconds() * 1000, c.peakMiB - bare[p].peakMiB, c.requests, c.bytes / 1024} {
					table[p][i].add(x.name, total/float64(count))
				}
			}
		})
	}
	table[0][0].note = strings.Join(notes, "\n")
	for _, ofPhase := range table {
		for _, r := range ofPhase {
			results = append(results, r.comparing(beside(stockName)))
		}
	}
	return results
}

func (c cost) String() string {
	return fmt.Sprintf("(%.2f s, %.0f MiB)", c.cpu.Seconds(), c.peakMiB)
}

// replicasThatFit returns -replicas, or as many as a third of the free memory holds. A relist can double what a start takes.
func (b *bench) replicasThatFit(t *scope, w world, launch func(*scope) *server) int {
	var each float64
	t.within(func(t *scope) { each = launch(t).awaitWorld(t, w).peakRSS(t) })
	meminfo, err := os.ReadFile("/proc/meminfo")
	t.must(err)
	free, err := fieldMiB(string(meminfo), "MemAvailable")
	t.must(err)
	count := min(b.replicaCount, int(free/3/each))
	if count == 0 {
		t.Fatalf("%.0f MiB are free, and a replica takes %.0f", free, each)
	}
	progress("Starting %d replicas of %.0f MiB each", count, each)
	return count
}

// live takes a new API server through the phases.
func (h *herd) live(launch func()) (costs [len(phaseTitles)]cost) {
	h.restartAndCatchUp()
	costs[startPhase] = h.measure(func() {
		launch()
		for _, s := range h.replicas {
			s.awaitWorld(h.t, h.world)
		}
	})
	costs[idlePhase] = h.measure(func() { time.Sleep(idleFor) })
	costs[changePhase] = h.measure(h.changeEndpoints)
	costs[returnPhase] = h.measure(h.restartAndCatchUp)
	return costs
}

func (h *herd) restartAndCatchUp() {
	h.restarts++
	news := h.restart(h.t, h.restarts)
	for _, s := range h.replicas {
		s.awaitAnswer(h.t, news)
	}
}

// changeEndpoints makes one endpoint of one Service after another unready, and waits until each replica has the last change.
func (h *herd) changeEndpoints() {
	var last question
	ticks := time.Tick(time.Second / changesPerSecond)
	for range changeCount {
		<-ticks
		// The last Service is left as it is, for awaitWorld.
		s, lap := nthHeadless(h.changed%(h.headless()-1)), h.changed/(h.headless()-1)
		h.changed++
		addrs := s.addrs()
		slice, unready := s.slice(0, addrs), lap%len(addrs)
		slice.Endpoints[unready].Conditions.Ready = new(false)
		h.MustUpdate(h.t, slice)
		last = addressQuestion(s.fqdn(), append(addrs[:unready], addrs[unready+1:]...)...)
	}
	for _, s := range h.replicas {
		s.awaitAnswer(h.t, last)
	}
}

func (h *herd) measure(during func()) cost {
	api, etcd := h.child("kube-apiserver"), h.child("etcd")
	h.settle(api)
	const resetPeak = "5"
	h.t.must(os.WriteFile(api.procFile("clear_refs"), []byte(resetPeak), 0))
	apiCPU := api.cpuTime(h.t)
	c := cost{cpu: -etcd.cpuTime(h.t), requests: -h.requests(), bytes: -h.bytesRead()}

	during()
	if now := h.child("kube-apiserver"); now.pid != api.pid {
		api, apiCPU = now, 0
	}
	c.cpu += api.cpuTime(h.t) - apiCPU + etcd.cpuTime(h.t)
	c.bytes += h.bytesRead() // before the scrape adds to it
	c.peakMiB, c.requests = api.peakRSS(h.t), c.requests+h.requests()
	progress("%d replicas: %v, %.0f requests, %.0f bytes", len(h.replicas), c, c.requests, c.bytes)
	return c
}

// settle has the API server return the garbage of the phase before, which would count as the next one's memory and CPU time.
func (h *herd) settle(api *server) {
	const settledMiB = 5
	last := math.Inf(1)
	h.t.await(3*time.Second, patience, func() error {
		h.collectGarbage()
		now, err := fieldMiB(api.readProc(h.t, "status"), "VmRSS")
		if fall := last - now; fall > settledMiB {
			err = fmt.Errorf("the API server's memory is still falling, by %.0f MiB", fall)
		}
		last = now
		return err
	})
}

func (h *herd) collectGarbage() {
	const path = "/debug/pprof/heap"
	config := h.NewUser(h.t, append([]rbac.PolicyRule{{Verbs: []string{"get"}, NonResourceURLs: []string{path}}}, kubeapi.StockRole...)...).Config
	client, err := rest.HTTPClientFor(config)
	h.t.must(err)
	response, err := client.Get(strings.TrimSuffix(config.Host, "/") + path + "?gc=1")
	h.t.must(err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		h.t.Fatalf("%s: %s: %s", path, response.Status, body)
	}
}

// child returns the process of a program that this one has started. envtest does not tell its id.
func (h *herd) child(program string) *server {
	files, err := filepath.Glob("/proc/[0-9]*/status")
	h.t.must(err)
	for _, file := range files {
		text, _ := os.ReadFile(file) // that process may have ended
		if status := string(text); field(status, "Name") == program && field(status, "PPid") == fmt.Sprint(os.Getpid()) {
			pid, err := fieldNumber(status, "Pid")
			h.t.must(err)
			return &server{name: program, pid: int(pid)}
		}
	}
	h.t.Fatalf("%s is not running", program)
	return nil
}

// requests counts those that the API server has responded to.
func (h *herd) requests() (sum float64) {
	const name = "coredns_kubernetes_rest_client_requests_total"
	for _, s := range h.replicas {
		all, found := s.Metric(name)
		if !found {
			h.t.Fatalf("%s has no %s", s.name, name)
		}
		unanswered, _ := s.Metric(name, `code="<error>"`)
		sum += all - unanswered
	}
	return sum
}

func (h *herd) bytesRead() (sum float64) {
	for _, s := range h.replicas {
		sum += s.bytesRead(h.t)
	}
	return sum
}
