package lifecycle

import (
	"slices"
	"testing"

	"github.com/coredns/caddy"
)

// If this fails after an upgrade, failed reloads leak, and plugins no longer see their neighbours.
func TestCaddyRevealsAnInstanceDuringItsSetUp(t *testing.T) {
	var found []*caddy.Instance
	var blocks []int
	setUp = func(c *caddy.Controller, _ string) {
		found, blocks = append(found, instanceOf(c)), append(blocks, len(readBlocks(c)))
	}
	first, err := caddy.Start(corefileOf("ours a"))
	if err != nil {
		t.Fatal(err)
	}
	second, err := first.Restart(corefileOf("other", "ours b"))
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(found, []*caddy.Instance{first, second}) || !slices.Equal(blocks, []int{1, 2}) {
		t.Errorf("set-up found the instances %v with %v blocks, want %p and %p with 1 and 2", found, blocks, first, second)
	}
	if err := second.Stop(); err != nil || len(caddy.Instances()) > 0 {
		t.Errorf("instances that have stopped are still listed: %v, %v", caddy.Instances(), err)
	}
}
