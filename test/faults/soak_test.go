// The tag container is here only so that make lint covers this file.
//go:build linux && (soak || container)

package faults

import (
	"flag"
	"sync"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "for how long the soak starts new faults")

// catchUpWithin is how soon after the API server's return the answers must be current.
const catchUpWithin = 10 * time.Second

// noticeRestoreWithin is the same, after a restore of etcd.
const noticeRestoreWithin = 30 * time.Second

// TestSoak does all faults to one process at once, again and again.
func TestSoak(t *testing.T) {
	d := newDrill(t, e2e.OwnAPIServer(t))
	r, wide := d.addProxiedReplica(), d.wideService()
	r.Env = append(r.Env, kubeadmMemory)
	d.addAzuresync(r)
	d.start()
	d.awaitAzuresync(r)

	killAPIServer := func(restartFlags []string) {
		if took := d.killAPIServer(restartFlags); took > catchUpWithin {
			t.Errorf("catching up took %s, which is more than %s", took, catchUpWithin)
		}
	}

	// The faults of one lane act on the same thing, so they take turns.
	var seed uint64
	lanes := map[string][]func(){
		"API server": {
			func() { killAPIServer(withoutWatchCache) },
			func() { d.compactHistory(r, wide) },
			func() { d.stallWatches(map[*replica]func(){r: func() { r.proxy.Stall() }}) },
			d.serveOddObjects,
			d.restartFromSnapshot,
			func() {
				if took := d.restoreEtcd(func() { r.proxy.Stall() }); took > noticeRestoreWithin {
					t.Errorf("catching up with a restore took %s, which is more than %s", took, noticeRestoreWithin)
				}
			},
			func() { killAPIServer(withWatchCache) },
			func() { d.stallWatches(map[*replica]func(){r: r.proxy.Freeze}) },
		},
		"reloads":  {func() { d.reload(r, 50, func() {}) }},
		"flood":    {func() { d.flood(r) }},
		"clients":  {func() { d.crowdWithIdleClients(r) }},
		"upstream": {func() { d.misbehaveUpstream(r) }},
		"packets": {
			func() { d.garbleReplies(r) },
			func() { d.sendBadQueries(r) },
			func() { seed++; d.sendMutatedQueries(r, seed) },
			func() { d.sendBadStreams(r) },
		},
	}
	d.endure(func() {
		end := time.Now().Add(*soakTime)
		var running sync.WaitGroup
		for name, faults := range lanes {
			running.Go(func() {
				done := 0
				// However short the soak, each fault is done once.
				for ; !t.Failed() && (done < len(faults) || time.Now().Before(end)); done++ {
					faults[done%len(faults)]()
				}
				t.Logf("%s: %d rounds", name, done)
			})
		}
		running.Wait()
		d.awaitAzuresync(r)
	})
}
