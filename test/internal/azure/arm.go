package azure

import (
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"

	strictjson "sigs.k8s.io/json"
)

// maxBody is ARM's limit on the size of a request.
const maxBody = 4 << 20

// call is a request to ARM on its way through the emulator.
type call struct {
	Request
	contentType string
	body        []byte

	route      *route // nil if the path is unknown
	zoneID     ZoneID // as much of it as the path gives
	recordType string
	name       string // of the record set, link, address or operation

	filtered bool     // set by a listing that has applied $filter
	group    *group   // set by inGroup
	zone     *zone    // set by inGroup, if it exists
	failure  *problem // how an injected fault ends the operation that this call starts
}

func (c *Cloud) serveARM(w http.ResponseWriter, req *http.Request) {
	r := &call{
		Request: Request{
			At: time.Now(), Method: req.Method, Path: req.URL.Path, Query: req.URL.Query(),
			IfMatch: req.Header.Get("If-Match"), IfNoneMatch: req.Header.Get("If-None-Match"),
		},
		contentType: req.Header.Get("Content-Type"),
	}
	var err error
	if r.body, err = io.ReadAll(http.MaxBytesReader(w, req.Body, maxBody)); err != nil {
		hangUp()
	}
	r.findRoute()

	if refusal := c.admit(r, req.Header.Get("Authorization")); refusal != nil {
		refusal.reply().write(w)
		return
	}
	fault := c.intercept(r)
	result, carriedOut := c.answer(r, fault)
	if carriedOut {
		for _, observe := range c.observers.all() {
			(*observe)(r.clone())
		}
	}
	if fault.Drop || fault.LoseReply {
		hangUp()
	}
	result.write(w)
}

func (c *Cloud) admit(r *call, authorization string) *problem {
	defer c.lock()()
	refusal := c.authorize(r, authorization)
	if refusal != nil {
		c.logRequest(r, refusal.status)
	}
	return refusal
}

func (c *Cloud) intercept(r *call) Fault {
	for _, intercept := range c.interceptors.all() {
		if fault := (*intercept)(r.clone()); fault != nil {
			return *fault
		}
	}
	return Fault{}
}

func (c *Cloud) answer(r *call, fault Fault) (result reply, carriedOut bool) {
	defer c.lock()()
	defer func() { c.logRequest(r, result.status) }()
	switch {
	case fault.Drop:
		return reply{}, false
	case fault.FailOperation:
		r.failure = fault.problem(r)
	case fault.Status != 0:
		return fault.problem(r).reply(), false
	}
	if c.options.RateLimits && r.route != nil {
		if p := c.throttle.charge(r, c.now()); p != nil {
			return p.reply(), false
		}
	}
	if p := r.check(); p != nil {
		return p.reply(), true
	}
	if p := c.checkGovernance(r); p != nil {
		return p.reply(), true
	}
	return r.route.methods[r.Method](c, r), true
}

// check makes the checks that ARM makes before it looks at any resource.
func (r *call) check() *problem {
	version := r.Query.Get("api-version")
	mediaType, _, _ := mime.ParseMediaType(r.contentType)
	switch {
	case version == "":
		return gatewayError(http.StatusBadRequest, "MissingApiVersionParameter", "The api-version query parameter is required.")
	case r.route == nil:
		return gatewayError(http.StatusBadRequest, "InvalidResourceType", "No resource type has the path '%s'.", r.Path)
	case !slices.Contains(r.route.api.versions, version):
		return gatewayError(http.StatusBadRequest, "InvalidApiVersionParameter",
			"The api-version '%s' is invalid. The supported versions are '%s'.", version, strings.Join(r.route.api.versions, ","))
	case r.route.methods[r.Method] == nil:
		return gatewayError(http.StatusMethodNotAllowed, "MethodNotAllowed", "%s is not supported on '%s'.", r.Method, r.Path)
	case len(r.body) > 0 && mediaType != "application/json":
		return gatewayError(http.StatusUnsupportedMediaType, "UnsupportedMediaType", "Only 'application/json' is supported.")
	}
	return nil
}

// envelope holds the keys that any resource has, which a client may send back as it read them.
type envelope struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Type string `json:"type"`
	ETag string `json:"etag"` // only the If-Match header makes a write conditional
}

// decode reads the body. A key that is unknown, or in the wrong case, is an error and not a field silently lost.
func (r *call) decode(into any) *problem {
	violations, err := strictjson.UnmarshalStrict(r.body, into)
	if err := errors.Join(append(violations, err)...); err != nil {
		return gatewayError(http.StatusBadRequest, "InvalidRequestContent", "The request content is invalid: %v.", err)
	}
	return nil
}

// checkKeys does for a part of a body that is held as an object what decode does for the rest.
func checkKeys(o object, known ...string) *problem {
	for key := range o {
		if !slices.Contains(known, key) {
			return badRequest("The property '%s' is not valid here.", key)
		}
	}
	return nil
}

// precondition checks If-Match and If-None-Match against etag, which is empty for a resource that does not exist.
func (r *call) precondition(what, etag string) *problem {
	var reason string
	switch {
	case r.IfMatch != "" && etag == "":
		reason = "does not exist"
	case r.IfMatch != "" && r.IfMatch != "*" && r.IfMatch != etag:
		reason = "has been modified (etag mismatch)"
	case r.IfNoneMatch == "*" && etag != "" && r.Method == http.MethodPut:
		reason = "exists already and hence cannot be created again"
	default:
		return nil
	}
	return dnsError(http.StatusPreconditionFailed, "PreconditionFailed", "The %s %s.", what, reason)
}
