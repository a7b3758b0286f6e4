package snapshot

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// sample stands for the files that are out there. It must never be changed.
var sample = File{Path: "testdata/version-1.snapshot", MaxAge: math.MaxInt64}

var sampleOrigin = Origin{
	Server: "https://10.96.0.1:443", Labels: "dns!=hidden", NamespaceLabels: "team",
	Authorities: []string{"9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"},
}

func addrs(texts ...string) (parsed []netip.Addr) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

func inShop(name string) index.Key { return index.Key{Namespace: "shop", Name: name} }

func sampleObjects() map[index.Kind][]index.Object {
	portless := []index.Port{{Number: index.NoPort}}
	at := addrs("10.244.0.5", "10.244.0.6", "fd00:10:244::9", "10.245.0.5")
	return map[index.Kind][]index.Object{
		index.Namespaces: {&index.Namespace{Key: index.Key{Name: "shop"}}},
		index.Services: {
			&index.Service{Key: inShop("db"), Headless: true, Ports: portless},
			&index.Service{Key: inShop("mail"), ExternalName: true, Alias: "example.org.", Ports: portless},
			&index.Service{
				Key: inShop("web"), ClusterIPs: addrs("10.96.0.20", "fd00:10:96::20"),
				Ports: []index.Port{{Name: "http", Protocol: "tcp", Number: 80}}, External: []string{"192.0.2.7", "lb.example.org"},
			},
		},
		index.Slices: {
			index.NewSlice(index.Slice{Key: inShop("db-1"), Service: "db", Ports: []index.Port{{Name: "sql", Protocol: "tcp", Number: 5432}}},
				[]index.Endpoint{{Addr: at[0], Name: "db-0", IsHostname: true, Zone: "east"}, {Addr: at[1], Name: "db-x7k2p"}}),
			index.NewSlice(index.Slice{Key: inShop("orphan-1"), Service: "orphan", Ports: portless}, []index.Endpoint{{Addr: at[2]}}),
		},
		index.Pods: {&index.Pod{
			Key: inShop("db-0"), Addrs: addrs("10.244.0.5", "fd00:10:244::5"), Labels: index.NewLabels(map[string]string{"app": "db"}), Terminating: true,
		}},
		index.Imports: {&index.Service{Key: inShop("cart"), Headless: true, Ports: []index.Port{}}},
		index.ImportSlices: {index.NewSlice(
			index.Slice{Key: inShop("cart-west-1"), Service: "cart", Cluster: "west", Ports: []index.Port{{Protocol: "udp", Number: 53}}},
			[]index.Endpoint{{Addr: at[3]}})},
	}
}

func objectsOf(data *index.Snapshot) map[index.Kind][]index.Object {
	objects := map[index.Kind][]index.Object{}
	for kind := range data.SyncedKinds().All() {
		objects[kind] = slices.SortedFunc(data.Objects(kind), func(a, b index.Object) int {
			return strings.Compare(a.ObjectKey().String(), b.ObjectKey().String())
		})
	}
	return objects
}

func indexOf(objects map[index.Kind][]index.Object) *index.Index {
	x := index.New()
	x.Update(func(d *index.Draft) {
		for kind, list := range objects {
			d.Replace(kind, list)
		}
	})
	return x
}

func mustRestore(t testing.TB, file File, kinds index.Kinds) *index.Snapshot {
	t.Helper()
	x := index.New()
	if err := file.Restore(x, sampleOrigin, kinds); err != nil {
		t.Fatal(err)
	}
	return x.Snapshot()
}

func newFile(t testing.TB) File {
	return File{Path: filepath.Join(t.TempDir(), "snapshot"), MaxAge: 24 * time.Hour}
}

