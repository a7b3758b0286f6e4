package leader

import (
	"testing"
	"time"
)

func TestAProcessThatWasFrozenMayNotWrite(t *testing.T) {
	e := &Elector{begun: make(chan struct{})}
	if e.Check() == nil {
		t.Error("it may write before it has had the Lease")
	}
	if e.held(time.Now()); e.Check() != nil {
		t.Error("it may not write with the Lease")
	}
	if e.held(time.Now().Add(-renewDeadline - time.Second)); e.Check() == nil {
		t.Error("it may write although its last renewal is too old")
	}
}
