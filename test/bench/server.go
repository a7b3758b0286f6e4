package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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

// launch runs a command on the cores, such as "0,1", with an empty environment. Its configuration is in the file "conf".
func launch(t *scope, name, cores, config string, command ...string) *server {
	s := &server{Process: coredns.New(t), name: name}
	return s.run(cores, config, nil, command...)
}

func (s *server) run(cores, config string, env []string, command ...string) *server {
	s.WriteFile("conf", config)
	cmd := exec.Command(program("taskset"), append([]string{"--cpu-list", cores}, command...)...)
	cmd.Dir, cmd.Env = s.Dir, append([]string{}, env...)
	s.Run(cmd)
	s.pid = cmd.Process.Pid // taskset replaces itself with the command
	return s
}

// launchCoreDNS runs a build with one server block around the lines.
func (b *bench) launchCoreDNS(t *scope, x build, lines ...string) *server {
	return b.runCoreDNS(&server{Process: coredns.New(t), name: x.name}, x, serverBlock(lines...))
}

func serverBlock(lines ...string) string {
	return ".:{dns} {\nbind 127.0.0.1\n" + strings.Join(lines, "\n") + "\n}\n"
}

// launchConverted runs stock with the lines as they are, and our builds with what their -convert makes of them.
func (b *bench) launchConverted(t *scope, x build, lines string) *server {
	s, corefile := &server{Process: coredns.New(t), name: x.name}, serverBlock(lines)
	if x.name != stockName {
		s.WriteFile("stock", corefile)
		converted, err := exec.CommandContext(t.ctx, x.path, "-convert", "-conf", filepath.Join(s.Dir, "stock")).Output()
		t.must(err)
		// The build says whether it has express.
		if corefile = expressLine.ReplaceAllString(string(converted), ""); x.afterConverting != nil {
			corefile = x.afterConverting(corefile)
		}
	}
	return b.runCoreDNS(s, x, corefile)
}

var expressLine = regexp.MustCompile(`(?m)^\s*express$`)

func (b *bench) runCoreDNS(s *server, x build, corefile string) *server {
	add := func(line string) { corefile = strings.Replace(corefile, "\nbind ", "\n"+line+"\nbind ", 1) }
	if x.express {
		add("express")
	}
	if x.name == oursName && b.profileDir != "" {
		add("pprof 127.0.0.1:{health}")
		s.pprof = "http://" + s.ClientOf("{health}").Addr + "/debug/pprof/"
	}
	cores := fmt.Sprint(b.machine.serverCore)
	if x.bothCores {
		cores += fmt.Sprint(",", b.machine.loadCore)
	}
	return s.run(cores, corefile, x.env, x.path, "-conf", "conf")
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
