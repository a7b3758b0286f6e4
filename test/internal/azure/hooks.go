package azure

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// Request describes a request to ARM.
type Request struct {
	At                   time.Time // when it arrived
	Method               string
	Path                 string // decoded, in the case in which it was sent
	Query                url.Values
	ClientID             string // empty without a valid token
	IfMatch, IfNoneMatch string
	Status               int  // 0 for an interceptor, and after Fault.Drop
	Poll                 bool // of a long-running operation
}

// IsWrite reports whether r asks for a change, whether or not it got one.
func (r Request) IsWrite() bool { return r.Method != http.MethodGet && r.Method != http.MethodHead }

func (r Request) clone() Request {
	r.Query = maps.Clone(r.Query)
	for key, values := range r.Query {
		r.Query[key] = slices.Clone(values)
	}
	return r
}

// maxRequests bounds the log of a Cloud that is left running. No test comes near it.
const maxRequests = 200_000

// Requests returns the requests to ARM so far, in the order in which they were carried out or refused.
func (c *Cloud) Requests() []Request {
	defer c.lock()()
	requests := make([]Request, len(c.requests))
	for i, r := range c.requests {
		requests[i] = r.clone()
	}
	return requests
}

func (c *Cloud) logRequest(r *call, status int) {
	r.Status = status
	if len(c.requests) == maxRequests {
		c.requests = slices.Delete(c.requests, 0, maxRequests/2)
	}
	c.requests = append(c.requests, r.Request)
}

// Fault is something that goes wrong with one request.
type Fault struct {
	// Status, if set, is replied with Code, Message and RetryAfter, and nothing is done.
	Status        int
	Code, Message string
	RetryAfter    time.Duration
	// Drop closes the connection, and nothing is done. Go's HTTP client repeats a GET by itself when that happens on
	// a connection that it has used before.
	Drop bool
	// LoseReply carries the request out and then closes the connection.
	LoseReply bool
	// FailOperation accepts a long-running operation and ends it as Failed, with Code and Message. It does nothing to
	// a request that starts none.
	FailOperation bool
}

// PendingOperation is the 409 that passes. Only its message tells it from the one that lasts.
var PendingOperation = Fault{
	Status:  http.StatusConflict,
	Code:    "Conflict",
	Message: pendingMessage("/subscriptions/s/resourceGroups/g/dnsZones/example.com/A/www", "UpsertRecordSet", "0"),
}

// LoseGroups has ARM deny that the subscriptions' resource groups exist, to reads and to writes of what is in them, as it
// can for a while. A write to a group itself goes through, and so do the listings of a subscription.
func (c *Cloud) LoseGroups(subscriptions ...string) (restore func()) {
	return c.Intercept(func(request Request) *Fault {
		r := &call{Request: request}
		r.findRoute()
		group := r.zoneID.Group
		if group.Name == "" || !containsFold(subscriptions, group.Subscription) || r.Method == http.MethodPut && r.route.pattern == groupPath {
			return nil
		}
		missing := groupNotFound(group)
		return &Fault{Status: missing.status, Code: missing.code, Message: missing.message}
	})
}

// gatewayCodes are the errors that ARM gives by itself, and hence in its own shape, on a DNS service's path too.
var gatewayCodes = []string{
	"ResourceGroupNotFound", "ResourceNotFound", "ParentResourceNotFound", "SubscriptionNotFound",
	"CannotDeleteResource", "ScopeLocked", "ResourceGroupBeingDeleted", "SubscriptionRequestsThrottled",
}

func (f *Fault) problem(r *call) *problem {
	status := cmp.Or(f.Status, http.StatusConflict)
	p := &problem{
		status:  status,
		code:    cmp.Or(f.Code, strings.ReplaceAll(http.StatusText(status), " ", "")),
		message: cmp.Or(f.Message, "The fault was injected."),
		wait:    f.RetryAfter,
	}
	if r.route != nil && status != http.StatusUnauthorized && status != http.StatusForbidden &&
		!slices.Contains(gatewayCodes, p.code) {
		p.shape = r.route.api.errorShape(status)
	}
	return p
}

// Intercept calls f before each request to ARM that has a token with rights for it is carried out. No lock is held, so
// f may block, or call the Cloud's methods. Interceptors run in the order of their installation, until one returns a
// Fault.
func (c *Cloud) Intercept(f func(Request) *Fault) (remove func()) { return c.interceptors.add(f) }

// Observe calls f after a request to ARM has been carried out, with success or not, and before its reply is sent. No
// lock is held. It is not called for a request that lacked rights, was throttled, or was stopped by a Fault.
func (c *Cloud) Observe(f func(Request)) (remove func()) { return c.observers.add(f) }

type hooks[F any] struct {
	mu   sync.Mutex
	list []*F
}

func (h *hooks[F]) add(f F) (remove func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.list = append(h.list, &f)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.list = slices.DeleteFunc(h.list, func(other *F) bool { return other == &f })
	}
}

func (h *hooks[F]) all() []*F {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.list)
}
