package azure

import (
	"crypto/rand"
	"crypto/x509"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Principal is an identity in Entra ID. Whichever of its credentials are set are accepted.
type Principal struct {
	Tenant, ClientID string
	Secret           string
	Certificate      *x509.Certificate
	FederatedToken   string
	Managed          bool     // obtainable from the identity endpoint by client_id
	SystemAssigned   bool     // ... and by a request that names no identity
	ResourceID       string   // ... and by mi_res_id
	Subscriptions    []string // where it may do anything; elsewhere it may do nothing
	CannotPollDNS    bool     // like DNS Zone Contributor, which lacks dnsOperationStatuses/read
}

type token struct {
	principal *Principal
	expires   time.Time
}

// SetPrincipal adds a principal, or replaces the one with its ClientID and revokes that one's tokens.
func (c *Cloud) SetPrincipal(p Principal) {
	if p.ClientID == "" {
		panic("azure: a principal needs a ClientID")
	}
	defer c.lock()()
	p.Subscriptions = slices.Clone(p.Subscriptions)
	c.principals[strings.ToLower(p.ClientID)] = &p
}

// RemovePrincipal removes a principal and revokes its tokens.
func (c *Cloud) RemovePrincipal(clientID string) {
	defer c.lock()()
	delete(c.principals, strings.ToLower(clientID))
}

// TokensIssued counts the tokens ever issued to a client ID, by any flow.
func (c *Cloud) TokensIssued(clientID string) int {
	defer c.lock()()
	return c.issued[strings.ToLower(clientID)]
}

func (c *Cloud) issueToken(p *Principal) string {
	now := c.now()
	maps.DeleteFunc(c.tokens, func(_ string, t token) bool { return now.Sub(t.expires) > retention })
	text := rand.Text()
	c.tokens[text] = token{p, now.Add(c.options.TokenLifetime)}
	c.issued[strings.ToLower(p.ClientID)]++
	return text
}

// authorize notes in r who sent it, and refuses it unless they have rights in its subscription.
func (c *Cloud) authorize(r *call, authorization string) *problem {
	text, isBearer := strings.CutPrefix(authorization, "Bearer ")
	t, known := c.tokens[text]
	switch {
	case !isBearer:
		return gatewayError(http.StatusUnauthorized, "AuthenticationFailed", "The 'Authorization' header holds no bearer token.")
	case !known || c.principals[strings.ToLower(t.principal.ClientID)] != t.principal:
		return gatewayError(http.StatusUnauthorized, "InvalidAuthenticationToken", "The access token is invalid.")
	case !c.now().Before(t.expires):
		return gatewayError(http.StatusUnauthorized, "ExpiredAuthenticationToken", "The access token has expired.")
	}
	r.ClientID = t.principal.ClientID
	forbiddenPoll := r.Poll && r.route.api == publicDNSAPI && t.principal.CannotPollDNS
	if forbiddenPoll || r.route != nil && !containsFold(t.principal.Subscriptions, r.zoneID.Group.Subscription) {
		return gatewayError(http.StatusForbidden, "AuthorizationFailed",
			"The client '%s' does not have authorization over scope '%s'.", r.ClientID, r.Path)
	}
	return nil
}

func containsFold(list []string, s string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(item, s) })
}
