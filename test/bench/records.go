package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	discovery "k8s.io/api/discovery/v1"
)

const (
	searchNames = 30_000
	// slicesPerSecond change during each row of this file.
	slicesPerSecond = 20
)

func (w world) clusterIPLoad(t *scope) load {
	return newLoad(t, "clusterip", w.withClusterIP(), func(i int) question { return nthWithClusterIP(i).addressQuestion() })
}

func (b *bench) clusterIP(t *scope) []result {
	return b.againstPeers(t, "ClusterIP A", b.world().clusterIPLoad(t), 7)
}

func (b *bench) headless(t *scope) []result {
	l := newLoad(t, "headless", b.world().headless(), func(i int) question { return nthHeadless(i).addressQuestion() })
	return b.againstPeers(t, "headless A, 15 addresses", l, 10)
}

func (b *bench) srv(t *scope) []result {
	l := newLoad(t, "srv", b.world().headless(), func(i int) question { return nthHeadless(i).srvQuestion() })
	return b.againstPeers(t, "SRV, 15 targets with glue", l, 15)
}

func (b *bench) nxdomain(t *scope) []result {
	return b.againstPeers(t, "NXDOMAIN from the search path", newLoad(t, "nxdomain", searchNames, b.world().searchQuestion), 6)
}

func (b *bench) againstPeers(t *scope, title string, l load, timesStock float64) []result {
	c, servers := b.serveCluster(t)
	servers = b.withPeers(t, servers, l)
	defer c.keepChanging(t)()
	r := b.cpuPerAnswer(t, title, entrants(servers, l))
	return []result{r.comparing(better(plainName, noTarget), better(stockName, timesStock), better(nsdName, 1), within(floorName, 1.1))}
}

// unique asks for cluster names that never come again, so that express can reuse nothing.
func (b *bench) unique(t *scope) []result {
	c, servers := b.serveCluster(t)
	defer c.keepChanging(t)()
	r := b.cpuPerAnswer(t, "cluster names that never repeat", entrants(servers, newEndlessLoad(t, "unique", c.searchQuestion)))
	return []result{r.comparing(better(plainName, 1), better(stockName, noTarget))}
}

// endpoint asks for every endpoint of the wide Service, and for every endpoint of one usual Service.
// It is about the index, so it leaves express out.
func (b *bench) endpoint(t *scope) []result {
	const small = "ours, Service of 15"
	c, source := b.connect(t)
	var servers []*server
	for _, x := range b.buildsWithoutExpress() {
		servers = append(servers, b.launchCoreDNS(t, x, kubeadmChain(x, source)).awaitWorld(t, c.world))
	}
	all := append(entrants(servers, newLoad(t, "endpoint-5000", wideEndpoints, wideService.endpointQuestion)),
		entrant{small, servers[0], newLoad(t, "endpoint-15", usualEndpoints, nthHeadless(0).endpointQuestion)})
	r := b.cpuPerAnswer(t, "one endpoint of 5,000, without express", all)
	return []result{r.comparing(within(small, 1.2), better(stockName, noTarget))}
}

// keepChanging rewrites the slices of random Services until stop is called. Each gets another topology zone for
// an endpoint, which no answer shows. So the replies can still be checked, and all that depend on the slice are built again.
func (c largeCluster) keepChanging(t *scope) (stop func()) {
	ctx, cancel := context.WithCancel(t.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		random := rand.New(rand.NewPCG(uint64(time.Now().Unix()), 0))
		for ticks := time.Tick(time.Second / slicesPerSecond); ctx.Err() == nil; <-ticks {
			if err := c.Update(ctx, movedSlice(nthService(random.IntN(c.services)), random)); err != nil && ctx.Err() == nil {
				t.Error(err)
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func movedSlice(s service, random *rand.Rand) *discovery.EndpointSlice {
	slice := s.slice(0, s.addrs())
	slice.Endpoints[0].Zone = new(fmt.Sprint("zone-", random.Uint32()))
	return slice
}
