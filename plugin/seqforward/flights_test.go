package seqforward

import (
	"context"
	"errors"
	"testing"
)

func TestJoinerOutlivesACancelledLeader(t *testing.T) {
	u := startUpstream(t, "192.0.2.1")
	h := startHandler(t, ". "+u.addr)
	ctx, cancel := context.WithCancel(t.Context())
	leader, joiner := make(chan response), make(chan response)
	go func() { leader <- h.exchange(ctx, query("held.test."), false) }()
	h.awaitInFlight(t, 1)
	joinedBefore := valueOf(joinedCount)
	go func() { joiner <- h.exchange(t.Context(), query("held.test."), false) }()
	await(t, func() bool { return valueOf(joinedCount) > joinedBefore })

	cancel()
	if got := <-leader; !errors.Is(got.err, context.Canceled) {
		t.Errorf("the leader got %s, %v", got, got.err)
	}
	u.release()
	if got := <-joiner; got.String() != "192.0.2.1 300" {
		t.Errorf("the joiner got %s, %v", got, got.err)
	}
}
