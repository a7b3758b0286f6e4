package table

import (
	"fmt"
	"testing"
)

func key(prefix string, n int) []byte { return fmt.Append(nil, prefix, n) }

type value struct{}

func (value) Size() int { return 100 }

// ask does what express does for a question, and reports whether the table had the answer.
func ask(table *Table[value], key []byte) bool {
	if _, found := table.Get(key); found {
		return true
	}
	if table.Repeats(key) {
		table.Put(key, value{})
	}
	return false
}

func TestKeysThatComeOnceTakeNextToNoRoom(t *testing.T) {
	table := New[value](1 << 30)
	const count = 3 * recentSpan
	for n := range count {
		ask(table, key("once", n))
	}
	if values, _ := table.Usage(); values > count/100 {
		t.Errorf("%d of %d are kept", values, count)
	}
}

// askAll asks for so many keys in turn, and returns the share that the table had in the last round.
func askAll(table *Table[value], prefix string, count, rounds int) (share float64) {
	for range rounds {
		share = 0
		for n := range count {
			if ask(table, key(prefix, n)) {
				share += 1 / float64(count)
			}
		}
	}
	return share
}

const budget, capacity = 1 << 20, 5500

func TestKeysThatComeTwiceDoNotPushOutHotOnes(t *testing.T) {
	table := New[value](budget)
	for n := range 10 * capacity {
		ask(table, key("hot", n%100))
		ask(table, key("twice", n))
		ask(table, key("twice", n))
	}
	if share := askAll(table, "hot", 100, 1); share < 0.95 {
		t.Errorf("%.2f of the hot keys are left", share)
	}
	if _, bytes := table.Usage(); bytes > budget || bytes < budget*9/10 {
		t.Errorf("%d bytes of %d are used", bytes, budget)
	}
}

func TestNewlyHotKeysGetIntoAFullTable(t *testing.T) {
	table := New[value](budget)
	askAll(table, "old", 2*capacity, 50)
	if share := askAll(table, "new", capacity/4, 25); share < 0.9 {
		t.Errorf("after 25 questions each, only %.2f of the new keys are kept", share)
	}
}