func fileWith(t testing.TB, content []byte) File {
	t.Helper()
	file := File{Path: newFile(t).Path, MaxAge: sample.MaxAge}
	if err := os.WriteFile(file.Path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func zipped(text string) []byte {
	var buffer bytes.Buffer
	w, _ := gzip.NewWriterLevel(&buffer, gzip.BestSpeed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return buffer.Bytes()
}

// read returns a file as it is, and its text.
func read(t testing.TB, file File) (raw []byte, text string) {
	t.Helper()
	raw, err := os.ReadFile(file.Path)
	if err != nil {
		t.Fatal(err)
	}
	r, err := gzip.NewReader(bytes.NewReader(raw))
	if err != nil {
		t.Fatal(err)
	}
	content, err := io.ReadAll(r)
	if err != nil {
		t.Fatal(err)
	}
	return raw, string(content)
}

func expectRefusal(t *testing.T, file File, origin Origin, want string) {
	t.Helper()
	x := index.New()
	if err := file.Restore(x, origin, index.AllKinds); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
	x.Update(func(d *index.Draft) { d.Replace(index.Pods, nil) })
	if data := x.Snapshot(); data.Restored() || data.SyncedKinds() != index.KindsOf(index.Pods) || data.Count(index.Namespaces) > 0 {
		t.Errorf("a part of a file that is refused with %q is in the index", want)
	}
}

func TestVersion1IsReadWhole(t *testing.T) {
	data := mustRestore(t, sample, index.AllKinds)
	got := objectsOf(data)
	for kind, want := range sampleObjects() {
		if !reflect.DeepEqual(got[kind], want) {
			t.Errorf("the objects of kind %s differ", kind)
		}
	}
	if want := time.Date(2026, 1, 2, 3, 4, 5, 678e6, time.UTC); !data.AsOf.Equal(want) {
		t.Errorf("it is as of %s, want %s", data.AsOf, want)
	}
}

func TestWhatIsWrittenIsVersion1(t *testing.T) {
	file, asOf := newFile(t), mustRestore(t, sample, index.AllKinds).AsOf
	if _, err := file.write(Content{Data: indexOf(sampleObjects()).Snapshot(), Origin: sampleOrigin, AsOf: asOf}); err != nil {
		t.Fatal(err)
	}
	_, got := read(t, file)
	_, want := read(t, sample)
	if !slices.Equal(slices.Sorted(strings.Lines(got)), slices.Sorted(strings.Lines(want))) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if info, err := os.Stat(file.Path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("others can read the file: %v, %v", info, err)
	}
}

// A field that is added to the index and not to the format would be lost at a restart.
func TestTheFormatKnowsEveryField(t *testing.T) {
	for object, want := range map[reflect.Type]int{reflect.TypeFor[index.Service](): 7, reflect.TypeFor[index.Slice](): 9, reflect.TypeFor[index.Pod](): 4} {
		if object.NumField() != want {
			t.Errorf("%s has changed: see to objects.go, and keep old files readable", object)
		}
	}
}

func TestOnlyWantedKindsAreRestored(t *testing.T) {
	wanted := index.KindsOf(index.Namespaces, index.Services)
	if data := mustRestore(t, sample, wanted); data.SyncedKinds() != wanted || data.Count(index.Pods) > 0 {
		t.Errorf("got the kinds %v", slices.Collect(maps.Keys(objectsOf(data))))
	}
}

func TestEveryCutAndEveryFlippedBitIsNoticed(t *testing.T) {
	raw, text := read(t, sample)
	isServed := func(raw []byte) bool {
		return fileWith(t, raw).Restore(index.New(), sampleOrigin, index.AllKinds) == nil
	}
	if !isServed(raw) {
		t.Fatal("the sample is not served")
	}
	for i := range raw {
		if isServed(raw[:i]) {
			t.Errorf("a cut after %d bytes goes unnoticed", i)
		}
		flipped := slices.Clone(raw)
		flipped[i] ^= 1 << (i % 8)
		if !isServed(flipped) {
			continue
		}
		if _, got := read(t, fileWith(t, flipped)); got != text {
			t.Errorf("a flipped bit in byte %d goes unnoticed", i)
		}
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	raw, text := read(t, sample)
	edited := func(old, with string) []byte { return zipped(strings.Replace(text, old, with, 1)) }
	for want, content := range map[string][]byte{
		"it is damaged: EOF":                   nil,
		"it is damaged: unexpected EOF":        raw[:len(raw)-1],
		"it is damaged: gzip: invalid header":  []byte(text),
		"it does not begin as a snapshot does": zipped("apiVersion: v1\n"),
		"version 2 of the format":              edited(`"version":1,"asOf":"`, `"version":2,"asOf":[],"x":"`),
		"it has no date":                       edited("asOf", "x"),
		"no kind of object that is needed":     edited("kinds", "x"),
		"line 3: an address is not valid":      edited("10.96.0.20", ""),
		"line 3: a port is not valid":          edited(":80}", ":65536}"),
		"line 6: an endpoint is not valid":     edited("db-x7k2p", strings.Repeat("x", 256)),
		"line 11: an object has no name":       zipped(text + `{"kind":"pod"}`),
		"line 11: invalid character":           zipped(text + "junk"),
		"token too long":                       zipped(text + strings.Repeat(" ", 2*maxLine)),
		"more than 256 MiB":                    bytes.Repeat(zipped(strings.Repeat("\n", 1<<20)), 257),
	} {
		expectRefusal(t, fileWith(t, content), sampleOrigin, want)
	}
	expectRefusal(t, File{Path: t.TempDir()}, sampleOrigin, "not a regular file")
}

func TestAge(t *testing.T) {
	file := newFile(t)
	for age, want := range map[time.Duration]string{25 * time.Hour: "too old", 23 * time.Hour: "", -time.Hour: "", -25 * time.Hour: "in the future"} {
		if _, err := file.write(Content{Data: indexOf(sampleObjects()).Snapshot(), Origin: sampleOrigin, AsOf: time.Now().Add(-age)}); err != nil {
			t.Fatal(err)
		}
		if want == "" {
			mustRestore(t, file, index.AllKinds)
		} else {
			expectRefusal(t, file, sampleOrigin, want)
		}
	}
}

func TestAFileThatWouldFillTheMemoryIsRefused(t *testing.T) {
	_, text := read(t, sample)
	var many strings.Builder
	for i := range 200_000 {
		fmt.Fprintf(&many, `{"kind":"service","name":"s%d"}`+"\n", i)
	}
	file := fileWith(t, zipped(text+many.String()))
	runtime.GC()
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(48 << 20))
	expectRefusal(t, file, sampleOrigin, "too large for the memory limit of 48 MiB")
}

func TestAHugeObjectHarmsNoOther(t *testing.T) {
	objects, file := sampleObjects(), newFile(t)
	huge := &index.Pod{Key: inShop("huge"), Addrs: addrs("10.0.0.1"), Labels: index.NewLabels(map[string]string{"a": strings.Repeat("x", maxLine)})}
	objects[index.Pods] = append(objects[index.Pods], huge)
	result, err := file.write(Content{Data: indexOf(objects).Snapshot(), Origin: sampleOrigin, AsOf: time.Now()})
	if err != nil || !slices.Equal(result.leftOut, []string{"pod shop/huge"}) {
		t.Fatalf("left out %q: %v", result.leftOut, err)
	}
	if !reflect.DeepEqual(objectsOf(mustRestore(t, file, index.AllKinds)), sampleObjects()) {
		t.Error("the other objects differ")
	}
}

// FuzzDecode starts behind the checksum. Whatever is accepted there must be written and read again.
func FuzzDecode(f *testing.F) {
	_, text := read(f, sample)
	head, objects, _ := strings.Cut(text, "\n")
	for line := range strings.Lines(objects) {
		f.Add(head, line)
	}
	f.Fuzz(func(t *testing.T, head, objects string) {
		first, second := index.New(), index.New()
		if sample.decode(strings.NewReader(head+"\n"+objects), first, sampleOrigin, index.AllKinds) != nil {
			return
		}
		var again bytes.Buffer
		if _, err := encode(&again, Content{Data: first.Snapshot(), Origin: sampleOrigin, AsOf: time.Now()}); err != nil {
			t.Fatal(err)
		}
		if err := sample.decode(&again, second, sampleOrigin, index.AllKinds); err != nil {
			t.Fatal(err)
		}
		for kind := range index.AllKinds.All() {
			if got, want := second.Snapshot().Count(kind), first.Snapshot().Count(kind); got != want {
				t.Errorf("%d objects of kind %s, want %d", got, kind, want)
			}
		}
	})
}
