package reconcile

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// defaultTokenFile is where Azure's workload identity webhook mounts the pod's token.
const defaultTokenFile = "/var/run/secrets/azure/tokens/azure-identity-token"

// Credentials are what the pod itself has.
type Credentials struct {
	// Base is for the base zone. Its Certificate is read from CertificateFile at each use, so that it can be rotated.
	Base            azure.Credential
	CertificateFile string
}

func (c Credentials) base() (credential azure.Credential, err error) {
	switch credential = c.Base; {
	case credential.Managed || credential.Secret != "":
	case c.CertificateFile != "":
		credential.Certificate, err = azure.ReadCertificate(c.CertificateFile)
	case credential.TokenFile == "":
		err = errors.New("set AZURE_CLIENT_SECRET, AZURE_CLIENT_CERTIFICATE_PATH or AZURE_FEDERATED_TOKEN_FILE, or use managed_identity")
	}
	return credential, err
}

// client signs in as an identity. Its Secret is fetched for each pass, so a rotation takes effect with the next.
func (p *pass) client(access intent.Access) (*azure.Client, error) {
	identity := access.Identity
	if access.Namespace != "" {
		allowed, err := p.fleet.Allows(p.ctx, identity, access.Namespace)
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
		credential.Secret, _, err = p.secretOf(identity)
	case capi.CertificateIdentity:
		if identity.CertPath != "" {
			credential.Certificate, err = azure.ReadCertificate(identity.CertPath)
		} else {
			credential.Certificate, credential.Password, err = p.secretOf(identity)
		}
	case capi.WorkloadIdentity:
		credential.TokenFile = cmp.Or(p.cfg.Credentials.Base.TokenFile, defaultTokenFile)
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
	return p.cloud.Client(credential, access.Subscription)
}

func (p *pass) secretOf(identity capi.Identity) (secret, password string, err error) {
	if identity.Secret.Name == "" {
		return "", "", errors.New("it has no clientSecret")
	}
	data, err := p.fleet.Secret(p.ctx, identity.Secret)
	if secret = string(data["clientSecret"]); secret == "" && identity.Type == capi.CertificateIdentity {
		secret = string(data["certificate"])
	}
	if err == nil && secret == "" {
		err = fmt.Errorf("the Secret %s has no key clientSecret", identity.Secret)
	}
	return secret, string(data["password"]), err
}
