package errtext

import (
	"strings"
	"testing"
)

func TestStable(t *testing.T) {
	for message, want := range map[string]string{
		"AADSTS7000215: Invalid secret. Trace ID: 1 Correlation ID: 2":        "AADSTS7000215: Invalid secret.",
		"read tcp 10.0.0.1:40312->10.0.0.2:443: connection reset":             "read tcp 10.0.0.2:443: connection reset",
		`Get "https://a/b?timeoutSeconds=391&watch=true": EOF`:                `Get "https://a/b": EOF`,
		"x509: expired: current time 2026-01-01T00:00:01Z is after yesterday": "x509: expired: is after yesterday",
		"x" + strings.Repeat("é", 300):                                        "x" + strings.Repeat("é", 199) + "...",
	} {
		if got := Stable(message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
