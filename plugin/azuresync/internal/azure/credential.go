package azure

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

// Credential is a way to sign in. Equal ones share their tokens, and a changed secret is a new one.
type Credential struct {
	Tenant, ClientID string

	// The first of these that is set is used.
	Managed     bool
	Secret      string
	Certificate string // PEM or PKCS #12, with its key
	TokenFile   string

	// Password opens Certificate.
	Password string
	// ResourceID names a managed identity that has no ClientID.
	ResourceID string
}

// String names the principal and holds no secret.
func (c Credential) String() string {
	if c.Managed {
		return strings.TrimSpace("the managed identity " + c.ClientID + c.ResourceID)
	}
	return "client " + c.ClientID
}

// GoString keeps secrets out of %#v too.
func (c Credential) GoString() string { return c.String() }

// ReadFile returns the content of a file that holds a certificate or a secret.
func ReadFile(path string) (string, error) {
	const limit = 1 << 20
	// A device or pipe might never end.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit))
	return string(content), err
}

// tokenLifetime is that of Entra ID's tokens.
const tokenLifetime = time.Hour

// session is a Credential in use.
type session struct {
	credential Credential
	tokens     azcore.TokenCredential

	// Cloud.mu guards these.
	clients map[string]Client // by subscription
	used    time.Time
}

// Client returns the client for a credential and a subscription.
func (c *Cloud) Client(credential Credential, subscription string) (Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sessions[credential]
	if s == nil {
		tokens, err := c.tokenSource(credential)
		if err != nil {
			return nil, &Error{Kind: SignIn, text: fmt.Sprintf("%s cannot be used: %v", credential, err)}
		}
		// A new credential is often a rotated secret, whose old one is of no more use.
		maps.DeleteFunc(c.sessions, func(_ Credential, old *session) bool { return time.Since(old.used) >= tokenLifetime })
		s = &session{credential: credential, tokens: tokens, clients: map[string]Client{}}
		c.sessions[credential] = s
	}
	s.used = time.Now()
	if s.clients[subscription] == nil {
		client, err := c.newClient(s, subscription)
		if err != nil {
			return nil, err
		}
		s.clients[subscription] = client
	}
	return s.clients[subscription], nil
}

// signOut makes the next Client sign in anew. The SDK would offer a refused token again until it expires.
func (c *Cloud) signOut(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions[s.credential] == s {
		delete(c.sessions, s.credential)
	}
}

func (c *Cloud) tokenSource(credential Credential) (azcore.TokenCredential, error) {
	tenant, client := credential.Tenant, credential.ClientID
	switch {
	case credential.Managed:
		options := &azidentity.ManagedIdentityCredentialOptions{ClientOptions: c.options}
		if client != "" {
			options.ID = azidentity.ClientID(client)
		} else if credential.ResourceID != "" {
			options.ID = azidentity.ResourceID(credential.ResourceID)
		}
		return azidentity.NewManagedIdentityCredential(options)
	case tenant == "" || client == "":
		return nil, errors.New("it needs a tenant ID and a client ID")
	case credential.Secret != "":
		return azidentity.NewClientSecretCredential(tenant, client, credential.Secret,
			&azidentity.ClientSecretCredentialOptions{ClientOptions: c.options, DisableInstanceDiscovery: c.custom})
	case credential.Certificate != "":
		chain, key, err := parseCertificate(credential.Certificate, credential.Password)
		if err != nil {
			return nil, err
		}
		return azidentity.NewClientCertificateCredential(tenant, client, chain, key,
			&azidentity.ClientCertificateCredentialOptions{ClientOptions: c.options, DisableInstanceDiscovery: c.custom})
	case credential.TokenFile != "":
		return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
			ClientOptions: c.options, DisableInstanceDiscovery: c.custom,
			TenantID: tenant, ClientID: client, TokenFilePath: credential.TokenFile,
		})
	}
	return nil, errors.New("it has no secret, certificate or token file")
}

// GetToken implements azcore.TokenCredential, with errors that are fit for a condition.
func (s *session) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := s.tokens.GetToken(ctx, options)
	if err == nil {
		return token, nil
	}
	kind, cause := Unreachable, err.Error()
	if failed, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok && failed.RawResponse != nil {
		var reply struct {
			Error       string `json:"error"`
			Description string `json:"error_description"`
		}
		body, _ := runtime.Payload(failed.RawResponse)
		_ = json.Unmarshal(body, &reply) // without it, the status must do
		cause = strings.TrimSpace(fmt.Sprintf("%d %s %s", failed.RawResponse.StatusCode, reply.Error, reply.Description))
		if failed.RawResponse.StatusCode < 500 {
			kind = SignIn
		}
	} else if _, err := os.Stat(s.credential.TokenFile); s.credential.TokenFile != "" && err != nil {
		kind, cause = SignIn, err.Error()
	}
	cause, _, _ = strings.Cut(cause, "To troubleshoot")
	if s.credential.Secret != "" {
		cause = strings.ReplaceAll(cause, s.credential.Secret, "***")
	}
	return token, &Error{Kind: kind, text: fmt.Sprintf("signing in as %s: %s", s.credential, errtext.Stable(cause))}
}

// parseCertificate reads PEM or PKCS #12. The SDK knows only the old ciphers of PKCS #12, and OpenSSL 3 writes AES and SHA-256.
func parseCertificate(content, password string) ([]*x509.Certificate, crypto.PrivateKey, error) {
	if chain, key, err := azidentity.ParseCertificates([]byte(content), []byte(password)); err == nil {
		return chain, key, nil
	}
	key, first, others, err := pkcs12.DecodeChain([]byte(content), password)
	if err != nil {
		// The parser's own message may quote what it was given.
		return nil, nil, errors.New("its certificate is not PEM or PKCS #12 with an RSA key, or the password is wrong")
	}
	return append([]*x509.Certificate{first}, others...), key, nil
}
