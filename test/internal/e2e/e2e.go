// Package e2e is what the end-to-end tests share: the built binary, a real API server, and Corefiles on loopback.
package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/command"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/filelock"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

var (
	// Root is the project's top folder.
	Root string
	// Cache is the folder for programs that the tests build or fetch.
	Cache string
	// Binary is the coredns under test.
	Binary string
	// API is shared by a package's tests, so each works in namespaces of its own.
	API *kubeapi.Cluster
)

// Main is the TestMain of a package directly below test/. It builds Binary, unless FLEETDNS_BINARY names one.
func Main(m *testing.M) {
	exitOn(findBinary())
	os.Exit(m.Run())
}

// MainWithAPI is Main for tests that use API.
func MainWithAPI(m *testing.M) {
	exitOn(findBinary())
	var err error
	API, err = kubeapi.Start(Cache)
	exitOn(err)
	status := m.Run()
	if err := API.Stop(); err != nil {
		// A server that is slow to stop has been killed by now, which says nothing about the tests.
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func findBinary() (err error) {
	if Root, err = filepath.Abs("../.."); err != nil {
		return err
	}
	Cache = filepath.Join(Root, ".cache")
	given := os.Getenv("FLEETDNS_BINARY")
	Binary = cmp.Or(given, filepath.Join(Root, "coredns"))
	if given != "" {
		return nil
	}
	return filelock.Do(Cache, "make", func() error {
		_, err := command.Output(exec.Command("make", "-C", Root))
		return err
	})
}

// Start runs Binary on the Corefile until the test ends.
func Start(t *testing.T, corefile string) *coredns.Process {
	t.Helper()
	return coredns.New(t).Start(Binary, corefile)
}

// StockUser returns a user of API with the rights that kubeadm gives CoreDNS.
func StockUser(t *testing.T) *kubeapi.User {
	t.Helper()
	return API.NewUser(t, kubeapi.StockRole...)
}

// OwnAPIServer starts a server for a test that would disturb others on API, or be disturbed by them.
func OwnAPIServer(t *testing.T, flags ...string) *kubeapi.Cluster {
	t.Helper()
	api, err := kubeapi.Start(Cache, flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = api.Stop() })
	return api
}

// AwaitRequests waits until the proxy has seen count requests.
func AwaitRequests(t *testing.T, api *kubeapi.Proxy, count int) {
	t.Helper()
	coredns.Eventually(t, func() error {
		if got := len(api.Requests()); got < count {
			return fmt.Errorf("%d requests, want %d", got, count)
		}
		return nil
	})
}
