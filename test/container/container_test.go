//go:build container && linux

package container

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/x509roots/fallback/bundle"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/container"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// loadImage loads what "make image" wrote.
func loadImage(t *testing.T) *container.Image {
	t.Helper()
	return container.Load(t, filepath.Join(e2e.Root, "dist", "image.tar"))
}

// kubeadmPod is the pod of build/deploy/kubeadm.
func kubeadmPod(t *testing.T) core.PodSpec {
	t.Helper()
	return deploy.Shipped(t, "kubeadm").Pod.Spec
}

// samplePod serves the sample cluster on a port.
func samplePod(t *testing.T, port int32, stanzas ...string) *container.Pod {
	t.Helper()
	pod := container.NewPod(t)
	pod.Files["/sample/cluster.yaml"] = e2e.ReadFile(t, filepath.Join(e2e.Root, "docs/sample-cluster/cluster.yaml"))
	pod.Volumes["config-volume"] = map[string]string{"Corefile": fmt.Sprintf(".:%d {\nerrors\nhealth\nready\n%s\n%s\n}\n",
		port, e2e.ClusterRecords(e2e.UsualZones, "manifests /sample"), strings.Join(stanzas, "\n"))}
	return pod
}

// The kernel refuses to run a file whose capability it cannot grant, whatever the port.
func TestContainerNeedsNetBindService(t *testing.T) {
	t.Parallel()
	spec := kubeadmPod(t)
	spec.Containers[0].SecurityContext.Capabilities.Add = nil
	dns := samplePod(t, 5353).Launch(loadImage(t), spec)
	if status := dns.AwaitExit(); status == 0 || !strings.Contains(dns.Log(), "exec /coredns: operation not permitted") {
		t.Errorf("the status is %d, want a refusal to run", status)
	}
}

func TestContainerUsesItsRoots(t *testing.T) {
	t.Parallel()
	image := loadImage(t)
	const root = "DigiCert Global Root G2"
	certFile, keyFile := certificateNaming(t, root)
	upstream := coredns.New(t).Start(e2e.Binary, fmt.Sprintf(
		"tls://.:{dns} {\nbind 127.0.0.1\ntls %s %s\nhosts /dev/null {\n%s example.org\n}\n}\n", certFile, keyFile, e2e.OutsideAddr))
	newPod := func(t *testing.T) *container.Pod {
		pod := samplePod(t, 53, "forward . tls://"+upstream.Addr+" {\ntls_servername dns.test\n}")
		pod.Reach(upstream.Addr)
		return pod
	}

	// No public authority signs for a test. But the error names a candidate only if that root was loaded.
	t.Run("as shipped", func(t *testing.T) {
		t.Parallel()
		pod := newPod(t)
		dns := pod.Start(image, kubeadmPod(t))
		pod.Await(53, "example.org A", "SERVFAIL")
		dns.AwaitLog(fmt.Sprintf("candidate authority certificate %q", root), 1)
	})
	for _, name := range []string{"ca-certificates.crt", "private.crt"} {
		t.Run("mounted as "+name, func(t *testing.T) {
			t.Parallel()
			pod := newPod(t)
			pod.Files["/etc/ssl/certs/"+name] = e2e.ReadFile(t, certFile)
			pod.Start(image, kubeadmPod(t))
			pod.Await(53, "example.org A", e2e.OutsideAddr)
		})
	}
}

// certificateNaming is newCertificate for dns.test, with the name of a public root as its issuer.
func certificateNaming(t *testing.T, issuer string) (certFile, keyFile string) {
	t.Helper()
	parent := new(x509.Certificate)
	for root := range bundle.Roots() {
		if parsed, err := x509.ParseCertificate(root.Certificate); err == nil && parsed.Subject.CommonName == issuer {
			parent.RawSubject = parsed.RawSubject
		}
	}
	certFile, keyFile = e2e.NewCertificate(t, "dns.test")
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		t.Fatal(err)
	}
	der, err := x509.CreateCertificate(rand.Reader, pair.Leaf, parent, pair.Leaf.PublicKey, pair.PrivateKey)
	if err := errors.Join(err, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600)); err != nil {
		t.Fatal(err)
	}
	return certFile, keyFile
}
