package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// server is a DNS server that listens at {dns}, whether CoreDNS or another.
type server struct {
	*coredns.Process
	name string
	pid  int
	// pprof is the URL of its profiles, if it is to be profiled.
	pprof string
}

// launch runs a command on the cores, such as "0,1", with only the given environment. Its configuration is in the file "conf".
func launch(t *scope, name, cores, config string, env []string, command ...string) *server {
	s := &server{Process: coredns.New(t), name: name}
	s.WriteFile("conf", config)
	cmd := exec.Command(program("taskset"), append([]string{"--cpu-list", cores}, command...)...)
	cmd.Dir, cmd.Env = s.Dir, append([]string{}, env...)
	s.Run(cmd)
	s.pid = cmd.Process.Pid // taskset replaces itself with the command
	return s
}

// launchCoreDNS runs a build with one server block around the lines.
func (b *bench) launchCoreDNS(t *scope, x build, lines ...string) *server {
	profiled := x.name == oursName && b.profileDir != ""
	corefile := ".:{dns} {\nbind 127.0.0.1\n" + strings.Join(lines, "\n")
	if x.express {
		corefile += "\nexpress"
	}
	cores := fmt.Sprint(b.machine.serverCore)
	if x.bothCores {
		cores += fmt.Sprint(",", b.machine.loadCore)
	}
	if profiled {
		corefile += "\npprof 127.0.0.1:{health}"
	}
	s := launch(t, x.name, cores, corefile+"\n}\n", x.env, x.path, "-conf", "conf")
	if profiled {
		s.pprof = "http://" + s.ClientOf("{health}").Addr + "/debug/pprof/"
	}
	return s
}

func (s *server) port() string { return s.Addr[strings.LastIndex(s.Addr, ":")+1:] }

// awaitAnswer waits until the server gives the right answer to a question.
func (s *server) awaitAnswer(t *scope, q question) *server {
	t.await(5*time.Millisecond, patience, func() error {
		if _, err := os.Stat(s.procFile("stat")); err != nil {
			t.Fatalf("%s has exited", s.name)
		}
		return s.verify(q)
	})
	return s
}

func (s *server) procFile(name string) string { return fmt.Sprintf("/proc/%d/%s", s.pid, name) }

func (s *server) readProc(t *scope, name string) string {
	text, err := os.ReadFile(s.procFile(name))
	if err != nil {
		t.Fatalf("%s has exited: %v", s.name, err)
	}
	return string(text)
}

// cpuTime is that of the server's process group, since NSD answers in a child process.
func (s *server) cpuTime(t *scope) (total time.Duration) {
	s.readProc(t, "stat")
	files, err := filepath.Glob("/proc/[0-9]*/stat")
	t.must(err)
	for _, file := range files {
		stat, err := os.ReadFile(file)
		if err != nil {
			continue // that process has just ended
		}
		group, used, err := parseStat(string(stat))
		if t.must(err); group == s.pid {
			total += used
		}
	}
	return total
}

// peakRSS is the kernel's own high-water mark, in MiB.
func (s *server) peakRSS(t *scope) float64 {
	peak, err := fieldMiB(s.readProc(t, "status"), "VmHWM")
	t.must(err)
	return peak
}

// watchAnonymous samples anonymous memory, of which the kernel keeps no peak, until the function is called
// or the scope ends. The peak is in MiB.
func (s *server) watchAnonymous(t *scope) (peak func() float64) {
	quit, found := make(chan struct{}), make(chan float64, 1)
	go func() {
		most := 0.0
		defer func() { found <- most }()
		for ticks := time.Tick(10 * time.Millisecond); ; {
			status, _ := os.ReadFile(s.procFile("status")) // peakRSS reports a server that has gone
			now, _ := fieldMiB(string(status), "RssAnon")
			most = max(most, now)
			select {
			case <-ticks:
			case <-quit:
				return
			case <-t.ctx.Done():
				return
			}
		}
	}()
	return func() float64 {
		close(quit)
		return <-found
	}
}
