package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const growthFactor = 10

// growth starts ours on manifests of the large cluster, and of one that is ten times its size.
func (b *bench) growth(t *scope) []result {
	type size struct {
		world
		suffix, dir string
	}
	usual, larger := b.world(), world{growthFactor * b.world().services}
	sizes := []size{{larger, "", larger.writeManifests(t)}, {usual, ", a tenth of the size", usual.writeManifests(t)}}

	at := fmt.Sprintf(" with %d Services from files", larger.services)
	start := result{title: "Start to first answer" + at, unit: "s"}
	anonymous := result{title: "Peak anonymous memory" + at, unit: "MiB"}
	for round := range b.slowRounds {
		for _, size := range inTurn(sizes, round) {
			for _, x := range inTurn(b.ours, round) {
				t.within(func(t *scope) {
					launched := time.Now()
					s := b.launchCoreDNS(t, x, kubeadmChain(x, "manifests "+size.dir))
					peak := s.watchAnonymous(t)
					s.awaitWorld(t, size.world)
					start.add(x.name+size.suffix, time.Since(launched).Seconds())
					anonymous.add(x.name+size.suffix, peak())
					for i := range size.namespaces() {
						t.must(s.verify(nthService(i * servicesPerNamespace).addressQuestion()))
					}
				})
			}
		}
	}
	linear := within(oursName+sizes[1].suffix, growthFactor)
	return []result{anonymous.comparing(linear), start.comparing(linear)}
}

// writeManifests writes a JSON List for each namespace, and returns their folder.
func (w world) writeManifests(t *scope) string {
	dir := t.TempDir()
	for n := range w.namespaces() {
		t.must(t.ctx.Err())
		var items []any
		for i := n * servicesPerNamespace; i < min((n+1)*servicesPerNamespace, w.services); i++ {
			for _, object := range nthService(i).objects() {
				items = append(items, object)
			}
		}
		var text bytes.Buffer
		t.must(json.NewEncoder(&text).Encode(map[string]any{"apiVersion": "v1", "kind": "List", "items": items}))
		t.must(os.WriteFile(filepath.Join(dir, namespaceName(n)+".json"), text.Bytes(), 0o600))
	}
	return dir
}
