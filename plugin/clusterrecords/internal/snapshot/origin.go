package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// Origin says whose data a file holds. It is known without asking the API server, and
// has nothing of the client's credentials, which change while the cluster stays the same.
type Origin struct {
	// Server is the API server's URL.
	Server string `json:"server"`
	// Authorities are the SHA-256 sums of the public keys that the API server's certificate may be signed by.
	// They tell clusters apart where Server does not: from a pod, most are at the same address.
	Authorities []string `json:"authorities,omitempty"`
	// Labels and NamespaceLabels are the selectors of the options with those names.
	Labels          string `json:"labels,omitempty"`
	NamespaceLabels string `json:"namespaceLabels,omitempty"`
}

// NewOrigin returns the Origin of what is listed through a connection, with the given selectors.
func NewOrigin(connection *rest.Config, labels, namespaceLabels string) (Origin, error) {
	server, _, err := rest.DefaultServerUrlFor(connection)
	if err != nil {
		return Origin{}, err
	}
	origin := Origin{
		// This leaves out a password in the URL.
		Server: server.Scheme + "://" + strings.ToLower(server.Host) + strings.TrimSuffix(server.Path, "/"),
		Labels: labels, NamespaceLabels: namespaceLabels,
	}

	bundle := connection.CAData
	if len(bundle) == 0 && connection.CAFile != "" {
		if bundle, err = os.ReadFile(connection.CAFile); err != nil {
			return Origin{}, err
		}
	}
	// Whether the bundle is usable is for the connection to judge.
	authorities, _ := cert.ParseCertsPEM(bundle)
	for _, authority := range authorities {
		sum := sha256.Sum256(authority.RawSubjectPublicKeyInfo)
		origin.Authorities = append(origin.Authorities, hex.EncodeToString(sum[:]))
	}
	return origin, nil
}

// admits says why data from saved cannot stand in for data from o.
func (o Origin) admits(saved Origin) error {
	switch {
	case saved.Server != o.Server:
		return fmt.Errorf("it was written for another cluster, at %.200q and not %q", saved.Server, o.Server)
	case !o.sharesAuthority(saved):
		return errors.New("it was written for another cluster, with another certificate authority")
	case saved.Labels != o.Labels:
		return fmt.Errorf("it was written for other selectors, with labels %.200q and not %q", saved.Labels, o.Labels)
	case saved.NamespaceLabels != o.NamespaceLabels:
		return fmt.Errorf("it was written for other selectors, with namespace_labels %.200q and not %q", saved.NamespaceLabels, o.NamespaceLabels)
	}
	return nil
}

// sharesAuthority needs only one in common, since a cluster has both the old and the new one while it changes its CA.
func (o Origin) sharesAuthority(other Origin) bool {
	neitherHasAny := len(o.Authorities)+len(other.Authorities) == 0
	return neitherHasAny || slices.ContainsFunc(o.Authorities, func(sum string) bool { return slices.Contains(other.Authorities, sum) })
}
