package plan

import "testing"

func TestAnEmptiedRecordSetIsNoAnswer(t *testing.T) {
	for _, test := range []struct {
		have, target string
		want         bool
	}{
		{"mine api A; mine apiserver A", "", false},
		{"mine api A; mine apiserver A; mine api AAAA ::1; mine apiserver AAAA ::1", "::1", true},
	} {
		if got := HasAPI(records(test.have), desired("api " + test.target).Wants[0].Target); got != test.want {
			t.Errorf("%s, for the target %q: got %t", test.have, test.target, got)
		}
	}
}
