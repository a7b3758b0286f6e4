package lifecycle

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"go.uber.org/goleak"
)

// The tests run real instances, of a server type that listens on nothing.
const serverType = "socketless"

type socketless struct{}

func (socketless) MakeServers() ([]caddy.Server, error) { return nil, nil }

func (socketless) InspectServerBlocks(_ string, blocks []caddyfile.ServerBlock) ([]caddyfile.ServerBlock, error) {
	return blocks, nil
}

// setUp is the set-up function of the directive "ours", which is given the stanza's argument.
var setUp func(c *caddy.Controller, name string)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard)
	caddy.Quiet = true
	caddy.RegisterServerType(serverType, caddy.ServerType{
		Directives: func() []string { return []string{"other", "ours", "broken", "failing"} },
		NewContext: func(*caddy.Instance) caddy.Context { return socketless{} },
	})
	for name, action := range map[string]caddy.SetupFunc{
		"other":  func(*caddy.Controller) error { return nil },
		"broken": func(*caddy.Controller) error { return errors.New("cannot be set up") },
		"failing": func(c *caddy.Controller) error {
			c.OnStartup(func() error { return errors.New("cannot start") })
			return nil
		},
		"ours": func(c *caddy.Controller) error {
			c.Next()
			setUp(c, c.RemainingArgs()[0])
			return nil
		},
	} {
		caddy.RegisterPlugin(name, caddy.Plugin{ServerType: serverType, Action: action})
	}
	goleak.VerifyTestMain(m)
}

// corefileOf returns a server block for each body.
func corefileOf(bodies ...string) caddy.Input {
	var text []byte
	for i, body := range bodies {
		text = fmt.Appendf(text, "zone%d {\n%s\n}\n", i, body)
	}
	return caddy.CaddyfileInput{Filepath: "Corefile", ServerTypeName: serverType, Contents: text}
}

type server struct {
	testing.TB
	*caddy.Instance
}

func start(t testing.TB, bodies ...string) *server {
	t.Helper()
	instance, err := caddy.Start(corefileOf(bodies...))
	if err != nil {
		t.Fatal(err)
	}
	return &server{t, instance}
}

func (s *server) reload(succeeds bool, bodies ...string) {
	s.Helper()
	var err error
	if s.Instance, err = s.Restart(corefileOf(bodies...)); (err == nil) != succeeds {
		s.Fatalf("the reload gave %v", err)
	}
}

func (s *server) exit() {
	s.ShutdownCallbacks()
	_ = s.Stop() // it has no listener that could fail
}

// recordEvents has each stanza note its start and stop. expect checks those since its last call.
func recordEvents(t *testing.T) (expect func(want ...string)) {
	var events []string
	setUp = func(c *caddy.Controller, name string) {
		Run(c, func() (stop func()) {
			events = append(events, "start "+name)
			return func() { events = append(events, "stop "+name) }
		})
	}
	return func(want ...string) {
		t.Helper()
		if !slices.Equal(events, want) {
			t.Errorf("got %q, want %q", events, want)
		}
		events = nil
	}
}

func TestSuccessorStartsBeforeTheOldStops(t *testing.T) {
	expect := recordEvents(t)
	s := start(t, "ours a", "ours b")
	expect("start a", "start b")
	s.reload(true, "ours c")
	expect("start c", "stop a", "stop b")
	s.exit()
	expect("stop c")
	s.exit()
	expect()
}

func TestFailedReloadStopsOnlyWhatItStarted(t *testing.T) {
	expect := recordEvents(t)
	s := start(t, "other")
	defer s.exit()
	s.reload(false, "ours a", "ours b\nfailing")
	expect("start a", "start b", "stop a", "stop b")

	s.reload(true, "ours c")
	expect("start c")
	s.reload(false, "ours d\nbroken")
	expect()
	s.reload(false, "ours e\nfailing")
	expect("start e", "stop e")
	s.reload(true, "other")
	expect("stop c")
}

func TestStanzasRunThroughLameduck(t *testing.T) {
	expect := recordEvents(t)
	s := start(t, "ours a")
	s.reload(false, "broken")
	for _, shutdown := range s.OnShutdown {
		if err := shutdown(); err != nil {
			t.Fatal(err)
		}
	}
	expect("start a")
	s.exit()
	expect("stop a")
}

func TestWaitsOverlapAfterAllHaveStarted(t *testing.T) {
	const count = 3
	var started int
	var arrived sync.WaitGroup
	arrived.Add(count)
	seen := make(chan int, 2*count)
	setUp = func(c *caddy.Controller, _ string) {
		Run(c, func() (stop func()) { started++; return func() {} })
		AfterAll(c, "ours", func() {
			arrived.Done()
			arrived.Wait() // never returns if the waits take turns
			seen <- started
		})
	}
	start(t, slices.Repeat([]string{"ours a"}, count)...).exit()

	if len(seen) != count {
		t.Fatalf("%d waits ended before the start did, want %d", len(seen), count)
	}
	for range count {
		if got := <-seen; got != count {
			t.Errorf("a wait began when %d stanzas had started", got)
		}
	}
}

func TestSibling(t *testing.T) {
	imported := filepath.Join(t.TempDir(), "imported")
	if err := os.WriteFile(imported, []byte("\nother\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var places []string
	setUp = func(c *caddy.Controller, name string) {
		if place, found := Sibling(c, "other"); found {
			places = append(places, fmt.Sprint(name, " ", place))
		}
	}
	s := start(t, "ours a\nother", "ours b", "ours c\nimport "+imported)
	defer s.exit()
	s.reload(true, "ours d", "other\nours e")
	if got, want := strings.Join(places, ", "), "a Corefile:3, c "+imported+":2, e Corefile:5"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// live takes so many stanzas through a start, a reload that fails, one that succeeds, and the exit.
func live(t testing.TB, blocks int) {
	var registry Registry[string, string]
	setUp = func(c *caddy.Controller, name string) {
		Sibling(c, "other")
		registry.Find(name)
		Run(c, func() (stop func()) { return registry.Add(name, name) })
		AfterAll(c, "ours", func() {})
	}
	bodies := slices.Repeat([]string{"ours same"}, blocks)
	s := start(t, bodies...)
	s.reload(false, append(bodies, "failing")...)
	s.reload(true, bodies...)
	s.exit()
}

func TestWorkIsLinearInServerBlocks(t *testing.T) {
	allocations := func(blocks int) float64 { return testing.AllocsPerRun(1, func() { live(t, blocks) }) }
	if few, many := allocations(100), allocations(400); many > 4.5*few {
		t.Errorf("100 blocks take %.0f allocations, and 400 take %.0f", few, many)
	}
}

func BenchmarkServerBlocks(b *testing.B) {
	for _, blocks := range []int{1000, 4000} {
		b.Run(fmt.Sprint(blocks), func(b *testing.B) {
			for b.Loop() {
				live(b, blocks)
			}
		})
	}
}
