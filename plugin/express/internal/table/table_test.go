package table

import (
	"fmt"
	"testing"
)

func key(prefix string, n int) []byte { return fmt.Append(nil, prefix, n) }

// ask does what express does for a question, and reports whether the table had the answer.
func ask(table *Table[int], key []byte) bool {
	if table.Get(key) != nil {
		return true
	}
	if table.Repeats(key) {
		table.Put(string(key), 0, 100)
	}
	return false
}

func TestKeysThatComeOnceTakeNextToNoRoom(t *testing.T) {
	table := New[int](1 << 30)
	const count = 3 * recentSpan
	for n := range count {
		ask(table, key("once", n))
	}
	if values, _ := table.Usage(); values > count/100 {
		t.Errorf("%d of %d are kept", values, count)
	}
}

func TestNewcomersPushOutOnlyWhatWasNeverUsed(t *testing.T) {
	const budget, hot = 100_000, 100
	table := New[int](budget)
	for range 3 {
		for n := range hot {
			ask(table, key("hot", n))
		}
	}
	for n := range 10_000 {
		ask(table, key("twice", n))
		ask(table, key("twice", n))
	}
	for n := range hot {
		if !ask(table, key("hot", n)) {
			t.Fatalf("value %d has gone", n)
		}
	}
	for range 100 {
		ask(table, key("late", 0))
	}
	if !ask(table, key("late", 0)) {
		t.Error("a key that repeats finds no room among those that were never used")
	}
	if _, bytes := table.Usage(); bytes > budget || bytes < budget*9/10 {
		t.Errorf("%d bytes of %d are used", bytes, budget)
	}
}

func TestSweepsRemoveOnlyWhatIsNotUsed(t *testing.T) {
	table := New[int](1000)
	table.Put("used", 1, 10)
	table.Put("used", 2, 20)
	_, alone := table.Usage()
	table.Put("idle", 3, 10)
	for range 3 {
		table.Sweep()
		if got := table.Get([]byte("used")); got == nil || *got != 2 {
			t.Fatalf("got %v", got)
		}
	}
	if values, bytes := table.Usage(); values != 1 || bytes != alone || alone != 20+len("used")+slotOverhead {
		t.Errorf("%d values take %d bytes, and the one took %d", values, bytes, alone)
	}
}
