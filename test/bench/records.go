package main

const (
	floorName, bareFloorName = "empty plugin", "empty plugin, no chain"

	// emptyPlugin gives every name one fixed address, and looks nothing up.
	emptyPlugin = "erratic {\ndrop 0\n}"
	emptyAddr   = "192.0.2.53"

	searchNames = 30_000
)

func (w world) clusterIPLoad(t *scope) load {
	return newLoad(t, "clusterip", w.withClusterIP(), func(i int) question { return nthWithClusterIP(i).addressQuestion() })
}

// clusterIP also measures the floor, in our binary. Its chain has no cache, since our answers bypass that.
func (b *bench) clusterIP(t *scope) []result {
	c, servers := b.serveCluster(t)
	all := entrants(servers, c.clusterIPLoad(t))

	fixed := newLoad(t, "floor", c.withClusterIP(), func(i int) question { return addressQuestion(nthWithClusterIP(i).fqdn(), emptyAddr) })
	for _, floor := range []struct{ name, chain string }{{floorName, chainHead}, {bareFloorName, ""}} {
		x := b.ours[0]
		x.name = floor.name
		all = append(all, entrant{x.name, b.launchCoreDNS(t, x, floor.chain, emptyPlugin).awaitAnswer(t, fixed.question(0)), fixed})
	}
	r := b.cpuPerAnswer(t, "ClusterIP A", all)
	return []result{r.comparing(better(stockName, 2), within(floorName, noTarget), within(bareFloorName, noTarget))}
}

func (b *bench) headless(t *scope) []result {
	l := newLoad(t, "headless", b.world().headless(), func(i int) question { return nthHeadless(i).addressQuestion() })
	return b.againstStock(t, "headless A, 15 addresses", l, 2)
}

func (b *bench) srv(t *scope) []result {
	l := newLoad(t, "srv", b.world().headless(), func(i int) question { return nthHeadless(i).srvQuestion() })
	return b.againstStock(t, "SRV, 15 targets with glue", l, 3)
}

func (b *bench) nxdomain(t *scope) []result {
	return b.againstStock(t, "NXDOMAIN from the search path", newLoad(t, "nxdomain", searchNames, b.world().searchQuestion), 2)
}

func (b *bench) againstStock(t *scope, title string, l load, target float64) []result {
	_, servers := b.serveCluster(t)
	return []result{b.cpuPerAnswer(t, title, entrants(servers, l)).comparing(better(stockName, target))}
}

// endpoint asks for every endpoint of the wide Service, and for every endpoint of one usual Service.
func (b *bench) endpoint(t *scope) []result {
	const small = "ours, Service of 15"
	_, servers := b.serveCluster(t)
	all := append(entrants(servers, newLoad(t, "endpoint-5000", wideEndpoints, wideService.endpointQuestion)),
		entrant{small, servers[0], newLoad(t, "endpoint-15", usualEndpoints, nthHeadless(0).endpointQuestion)})
	r := b.cpuPerAnswer(t, "one endpoint of 5,000", all)
	return []result{r.comparing(within(small, 1.2), better(stockName, noTarget))}
}
