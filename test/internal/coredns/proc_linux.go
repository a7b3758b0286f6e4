package coredns

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Footprint is what a process holds that it could leak.
type Footprint struct{ Goroutines, Sockets int }

// sockets returns the inodes of the open sockets.
func (p *Process) sockets() map[string]bool {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.cmd.Process.Pid)) // the pattern is well formed
	inodes := map[string]bool{}
	for _, file := range files {
		target, _ := os.Readlink(file) // it may have been closed since
		if inode, found := strings.CutPrefix(target, "socket:"); found {
			inodes[strings.Trim(inode, "[]")] = true
		}
	}
	return inodes
}

func (p *Process) footprint() Footprint {
	p.t.Helper()
	sockets := len(p.sockets())
	goroutines, found := p.Metric("go_goroutines")
	if !found || sockets == 0 {
		p.t.Fatal("cannot count goroutines and sockets")
	}
	return Footprint{int(goroutines), sockets}
}

// RestingFootprint waits for the sockets of the first probes to close, which would hide a small leak, and then measures.
func (p *Process) RestingFootprint() Footprint {
	p.t.Helper()
	p.AwaitExpress()
	Eventually(p.t, func() error {
		const stateField, inodeField, connected = 3, 9, "01"
		own := p.sockets()
		table, err := os.ReadFile("/proc/net/udp")
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); fields[stateField] == connected && own[fields[inodeField]] {
				return errors.New("a socket to an upstream stays open")
			}
		}
		return err
	})
	// A scrape takes a few goroutines itself, and not always as many.
	least := p.footprint()
	for range 4 {
		next := p.footprint()
		least = Footprint{min(least.Goroutines, next.Goroutines), min(least.Sockets, next.Sockets)}
	}
	return least
}

// AwaitFootprint waits until the process holds no more than it did.
func (p *Process) AwaitFootprint(before Footprint) {
	p.t.Helper()
	Eventually(p.t, func() error {
		if now := p.footprint(); now.Goroutines > before.Goroutines || now.Sockets > before.Sockets {
			return fmt.Errorf("CoreDNS at %s began with %+v, and now has %+v", p.Addr, before, now)
		}
		return nil
	})
}

// Pause stops the process, waits until all its threads stand still, and returns the function that lets it go on.
func (p *Process) Pause() (resume func()) {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	Eventually(p.t, func() error {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.cmd.Process.Pid)) // the pattern is well formed
		for _, thread := range threads {
			if status, err := os.ReadFile(thread); err == nil && !strings.Contains(string(status), "(stopped)") {
				return errors.New("a thread is still running")
			}
		}
		return nil
	})
	return func() { p.Signal(syscall.SIGCONT) }
}
