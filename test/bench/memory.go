package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// burst is load for long enough that the heap grows to where it is collected.
const burst = time.Second

// memoryRounds is what the rounds of the memory row add to.
type memoryRounds struct {
	rss, anonymous, start result
	// These are for a start from a snapshot. Stock has none, so its series is its usual start.
	snapshotStart, snapshotRSS result
	// relists counts the restarts after which a server read the cluster again.
	relists map[string]int
}

func (b *bench) memory(t *scope) []result {
	m := memoryRounds{
		rss:           result{title: "Peak RSS: start, reload, API server restart", unit: "MiB"},
		anonymous:     result{title: "Peak anonymous memory, the same", unit: "MiB"},
		start:         result{title: "Start to first answer", unit: "s"},
		snapshotStart: result{title: "Start to first answer, from a snapshot", unit: "s"},
		snapshotRSS:   result{title: "Peak RSS: start from a snapshot, sync, write", unit: "MiB"},
		relists:       map[string]int{},
	}
	for round := range b.slowRounds {
		t.within(func(t *scope) { b.memoryRound(t, &m, round) })
		t.within(func(t *scope) { b.snapshotRound(t, &m) })
	}
	for _, seconds := range m.start.values(stockName) {
		m.snapshotStart.add(stockName, seconds)
	}
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(m.relists)) {
		counts = append(counts, fmt.Sprint(name, " ", m.relists[name]))
	}
	m.rss.note = fmt.Sprintf("Of %d restarts of the API server, these led to a new list: %s.", b.slowRounds, strings.Join(counts, ", "))
	return []result{
		m.rss.comparing(atMost(128), better(plainName, noTarget), better(stockName, noTarget)),
		m.anonymous.comparing(better(plainName, noTarget), better(stockName, 4)),
		m.start.comparing(better(stockName, noTarget)),
		m.snapshotStart.comparing(better(stockName, 1)),
		m.snapshotRSS.comparing(atMost(128)),
	}
}

// memoryRound takes new processes through a start, a reload and one shared restart, with load after each.
func (b *bench) memoryRound(t *scope, m *memoryRounds, round int) {
	type watched struct {
		*server
		anonymous func() float64
		// listBytes is what it read at its start, and readBytes what it had read before the restart.
		listBytes, readBytes float64
	}
	c, source := b.connect(t)
	l, length := c.clusterIPLoad(t), min(burst, b.duration)
	var all []watched
	for _, x := range inTurn(b.builds(), round) {
		launched := time.Now()
		s := watched{server: b.launchCoreDNS(t, x, kubeadmChain(x, source))}
		s.anonymous = s.watchAnonymous(t)
		s.awaitWorld(t, c.world)
		m.start.add(s.name, time.Since(launched).Seconds())
		s.listBytes = s.bytesRead(t)
		l.apply(t, s.server, length)

		s.Signal(syscall.SIGUSR1)
		s.AwaitLog("Reloading complete", 1)
		l.apply(t, s.server, length)
		s.readBytes = s.bytesRead(t)
		all = append(all, s)
	}

	news := c.restart(t, round)
	for _, s := range all {
		s.awaitAnswer(t, news)
	}
	for _, s := range all {
		l.apply(t, s.server, length)
		m.rss.add(s.name, s.peakRSS(t))
		m.anonymous.add(s.name, s.anonymous())
		relists := m.relists[s.name]
		if s.bytesRead(t)-s.readBytes > s.listBytes/2 {
			relists++
		}
		m.relists[s.name] = relists
	}
}

// snapshotRound starts our build from the file that an earlier process has left. The API server
// is up, as it is for stock's start, so the sync competes with the first answer and then replaces the file's data.
func (b *bench) snapshotRound(t *scope, m *memoryRounds) {
	c, source := b.connect(t)
	x, file := b.ours[0], filepath.Join(t.TempDir(), "snapshot")
	corefile := kubeadmChain(x, source+"\nsnapshot "+file)
	awaitFileAfter := func(moment time.Time) {
		t.await(50*time.Millisecond, patience, func() error {
			info, err := os.Stat(file)
			if err == nil && !info.ModTime().After(moment) {
				return fmt.Errorf("%s has not been written again", file)
			}
			return err
		})
	}
	t.within(func(t *scope) {
		b.launchCoreDNS(t, x, corefile)
		awaitFileAfter(time.Time{})
	})

	l, length := c.clusterIPLoad(t), min(burst, b.duration)
	launched := time.Now()
	s := b.launchCoreDNS(t, x, corefile).awaitWorld(t, c.world)
	m.snapshotStart.add(s.name, time.Since(launched).Seconds())
	s.AwaitLog("Answering from the snapshot", 1)
	l.apply(t, s, length)
	awaitFileAfter(launched)
	l.apply(t, s, length)
	m.snapshotRSS.add(s.name, s.peakRSS(t))
}

// restart returns a question that only a server which has caught up can answer.
func (c largeCluster) restart(t *scope, round int) question {
	// As in any live cluster, etcd has moved on from the watchers' versions. So they cannot resume, and must list.
	c.MustCreate(t, &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Namespace: namespaceName(0), GenerateName: "activity-"}})
	t.must(c.RestartAPIServer())
	news := service{name: fmt.Sprint("news-", round), namespace: namespaceName(0), clusterIP: core.ClusterIPNone, endpoints: 1}
	t.must(c.add(t.ctx, news))
	return news.addressQuestion()
}

// bytesRead counts what came from files and streams. Questions over UDP are not in it.
func (s *server) bytesRead(t *scope) float64 {
	bytes, err := fieldNumber(s.readProc(t, "io"), "rchar")
	t.must(err)
	return bytes
}
