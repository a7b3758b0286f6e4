// Command demo runs the binary with all three plugins, against a real API server and the emulator of Azure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

var (
	binary   = flag.String("binary", "./coredns", "the binary to run")
	cache    = flag.String("cache", ".cache", "where etcd and kube-apiserver are kept")
	port     = flag.String("port", "1053", "the port to serve, on 127.0.0.1")
	upstream = flag.String("upstream", "/etc/resolv.conf", "where other names go")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	d := new(demo)
	d.run(ctx)
	d.cleanUp()
}

// demo is a fleet.T.
type demo struct{ cleanUps []func() }

func (*demo) Helper() {}

func (d *demo) Cleanup(f func()) { d.cleanUps = append(d.cleanUps, f) }

func (d *demo) cleanUp() {
	for _, f := range slices.Backward(d.cleanUps) {
		f()
	}
}

func (d *demo) Fatal(args ...any) {
	fmt.Fprintln(os.Stderr, append([]any{"demo:"}, args...)...)
	d.cleanUp()
	os.Exit(1)
}

func (d *demo) check(err error) {
	if err != nil {
		d.Fatal(err)
	}
}

func (d *demo) TempDir() string {
	dir, err := os.MkdirTemp("", "fleetdns-demo-")
	d.check(err)
	d.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (d *demo) run(ctx context.Context) {
	fmt.Println("Starting etcd, kube-apiserver and the emulator of Azure...")
	servers, err := filepath.Abs(*cache)
	d.check(err)
	api, err := kubeapi.Start(servers)
	d.check(err)
	d.Cleanup(func() { _ = api.Stop() })
	d.check(fleet.Install(api, "v1beta2"))
	f := fleet.New(d, api, "v1beta2", azure.Options{OperationTime: 300 * time.Millisecond, RateLimits: true})
	clusters := d.populate(f)

	dir := d.TempDir()
	kubeconfig, corefile := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "Corefile")
	d.check(os.WriteFile(kubeconfig, api.AdminKubeconfig(), 0o600))
	d.check(os.WriteFile(corefile, fmt.Appendf(nil, corefileFormat, *port, kubeconfig, f.Stanza(kubeconfig, "serve"), *upstream), 0o600))

	ctx, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	coredns := exec.Command(*binary, "-conf", corefile)
	coredns.Env, coredns.Stdout, coredns.Stderr = f.Env(), os.Stdout, os.Stderr
	// In a group of its own it does not get the terminal's Ctrl-C, and so stops before the servers that it uses.
	coredns.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	d.check(coredns.Start())
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		exited(errors.Join(errors.New("CoreDNS has stopped"), coredns.Wait()))
	}()
	d.Cleanup(func() {
		_ = coredns.Process.Signal(syscall.SIGTERM) // it may have stopped
		<-gone
	})

	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(clusters, func(c fleet.Cluster) bool { return !isInSync(f, c) }), nil
	})
	if err == nil {
		fmt.Println("\nThe emulated Azure now holds:")
		f.Azure.Print(os.Stdout)
		fmt.Printf(suggestionsFormat, *port, kubeconfig, f.Namespace, corefile, strings.Join(f.Env()[:4], " "), *binary)
		<-ctx.Done()
	}
	// A signal is the normal end.
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		d.Fatal(errors.Join(cause, err))
	}
}

func (d *demo) populate(f *fleet.Fleet) []fleet.Cluster {
	fleet.Create(d, f.API, "{apiVersion: v1, kind: Service, metadata: {namespace: default, name: web}, spec: {clusterIP: 10.96.0.20, ports: [{port: 80}]}}")
	// The one API server also plays the vSphere cluster.
	fleet.Service(d, f.API, "kube-system", "ingress-nginx", "", "192.0.2.31")
	return []fleet.Cluster{
		f.Management,
		f.PublicCAPZ("public", "192.0.2.10"),
		f.PrivateCAPZ("private", "10.2.0.100", fleet.Annotation(fleet.APILink, "10.0.0.9"), fleet.Annotation(fleet.IngressLink, "10.2.0.9")),
		f.VSphere("vsphere", "192.0.2.30", f.API.AdminKubeconfig(), fleet.Annotation("azure-resourcegroup-tag.team", "edge")),
		f.AKS("aks"),
	}
}

func isInSync(f *fleet.Fleet, c fleet.Cluster) bool {
	if c.Name == "aks" { // which has no condition
		_, written := f.Azure.Record(c.Zone, "*", "CNAME")
		return written
	}
	return strings.HasSuffix(fmt.Sprint(c.Infra.Condition("GSDNSZoneReady")["message"]), " is in sync")
}

const corefileFormat = `.:%s {
bind 127.0.0.1
errors
reload 2s 1s
clusterrecords cluster.local {
kubeconfig %s
}
%s
seqforward . %s
}
`

const suggestionsFormat = `
Serving %[4]s; stop with Ctrl-C. Try:
  dig @127.0.0.1 -p %[1]s +short api.public.k8s.example.com
  dig @127.0.0.1 -p %[1]s +short api.private.k8s.example.com
  dig @127.0.0.1 -p %[1]s +short web.default.svc.cluster.local
  dig @127.0.0.1 -p %[1]s +short example.org
  kubectl --kubeconfig %[2]s -n %[3]s get events
  %[5]s %[6]s -plan -conf %[4]s
  kubectl --kubeconfig %[2]s -n %[3]s delete cluster vsphere
`
