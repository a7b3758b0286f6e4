//go:build linux

package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// onOwnThread runs f on a thread that ends with it, so that f may change the thread's namespace.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- f()
	}()
	return <-result
}

// newNetwork makes a network namespace that has only loopback. It lasts while the file is open.
func newNetwork() (namespace *os.File, err error) {
	err = onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("making a network namespace: %w", err)
		}
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		loopback, err := unix.NewIfreq("lo")
		if err != nil {
			return err
		}
		loopback.SetUint16(unix.IFF_UP)
		if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil {
			return err
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return namespace, err
}

// Inside runs f in the pod's network. Sockets that f opens stay there; those of goroutines that it starts are not in it.
func (p *Pod) Inside(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(p.network.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// Await waits until a port of the pod gives an answer, as coredns.Client does, over UDP and over TCP.
func (p *Pod) Await(port int32, question string, want ...string) {
	p.t.Helper()
	for _, tcp := range []bool{false, true} {
		client := coredns.Client{Addr: fmt.Sprint("127.0.0.1:", port), TCP: tcp}
		coredns.Eventually(p.t, func() error {
			return p.Inside(func() error { return client.Check(question, want...) })
		})
	}
}

// AwaitHTTP waits until a port of the pod passes an HTTP probe.
func (p *Pod) AwaitHTTP(port int32, path string) (body string) {
	p.t.Helper()
	dial := func(_ context.Context, network, addr string) (conn net.Conn, err error) {
		err = p.Inside(func() (err error) {
			conn, err = net.Dial(network, addr)
			return err
		})
		return conn, err
	}
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	coredns.Eventually(p.t, func() error {
		response, err := client.Get(fmt.Sprint("http://127.0.0.1:", port, path))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(path + ": " + response.Status)
		}
		text, err := io.ReadAll(response.Body)
		body = string(text)
		return err
	})
	return body
}

// Reach lets the pod reach a TCP server on the test's loopback, such as the API server, at the same address.
func (p *Pod) Reach(addr string) {
	p.t.Helper()
	var listener net.Listener
	must(p.t, p.Inside(func() (err error) {
		listener, err = net.Listen("tcp", addr)
		return err
	}))
	p.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			inner, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(inner, addr)
		}
	}()
}

func relay(inner net.Conn, addr string) {
	defer inner.Close()
	outer, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		defer outer.Close()
		_, _ = io.Copy(outer, inner)
	}()
	_, _ = io.Copy(inner, outer)
}
