package azure

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/google/uuid"
)

const (
	// retention is how long ended operations and expired tokens are remembered.
	retention = 24 * time.Hour
	// maxPollWait lets a client notice soon that Advance has ended a long operation.
	maxPollWait = 250 * time.Millisecond
)

// operation is a long-running operation.
type operation struct {
	id, kind     string
	resource     string // its ARM id
	subscription string
	api          *api
	statusURL    string // empty for a resource group
	resultURL    string
	due          time.Time
	apply        func() *problem // nil once it has ended
	failure      *problem
}

// begin accepts an operation on resource. When it ends, apply makes the change or gives the reason why not.
func (c *Cloud) begin(r *call, kind, resource string, apply func() *problem) reply {
	now, group := c.now(), r.zoneID.Group
	op := &operation{
		id: uuid.NewString(), kind: kind, resource: resource, subscription: group.Subscription, api: r.route.api,
		due: now.Add(c.options.OperationTime), apply: apply, failure: r.failure,
	}
	link := func(path string) string {
		return c.url(path+"/"+op.id, url.Values{"api-version": {r.Query.Get("api-version")}})
	}
	switch op.api {
	case publicDNSAPI:
		prefix := group.String() + network + "/dnsOperation"
		op.statusURL, op.resultURL = link(prefix+"Statuses"), link(prefix+"Results")
	case privateDNSAPI:
		prefix := group.key().String() + network + "/privateDnsOperation"
		op.statusURL, op.resultURL = link(prefix+"Statuses"), link(prefix+"Results")
	default:
		op.resultURL = link("/subscriptions/" + group.Subscription + "/operationresults")
	}
	maps.DeleteFunc(c.operations, func(_ string, old *operation) bool { return now.Sub(old.due) > retention })
	c.operations[op.id] = op
	c.running = append(c.running, op)

	if r.Method == http.MethodDelete {
		return c.inProgress(op, emptyReply(http.StatusAccepted))
	}
	return c.inProgress(op, jsonReply(http.StatusAccepted, object{}))
}

// inProgress adds the headers that tell a client where and when to ask again.
func (c *Cloud) inProgress(op *operation, r reply) reply {
	r.header.Set("Location", op.resultURL)
	if op.statusURL != "" {
		r.header.Set("Azure-AsyncOperation", op.statusURL)
	}
	return r.retryAfter(max(time.Millisecond, min(op.due.Sub(c.now()), maxPollWait)))
}

func (c *Cloud) endDueOperations() {
	for now := c.now(); len(c.running) > 0 && !c.running[0].due.After(now); c.running = c.running[1:] {
		op := c.running[0]
		if op.failure == nil {
			op.failure = op.apply()
		}
		op.apply = nil
	}
}

func (c *Cloud) runningOn(resource string) *operation {
	for _, op := range c.running {
		if strings.EqualFold(op.resource, resource) {
			return op
		}
	}
	return nil
}

func (c *Cloud) checkNotPending(resource string) *problem {
	if op := c.runningOn(resource); op != nil {
		return dnsError(http.StatusConflict, "Conflict", "%s", pendingMessage(resource, op.kind, op.id))
	}
	return nil
}

// pendingMessage has Azure's own wording, since clients go by it (https://github.com/DNSControl/dnscontrol/issues/4363).
func pendingMessage(resource, kind, id string) string {
	return fmt.Sprintf("Another operation is pending for requested object. Operation group '/operations/groups/id/%s' "+
		"already has 1 operations like '/operations/type/%s/id/%s' queued.",
		strings.ReplaceAll(strings.Replace(resource, network, "", 1), "/", "|"), kind, id)
}

func (c *Cloud) polled(r *call) (*operation, *problem) {
	op := c.operations[r.name]
	if op == nil || op.api != r.route.api || !strings.EqualFold(op.subscription, r.zoneID.Group.Subscription) {
		return nil, gatewayError(http.StatusNotFound, "NotFound", "The operation '%s' was not found.", r.name)
	}
	return op, nil
}

// pollStatus serves the URL in Azure-AsyncOperation, where a failure comes with status 200.
func (c *Cloud) pollStatus(r *call) reply {
	op, p := c.polled(r)
	switch {
	case p != nil:
		return p.reply()
	case op.apply != nil:
		return c.inProgress(op, jsonReply(http.StatusAccepted, object{"status": "InProgress"}))
	case op.failure != nil:
		return jsonReply(http.StatusOK, object{"status": "Failed", "error": op.failure.object()})
	default:
		return jsonReply(http.StatusOK, object{"status": "Succeeded"})
	}
}

// pollResult serves the URL in Location.
func (c *Cloud) pollResult(r *call) reply {
	op, p := c.polled(r)
	switch {
	case p != nil:
		return p.reply()
	case op.apply != nil:
		return c.inProgress(op, emptyReply(http.StatusAccepted))
	case op.failure != nil:
		return op.failure.reply()
	case op.api == publicDNSAPI:
		return jsonReply(http.StatusOK, true)
	case op.api == privateDNSAPI:
		return jsonReply(http.StatusOK, object{})
	default:
		return emptyReply(http.StatusOK)
	}
}
