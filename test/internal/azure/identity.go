package azure

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const identityPath = "/msi/token"

// identityHandler serves managed identities as App Service does, the one form whose address a client can be told.
func (c *Cloud) identityHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET "+identityPath, c.locked(c.grantManagedToken))
	return mux
}

func (c *Cloud) grantManagedToken(r *http.Request) reply {
	refuse := func(status int, message string) reply {
		return jsonReply(status, object{"statusCode": status, "message": message})
	}
	var matches []*Principal
	for _, p := range c.principals {
		if p.isManagedIdentity(r.Form) {
			matches = append(matches, p)
		}
	}
	switch {
	case r.Header.Get("X-Identity-Header") != c.IdentityHeader:
		return refuse(http.StatusUnauthorized, "The X-IDENTITY-HEADER header is missing or wrong.")
	case r.Form.Get("api-version") != "2019-08-01":
		return refuse(http.StatusBadRequest, "The api-version is not supported.")
	case r.Form.Get("resource") != c.ARMURL:
		return refuse(http.StatusBadRequest, "The resource '"+r.Form.Get("resource")+"' was not found.")
	case len(matches) != 1:
		return refuse(http.StatusBadRequest, "Unable to load the proper Managed Identity.")
	}
	return jsonReply(http.StatusOK, object{
		"token_type":   "Bearer",
		"access_token": c.issueToken(matches[0]),
		"expires_on":   strconv.FormatInt(time.Now().Add(c.options.TokenLifetime).Unix(), 10), // by the client's clock
		"resource":     c.ARMURL,
		"client_id":    matches[0].ClientID,
	})
}

func (p *Principal) isManagedIdentity(query url.Values) bool {
	switch {
	case query.Has("client_id"):
		return (p.Managed || p.SystemAssigned || p.ResourceID != "") && strings.EqualFold(p.ClientID, query.Get("client_id"))
	case query.Has("mi_res_id"):
		return p.ResourceID != "" && strings.EqualFold(p.ResourceID, query.Get("mi_res_id"))
	default:
		return p.SystemAssigned && !query.Has("object_id") && !query.Has("principal_id")
	}
}
