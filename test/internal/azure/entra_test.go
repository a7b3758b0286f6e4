package azure_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/golang-jwt/jwt/v5"

	"github.com/fleetdns/fleetdns/test/internal/azure"
)

func TestSecretGivesOneTokenThatIsReused(t *testing.T) {
	r := start(t, azure.Options{})
	equal(t, "errors", []error{r.getZone(), r.getZone()}, []error{nil, nil})
	equal(t, "tokens", r.TokensIssued(clientID), 1)
	if log := fmt.Sprint(r.Requests()); strings.Contains(log, secret) || strings.Contains(log, "Bearer") {
		t.Errorf("the log holds a credential: %s", log)
	}

	r.SetPrincipal(azure.Principal{Tenant: "other", ClientID: "stranger"})
	mentions(t, r.as(r.bySecret(tenant, clientID, "wrong")).getZone(), "AADSTS7000215")
	mentions(t, r.as(r.bySecret("other", "stranger", "has-none")).getZone(), "AADSTS7000215")
	mentions(t, r.as(r.bySecret("other", clientID, secret)).getZone(), "AADSTS700016")
	mentions(t, r.as(r.bySecret("unknown", clientID, secret)).getZone(), "AADSTS90002")
	mentions(t, errorOf(r.credential.GetToken(r.ctx, policy.TokenRequestOptions{Scopes: []string{"api://other/.default"}})), "AADSTS70011")
	equal(t, "tokens", r.TokensIssued(clientID), 1)
}

func newCertificate() (*x509.Certificate, *rsa.PrivateKey) {
	key, template := must(rsa.GenerateKey(rand.Reader, 2048)), &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))), key
}

func (r *rig) byFederatedToken(token string) *rig {
	path := filepath.Join(r.t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(token), 0o600); err != nil {
		r.t.Fatal(err)
	}
	return r.as(must(azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
		ClientOptions: r.options, DisableInstanceDiscovery: true, TenantID: tenant, ClientID: clientID, TokenFilePath: path,
	})))
}

func TestCertificateAssertionIsVerified(t *testing.T) {
	r := start(t, azure.Options{})
	certificate, key := newCertificate()
	otherCertificate, otherKey := newCertificate()
	p := principal
	p.Secret, p.Certificate = "", certificate
	r.SetPrincipal(p)

	use := func(certificate *x509.Certificate, key *rsa.PrivateKey) error {
		return r.as(must(azidentity.NewClientCertificateCredential(tenant, clientID, []*x509.Certificate{certificate}, key,
			&azidentity.ClientCertificateCredentialOptions{ClientOptions: r.options, DisableInstanceDiscovery: true}))).getZone()
	}
	equal(t, "error", use(certificate, key), nil)
	mentions(t, use(otherCertificate, otherKey), "certificate is not registered")

	thumbprint := sha256.Sum256(certificate.Raw)
	assert := func(key *rsa.PrivateKey, claim string, value any) error {
		claims := jwt.MapClaims{
			"aud": r.AuthorityURL + "/" + tenant + "/oauth2/v2.0/token", "iss": clientID, "sub": clientID,
			"exp": time.Now().Add(time.Hour).Unix(),
		}
		claims[claim] = value
		token := jwt.NewWithClaims(jwt.SigningMethodPS256, claims)
		token.Header["x5t#S256"] = base64.RawURLEncoding.EncodeToString(thumbprint[:])
		return r.byFederatedToken(must(token.SignedString(key))).getZone()
	}
	equal(t, "error", assert(key, "jti", "1"), nil)
	mentions(t, assert(otherKey, "jti", "1"), "signature is invalid")
	mentions(t, assert(key, "aud", "other"), "invalid audience")
	mentions(t, assert(key, "iss", "other"), "invalid issuer")
	mentions(t, assert(key, "sub", "other"), "invalid subject")
	mentions(t, assert(key, "exp", 1), "expired")
}

func TestFederatedToken(t *testing.T) {
	r := start(t, azure.Options{})
	p := principal
	p.FederatedToken = "projected"
	r.SetPrincipal(p)
	equal(t, "error", r.byFederatedToken("projected").getZone(), nil)
	mentions(t, r.byFederatedToken("other").getZone(), "AADSTS700027")
}

func TestManagedIdentity(t *testing.T) {
	r := start(t, azure.Options{})
	t.Setenv("IDENTITY_ENDPOINT", r.IdentityEndpoint)
	t.Setenv("IDENTITY_HEADER", r.IdentityHeader)
	// The SDK keeps these tokens for the whole process, so each run needs identities of its own.
	byID, byResource, system := rand.Text(), rand.Text(), rand.Text()
	for _, p := range []azure.Principal{
		{ClientID: byID, Managed: true}, {ClientID: byResource, ResourceID: "/" + byResource}, {ClientID: system, SystemAssigned: true},
	} {
		p.Subscriptions = principal.Subscriptions
		r.SetPrincipal(p)
	}
	managed := func(id azidentity.ManagedIDKind) *rig {
		return r.as(must(azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{ClientOptions: r.options, ID: id})))
	}

	for want, id := range map[string]azidentity.ManagedIDKind{
		byID: azidentity.ClientID(byID), byResource: azidentity.ResourceID("/" + byResource), system: nil,
	} {
		equal(t, "error", managed(id).getZone(), nil)
		log := r.Requests()
		equal(t, "client", log[len(log)-1].ClientID, want)
	}
	mentions(t, managed(azidentity.ClientID(clientID)).getZone(), "Unable to load")
	mentions(t, managed(azidentity.ObjectID("unknown")).getZone(), "Unable to load")
	mentions(t, errorOf(managed(nil).credential.GetToken(r.ctx, policy.TokenRequestOptions{Scopes: []string{"api://other/.default"}})), "was not found")
	t.Setenv("IDENTITY_HEADER", "wrong")
	mentions(t, managed(azidentity.ClientID(byResource)).getZone(), "X-IDENTITY-HEADER")
}

func TestTokensAreNeededExpireAndAreRevoked(t *testing.T) {
	r := start(t, azure.Options{TokenLifetime: 2 * time.Hour})
	refused(t, r.as(nil).getZone(), http.StatusUnauthorized, "AuthenticationFailed")
	r.expect(401, "InvalidAuthenticationToken", "GET", publicZone.String()+publicVersion, "", "Authorization", "Bearer made-up")
	r.expect(403, "AuthorizationFailed", "GET", "/subscriptions/other/resourcegroups/missing"+resourcesVersion, "")

	equal(t, "error", r.getZone(), nil)
	r.Advance(90 * time.Minute)
	equal(t, "error", r.getZone(), nil)
	r.Advance(30 * time.Minute)
	refused(t, r.getZone(), http.StatusUnauthorized, "ExpiredAuthenticationToken")

	for _, revoke := range []func(){func() { r.SetPrincipal(principal) }, func() { r.RemovePrincipal(clientID) }} {
		fresh := r.as(r.bySecret(tenant, clientID, secret))
		equal(t, "error", fresh.getZone(), nil)
		revoke()
		refused(t, fresh.getZone(), http.StatusUnauthorized, "InvalidAuthenticationToken")
	}
}
