package release

import (
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var account = authn.Basic{Username: "operator", Password: "open-sesame"}

// startRegistry starts a registry on loopback that admits only the account, and returns its host.
func startRegistry(t *testing.T) string {
	t.Helper()
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != account.Username || password != account.Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// logIn returns the environment of someone who has run "docker login".
func logIn(t *testing.T, host, password string) []string {
	t.Helper()
	dir, auth := t.TempDir(), base64.StdEncoding.EncodeToString([]byte(account.Username+":"+password))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, host, auth), 0o600))
	return []string{"DOCKER_CONFIG=" + dir}
}

var bothArches = flag.Bool("both-arches", false, "push amd64 and arm64, one of which is a cold build")

func TestPush(t *testing.T) {
	host := startRegistry(t)
	push, want := []string{"make", "push", "IMAGE=" + host + "/dns/coredns"}, []string{"linux/amd64", "linux/arm64"}
	if !*bothArches {
		push, want = append(push, "ARCHES="+runtime.GOARCH), []string{"linux/" + runtime.GOARCH}
	}
	printed := run(t, checkout, logIn(t, host, account.Password), push...)

	tag, err := name.NewTag(host + "/dns/coredns:" + defaultTag(t))
	check(t, err)
	index, err := remote.Index(tag, remote.WithAuth(&account))
	check(t, err)
	digest, err := index.Digest()
	check(t, err)
	if !strings.HasSuffix(printed, tag.Name()+"@"+digest.String()) {
		t.Errorf("make push does not end with %s@%s:\n%s", tag, digest, printed)
	}

	manifest, err := index.IndexManifest()
	check(t, err)
	var platforms []string
	for _, pushed := range manifest.Manifests {
		platforms = append(platforms, pushed.Platform.String())
		image, err := index.Image(pushed.Digest)
		check(t, err)
		expectLikeStock(t, image, pushed.Platform.Architecture)
	}
	if !slices.Equal(platforms, want) {
		t.Fatalf("the platforms are %s, want %s", platforms, want)
	}

	// What can be tried from the archive is what is published, whatever its name.
	pushed := manifest.Manifests[len(want)-1]
	run(t, checkout, nil, "make", "image", "ARCH="+pushed.Platform.Architecture, "IMAGE="+host+"/other:1")
	saved, _ := savedImage(t)
	if saved.Digest != pushed.Digest || saved.Annotations["io.containerd.image.name"] != host+"/other:1" {
		t.Errorf("saved %+v, pushed %+v", saved, pushed)
	}
}

func TestPushIsRefusedBeforeBuilding(t *testing.T) {
	host := startRegistry(t)
	const password = "a-wrong-password"
	for image, want := range map[string]string{
		"":                "make push IMAGE=REGISTRY/coredns",
		host + "/CoreDNS": "is not of the form",
		host + "/coredns": "401 Unauthorized",
	} {
		output, err := command(checkout, logIn(t, host, password), "make", "push", "IMAGE="+image).CombinedOutput()
		if text := string(output); err == nil || !strings.Contains(text, want) || strings.Contains(text, "Building") || strings.Contains(text, password) {
			t.Errorf("IMAGE=%s: want %q at once, got %v:\n%s", image, want, err, text)
		}
	}
}
