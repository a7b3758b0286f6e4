package azure

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"time"
)

// object is a JSON object.
type object = map[string]any

// reply is a response that shares nothing with the Cloud's state, so it can be sent without the lock.
type reply struct {
	status int
	header http.Header
	body   []byte
}

func emptyReply(status int) reply { return reply{status: status, header: http.Header{}} }

func jsonReply(status int, body any) reply {
	return reply{status, http.Header{"Content-Type": {"application/json; charset=utf-8"}}, marshal(body)}
}

// resourceReply gives a resource's ETag, if it has one, in the header too.
func resourceReply(status int, resource object) reply {
	r := jsonReply(status, resource)
	if etag, ok := resource["etag"].(string); ok {
		r.header.Set("ETag", etag)
	}
	return r
}

func putStatus(existed bool) int {
	if existed {
		return http.StatusOK
	}
	return http.StatusCreated
}

func (r reply) write(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.header)
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body)
}

// retryAfter asks the client to wait. Azure counts in seconds; the second header spares a test the rounding.
func (r reply) retryAfter(d time.Duration) reply {
	r.header.Set("Retry-After", strconv.Itoa(wholeSeconds(d)))
	if d%time.Second != 0 {
		r.header.Set("Retry-After-Ms", strconv.Itoa(int((d+time.Millisecond-1)/time.Millisecond)))
	}
	return r
}

func wholeSeconds(d time.Duration) int { return int((d + time.Second - 1) / time.Second) }

func marshal(v any) []byte {
	data, err := json.Marshal(v)
	must(err)
	return data
}

func must(err error) {
	if err != nil {
		panic("azure: " + err.Error())
	}
}

// shape is the form of an error's body.
type shape int

const (
	nested shape = iota // ARM's gateway puts code and message under "error"
	flat                // the DNS services put them at the top
	quoted              // private DNS throttles with the flat form inside a JSON string, which hides the code from the SDK
)

// problem is an error as ARM reports it.
type problem struct {
	shape         shape
	status        int
	code, message string
	wait          time.Duration
}

func gatewayError(status int, code, format string, args ...any) *problem {
	return &problem{shape: nested, status: status, code: code, message: fmt.Sprintf(format, args...)}
}

func dnsError(status int, code, format string, args ...any) *problem {
	return &problem{shape: flat, status: status, code: code, message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) *problem {
	return dnsError(http.StatusBadRequest, "BadRequest", format, args...)
}

func resourceNotFound(typeAndName string, group GroupID) *problem {
	return gatewayError(http.StatusNotFound, "ResourceNotFound",
		"The Resource '%s' under resource group '%s' was not found.", typeAndName, group.Name)
}

func (p *problem) object() object { return object{"code": p.code, "message": p.message} }

func (p *problem) reply() reply {
	var r reply
	switch p.shape {
	case nested:
		r = jsonReply(p.status, object{"error": p.object()})
		r.header.Set("X-Ms-Failure-Cause", "gateway")
	case flat:
		r = jsonReply(p.status, p.object())
	case quoted:
		r = jsonReply(p.status, string(marshal(p.object())))
	}
	if p.status == http.StatusUnauthorized {
		r.header.Set("WWW-Authenticate", `Bearer error="invalid_token"`)
	}
	if p.wait > 0 {
		r = r.retryAfter(p.wait)
	}
	return r
}
