// Package signin turns the pod's credentials, and AzureClusterIdentities, into clients for Azure.
package signin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// defaultTokenFile is where Azure's workload identity webhook mounts the pod's token.
const defaultTokenFile = "/var/run/secrets/azure/tokens/azure-identity-token"

// Credentials are what the pod itself has.
type Credentials struct {
	// Base is for the base zone. The files are read at each use, so that they can be rotated.
	Base                        azure.Credential
	SecretFile, CertificateFile string
}

func (c Credentials) base() (azure.Credential, error) {
	credential := c.Base
	// A Secret's key may be optional, so a file that does not exist gives way to the other credentials.
	noneErr := errors.New("set AZURE_CLIENT_SECRET, AZURE_CLIENT_SECRET_FILE, AZURE_CLIENT_CERTIFICATE_PATH or AZURE_FEDERATED_TOKEN_FILE, or use managed_identity")
	if c.SecretFile != "" {
		secret, err := readSecret(c.SecretFile)
		if !errors.Is(err, fs.ErrNotExist) {
			credential.Secret = secret
			return credential, err
		}
		noneErr = err
	}
	var err error
	switch {
	case credential.Managed || credential.Secret != "":
	case c.CertificateFile != "":
		credential.Certificate, err = azure.ReadFile(c.CertificateFile)
	case credential.TokenFile == "":
		err = noneErr
	}
	return credential, err
}

// readSecret passes over what an editor or a shell adds: a byte order mark, and the end of the line.
func readSecret(path string) (string, error) {
	content, err := azure.ReadFile(path)
	if err == nil {
		content, _, err = transform.String(unicode.BOMOverride(transform.Nop), content)
	}
	if content = strings.TrimSpace(content); err == nil && content == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return content, err
}

// Cloud is what this package needs of an azure.Cloud.
type Cloud interface {
	Client(credential azure.Credential, subscription string) (azure.Client, error)
	IsServed(ctx context.Context, zone string, servers []string) bool
}

// Kubernetes is what this package needs of a capi.Client.
type Kubernetes interface {
	Secret(context.Context, capi.Key) (map[string][]byte, error)
	Allows(ctx context.Context, identity capi.Identity, namespace string) (bool, error)
}

// Clients hands out clients. It reads Secrets and files at each call, so a rotation takes effect with the next.
type Clients struct {
	Cloud      Cloud
	Kubernetes Kubernetes
	Pod        Credentials
}

// Base returns a client with the base zone's credential.
func (c Clients) Base(subscription string) (azure.Client, error) {
	if subscription == "" {
		return nil, plan.BaseZoneUnavailable.With("the base zone has no subscription: set the subscription option, or AZURE_SUBSCRIPTION_ID")
	}
	credential, err := c.Pod.base()
	if err != nil {
		return nil, plan.BaseZoneUnavailable.With("the base zone has no credential: %v", err)
	}
	return c.Cloud.Client(credential, subscription)
}

// For returns a client that acts as an identity, if the namespace may use it.
func (c Clients) For(ctx context.Context, access intent.Access) (azure.Client, error) {
	identity := access.Identity
	if access.Namespace != "" {
		allowed, err := c.Kubernetes.Allows(ctx, identity, access.Namespace)
		if err != nil {
			return nil, err
		}
		if !allowed {
			return nil, plan.IdentityNotAllowed.With("the allowedNamespaces of AzureClusterIdentity %s do not include %s", identity.Key, access.Namespace)
		}
	}

	credential := azure.Credential{Tenant: identity.Tenant, ClientID: identity.ClientID}
	var err error
	switch identity.Type {
	case capi.ServicePrincipal, capi.ManualServicePrincipal:
		credential.Secret, _, err = c.secretOf(ctx, identity)
	case capi.CertificateIdentity:
		if identity.CertPath != "" {
			credential.Certificate, err = azure.ReadFile(identity.CertPath)
		} else {
			credential.Certificate, credential.Password, err = c.secretOf(ctx, identity)
		}
	case capi.WorkloadIdentity:
		credential.TokenFile = cmp.Or(c.Pod.Base.TokenFile, defaultTokenFile)
	case capi.ManagedIdentity:
		// With neither, the SDK would take the node's own identity, which the object does not name.
		if credential.Managed, credential.ResourceID = true, identity.ResourceID; identity.ClientID == "" && identity.ResourceID == "" {
			err = errors.New("it has neither clientID nor resourceID")
		}
	default:
		return nil, plan.IdentityUnsupported.With("AzureClusterIdentity %s has the type %q; the supported types are %s, %s, %s, %s and %s", identity.Key, identity.Type,
			capi.ServicePrincipal, capi.ManualServicePrincipal, capi.CertificateIdentity, capi.WorkloadIdentity, capi.ManagedIdentity)
	}
	if err != nil {
		return nil, plan.IdentityUnusable.With("AzureClusterIdentity %s: %v", identity.Key, err)
	}
	return c.Cloud.Client(credential, access.Subscription)
}

func (c Clients) secretOf(ctx context.Context, identity capi.Identity) (secret, password string, err error) {
	if identity.Secret.Name == "" {
		return "", "", errors.New("it has no clientSecret")
	}
	data, err := c.Kubernetes.Secret(ctx, identity.Secret)
	if secret = string(data["clientSecret"]); secret == "" && identity.Type == capi.CertificateIdentity {
		secret = string(data["certificate"])
	}
	if err == nil && secret == "" {
		err = fmt.Errorf("the Secret %s has no key clientSecret", identity.Secret)
	}
	return secret, string(data["password"]), err
}
