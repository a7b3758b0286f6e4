package kubewatch

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// maxRetryAfter keeps one wrong header from stopping changes for good.
const maxRetryAfter = 5 * time.Minute

// retryAfter holds back a Reflector's requests for as long as the API server has asked.
// It travels in their context, under retryAfterKey.
type retryAfter struct {
	mu    sync.Mutex // guards until
	until time.Time
}

type retryAfterKey struct{}

func (r *retryAfter) delay(seconds int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.until = time.Now().Add(time.Duration(min(seconds, int(maxRetryAfter.Seconds()))) * time.Second)
}

// wait fails only if ctx ends.
func (r *retryAfter) wait(ctx context.Context) error {
	r.mu.Lock()
	until := r.until
	r.mu.Unlock()
	return sleep(ctx, time.Until(until))
}

// retryAfterReader reads the header from each response, since client-go's errors do not always keep it.
type retryAfterReader struct{ next http.RoundTripper }

func (t retryAfterReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	seconds, invalid := strconv.Atoi(response.Header.Get("Retry-After"))
	if asker, found := request.Context().Value(retryAfterKey{}).(*retryAfter); found && invalid == nil {
		asker.delay(seconds)
	}
	return response, nil
}
