package azure

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// OperatorLabels are on all but one of dns-operator-azure's metrics.
var OperatorLabels = prometheus.Labels{"controller": "dns-operator-azure"}

var (
	requestCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "dns_operator_azure_api_request_total", ConstLabels: OperatorLabels,
		Help: "Requests to Azure Resource Manager, with each page, retry and poll.",
	}, []string{"method"})
	errorCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "dns_operator_azure_api_request_errors_total",
		Help: "Requests to Azure Resource Manager that failed. A read that finds nothing has not.",
	}, []string{"method"})
)

// call tells the pipeline, through a context, what its requests are for.
type call struct {
	// method is its label in the metrics, as dns-operator-azure spells it.
	method string
	// perMinute is Azure DNS's limit on it for each target, which is a zone or a subscription.
	target    string
	perMinute int
}

// noLimit is for a call that has none but ARM's.
const noLimit = 0

type (
	callKey    struct{}
	guardKey   struct{}
	routineKey struct{}
)

func counted(ctx context.Context, method, target string, perMinute int) context.Context {
	return context.WithValue(ctx, callKey{}, call{method, strings.ToLower(target), perMinute})
}

// AsRoutine makes the requests under the context give way to all others, until routine ends, which it must with ctx.
func AsRoutine(ctx, routine context.Context) context.Context {
	return context.WithValue(ctx, routineKey{}, routine)
}

// WithGuard has guard called just before each write under the context goes out, after any wait
// and again for each retry. If it returns an error, the write fails as Withheld.
func WithGuard(ctx context.Context, guard func() error) context.Context {
	return context.WithValue(ctx, guardKey{}, guard)
}

// CheckGuard is what a Client calls just before a write.
func CheckGuard(ctx context.Context) error {
	if guard, guarded := ctx.Value(guardKey{}).(func() error); guarded {
		if err := guard(); err != nil {
			return &Error{Kind: Withheld, text: err.Error()}
		}
	}
	return nil
}

// gate is the last policy before the wire, so it sees every page, retry and poll.
type gate struct {
	cloud        *Cloud
	session      *session
	subscription string
}

// Do implements policy.Policy.
func (g gate) Do(request *policy.Request) (*http.Response, error) {
	ctx, method := request.Raw().Context(), request.Raw().Method
	call, _ := ctx.Value(callKey{}).(call)
	service, gateway := g.scopes(call, method)
	for _, scope := range []scope{service, gateway} {
		if err := g.cloud.limits.wait(ctx, scope); err != nil {
			return nil, err
		}
	}
	if method != http.MethodGet {
		if err := CheckGuard(ctx); err != nil {
			return nil, err
		}
	}

	requestCount.WithLabelValues(call.method).Inc()
	failures := errorCount.WithLabelValues(call.method) // at 0 from the start, so that rate() sees the first
	response, err := request.Next()
	if err != nil {
		if ctx.Err() == nil {
			failures.Inc()
		}
		return nil, err
	}
	if response.StatusCode < http.StatusBadRequest || response.StatusCode == http.StatusNotFound && method == http.MethodGet {
		return response, nil
	}

	failures.Inc()
	if response.StatusCode == http.StatusUnauthorized {
		g.cloud.signOut(g.session)
	}
	if d := retryAfter(response); d > 0 {
		if response.StatusCode == http.StatusTooManyRequests && response.Header.Get("x-ms-failure-cause") == "gateway" {
			service = gateway
		}
		g.cloud.limits.pause(service, d)
	}
	return response, nil
}

// scopes returns where the DNS service counts a request, and where ARM's gateway does.
func (g gate) scopes(call call, method string) (service, gateway scope) {
	service.key = call.method + " " + call.target

	class, perMinute := armWrites, writesPerMinute
	switch method {
	case http.MethodGet:
		class, perMinute = armReads, readsPerMinute
	case http.MethodDelete:
		class = armDeletes
	}
	if call.perMinute != noLimit {
		service.newPace = func() pace { return perMinute(call.perMinute) }
	}
	key := class.name + " " + strings.ToLower(g.subscription) + " " + g.session.credential.String()
	return service, scope{key, func() pace { return class.pace(g.cloud.hourly) }}
}

func retryAfter(response *http.Response) time.Duration {
	// One absurd header should not stop the plugin for days.
	const longest = time.Hour
	value := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, longest)
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(time.Until(at), longest)
	}
	return 0
}

// pollInterval is for when Azure asks for none.
const pollInterval, pollMethod = 2 * time.Second, "poller.PollUntilDone"

// await polls an operation to its end, at the pace that Azure asks for.
func await[T any](ctx context.Context, target fmt.Stringer, poller *runtime.Poller[T], err error) error {
	if err != nil {
		return err
	}
	_, err = poller.PollUntilDone(counted(ctx, pollMethod, target.String(), noLimit), &runtime.PollUntilDoneOptions{Frequency: pollInterval})
	if err != nil && poller.Done() {
		// The request that told of it succeeded, and was not counted.
		errorCount.WithLabelValues(pollMethod).Inc()
	}
	return err
}

// collect reads every page. If one fails, so does the whole.
func collect[Page, Item any](ctx context.Context, pager *runtime.Pager[Page], items func(Page) []Item) ([]Item, error) {
	var all []Item
	for pager.More() {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, items(page)...)
	}
	return all, nil
}
