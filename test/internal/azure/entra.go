package azure

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

const jwtBearer = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"

func (c *Cloud) entraHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{tenant}/v2.0/.well-known/openid-configuration", c.locked(c.discover))
	mux.Handle("POST /{tenant}/oauth2/v2.0/token", c.locked(c.grantToken))
	return mux
}

// locked serves f with the lock held. All reading and writing happens outside it, where a stalled client does no harm.
func (c *Cloud) locked(f func(*http.Request) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := r.ParseForm(); err != nil {
			entraError(http.StatusBadRequest, "invalid_request", 9002313, "The request is malformed.").write(w)
			return
		}
		func() reply {
			defer c.lock()()
			return f(r)
		}().write(w)
	}
}

func entraError(status int, kind string, number int, message string) reply {
	return jsonReply(status, object{
		"error":             kind,
		"error_description": fmt.Sprintf("AADSTS%d: %s", number, message),
		"error_codes":       []int{number},
	})
}

func (c *Cloud) tokenEndpoint(tenant string) string {
	return c.AuthorityURL + "/" + tenant + "/oauth2/v2.0/token"
}

func (c *Cloud) discover(r *http.Request) reply {
	tenant := r.PathValue("tenant")
	for _, p := range c.principals {
		if strings.EqualFold(p.Tenant, tenant) {
			return jsonReply(http.StatusOK, object{
				"issuer":                 c.AuthorityURL + "/" + tenant + "/v2.0",
				"authorization_endpoint": c.AuthorityURL + "/" + tenant + "/oauth2/v2.0/authorize",
				"token_endpoint":         c.tokenEndpoint(tenant),
			})
		}
	}
	return entraError(http.StatusBadRequest, "invalid_tenant", 90002, "Tenant '"+tenant+"' not found.")
}

func (c *Cloud) grantToken(r *http.Request) reply {
	form, tenant := r.PostForm, r.PathValue("tenant")
	p := c.principals[strings.ToLower(form.Get("client_id"))]
	scopes := slices.DeleteFunc(strings.Fields(form.Get("scope")), func(scope string) bool {
		return scope == "openid" || scope == "offline_access" || scope == "profile"
	})
	switch {
	case form.Get("grant_type") != "client_credentials":
		return entraError(http.StatusBadRequest, "unsupported_grant_type", 70003, "The grant type is not supported.")
	case p == nil || !strings.EqualFold(p.Tenant, tenant):
		return entraError(http.StatusBadRequest, "unauthorized_client", 700016,
			fmt.Sprintf("Application '%s' was not found in the directory '%s'.", form.Get("client_id"), tenant))
	case !slices.Equal(scopes, []string{c.ARMURL + "/.default"}):
		return entraError(http.StatusBadRequest, "invalid_scope", 70011, fmt.Sprintf("The scope %q is not valid.", scopes))
	case form.Get("client_secret") != "":
		if form.Get("client_secret") != p.Secret {
			return entraError(http.StatusUnauthorized, "invalid_client", 7000215, "Invalid client secret provided.")
		}
	case form.Get("client_assertion") != "" && form.Get("client_assertion_type") == jwtBearer:
		if err := p.verifyAssertion(form.Get("client_assertion"), c.tokenEndpoint(tenant)); err != nil {
			return entraError(http.StatusUnauthorized, "invalid_client", 700027, "The client assertion is invalid: "+err.Error())
		}
	default:
		return entraError(http.StatusUnauthorized, "invalid_client", 7000216, "A client secret or assertion is required.")
	}
	return jsonReply(http.StatusOK, object{
		"token_type":   "Bearer",
		"access_token": c.issueToken(p),
		"expires_in":   wholeSeconds(c.options.TokenLifetime),
	})
}

// verifyAssertion accepts p's federated token, or a JWT (RFC 7523) that p's certificate has signed.
func (p *Principal) verifyAssertion(assertion, audience string) error {
	if assertion == p.FederatedToken {
		return nil
	}
	if p.Certificate == nil {
		return errors.New("no federated credential matches, and no certificate is registered")
	}
	thumbprint := sha256.Sum256(p.Certificate.Raw)
	_, err := jwt.Parse(assertion,
		func(t *jwt.Token) (any, error) {
			// RFC 7515 asks for the second encoding, and the SDK sends the first.
			if named := t.Header["x5t#S256"]; named != base64.StdEncoding.EncodeToString(thumbprint[:]) &&
				named != base64.RawURLEncoding.EncodeToString(thumbprint[:]) {
				return nil, errors.New("its certificate is not registered")
			}
			return p.Certificate.PublicKey, nil
		},
		jwt.WithValidMethods([]string{"PS256", "RS256"}), jwt.WithExpirationRequired(),
		jwt.WithAudience(audience), jwt.WithIssuer(p.ClientID), jwt.WithSubject(p.ClientID))
	return err
}
