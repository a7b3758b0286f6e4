// Package coredns runs the built binary, and observes it as its users and operators do.
package coredns

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience is how long a test waits for anything. It is reached only when the test fails.
const patience = time.Minute

// Eventually waits until check returns nil, and otherwise fails with its last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	EventuallyAfter(t, 0, check)
}

// EventuallyAfter is Eventually for what the product may put off for so long by design.
func EventuallyAfter(t testing.TB, delay time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(delay + patience); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// Process is a running CoreDNS.
type Process struct {
	// Client asks the listener at {dns}.
	Client
	// Dir is the working directory, which holds the Corefile.
	Dir string
	// Env is the whole environment. No variable of the developer's may lead it to a real cluster, cloud or proxy.
	Env []string

	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
	killed sync.Once
	ports  *strings.Replacer
	// addsExpress is set when the tests of other subjects are run with express too.
	addsExpress bool

	mu     sync.Mutex // guards output
	output bytes.Buffer
}

// New prepares a Process. In its Corefile {dns}, {dns2}, {ready}, {health}, {metrics} and {admin} stand for free ports.
func New(t testing.TB) *Process {
	t.Helper()
	var pairs []string
	for _, name := range []string{"{dns}", "{dns2}", "{ready}", "{health}", "{metrics}", "{admin}"} {
		pairs = append(pairs, name, FreePort(t))
	}
	p := &Process{t: t, Dir: t.TempDir(), ports: strings.NewReplacer(pairs...), exited: make(chan struct{})}
	p.Client = p.ClientOf("{dns}")
	return p
}

// ClientOf returns a client of the listener on a port such as "{dns2}".
func (p *Process) ClientOf(port string) Client { return Client{T: p.t, Addr: p.addr(port)} }

func (p *Process) addr(port string) string {
	return net.JoinHostPort("127.0.0.1", p.ports.Replace(port))
}

// WriteFile writes a file in Dir in one step, as the kubelet updates a ConfigMap.
func (p *Process) WriteFile(name, text string) {
	p.t.Helper()
	if name == "Corefile" && p.addsExpress {
		text = withExpress(text)
	}
	path, temporary := filepath.Join(p.Dir, name), filepath.Join(p.Dir, ".new")
	err := errors.Join(
		os.MkdirAll(filepath.Dir(path), 0o700),
		os.WriteFile(temporary, []byte(p.ports.Replace(text)), 0o600),
		os.Rename(temporary, path))
	if err != nil {
		p.t.Fatal(err)
	}
}

// Start runs the binary on the Corefile, and waits until it listens.
func (p *Process) Start(binary, corefile string) *Process {
	p.t.Helper()
	p.Launch(binary, corefile)
	p.AwaitStart()
	return p
}

// AwaitStart waits for the version, which CoreDNS prints once it listens.
func (p *Process) AwaitStart() {
	p.t.Helper()
	p.AwaitLog("CoreDNS-", 1)
}

// Launch is Start without the wait.
func (p *Process) Launch(binary, corefile string) {
	p.t.Helper()
	p.addsExpress = os.Getenv("FLEETDNS_EXPRESS") != "" && binary == os.Getenv("FLEETDNS_BINARY")
	p.WriteFile("Corefile", corefile)
	cmd := exec.Command(binary, "-conf", "Corefile")
	cmd.Dir, cmd.Env = p.Dir, append([]string{}, p.Env...)
	p.Run(cmd)
}

// Run starts any command that runs CoreDNS, and ends it with the test.
func (p *Process) Run(cmd *exec.Cmd) {
	p.t.Helper()
	p.cmd = cmd
	cmd.Stdout, cmd.Stderr = logWriter{p}, logWriter{p}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // AwaitExit reads the status
	}()
	p.t.Cleanup(func() {
		p.Kill()
		if log := p.Log(); strings.Contains(strings.ToLower(log), "panic") || strings.Contains(log, "DATA RACE") {
			p.t.Error("CoreDNS panicked or raced")
		}
		if p.t.Failed() {
			p.t.Logf("the log of CoreDNS at %s:\n%s", p.Addr, p.Log())
		}
	})
}

// Kill ends the process with no chance to clean up, and waits until it has gone.
func (p *Process) Kill() {
	p.killed.Do(func() { _ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }) // it may have exited
	<-p.exited
}

type logWriter struct{ p *Process }

func (w logWriter) Write(text []byte) (int, error) {
	w.p.mu.Lock()
	defer w.p.mu.Unlock()
	return w.p.output.Write(text)
}

// Log returns all output so far.
func (p *Process) Log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// AwaitLog waits until the log holds the text count times.
func (p *Process) AwaitLog(text string, count int) {
	p.t.Helper()
	Eventually(p.t, func() error {
		exited := false
		select {
		case <-p.exited:
			exited = true
		default:
		}
		if strings.Count(p.Log(), text) >= count {
			return nil
		}
		if exited {
			p.t.Fatalf("CoreDNS exited without logging %q", text)
		}
		return fmt.Errorf("%q is not in the log %d times", text, count)
	})
}

// AwaitExit returns the exit status.
func (p *Process) AwaitExit() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatal("CoreDNS is still running")
	}
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
}

// Reload has the process take a new Corefile at once, and waits until it has.
func (p *Process) Reload(corefile string) {
	p.t.Helper()
	p.reload(corefile, "Reloading complete")
}

// FailToReload is Reload for a Corefile that must be refused.
func (p *Process) FailToReload(corefile string) {
	p.t.Helper()
	p.reload(corefile, "[ERROR] SIGUSR1")
}

func (p *Process) reload(corefile, outcome string) {
	p.t.Helper()
	before := strings.Count(p.Log(), outcome)
	p.WriteFile("Corefile", corefile)
	p.askForReload()
	p.AwaitLog(outcome, before+1)
}

// askForReload repeats its signal until CoreDNS has taken it. CoreDNS starts to listen for
// signals on a goroutine of its own, so one that comes just after the start can be lost.
func (p *Process) askForReload() {
	p.t.Helper()
	const taken, repeatAfter = "SIGUSR1: Reloading", 10 * time.Second
	before := strings.Count(p.Log(), taken)
	var sent time.Time
	Eventually(p.t, func() error {
		if strings.Count(p.Log(), taken) > before {
			return nil
		}
		if time.Since(sent) > repeatAfter {
			p.Signal(syscall.SIGUSR1)
			sent = time.Now()
		}
		return errors.New("CoreDNS does not take SIGUSR1")
	})
}
