package azure

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"
)

func TestLeastTimeIsWhatTheThrottleAllows(t *testing.T) {
	for name, c := range map[string]struct {
		path  string
		count int
		want  time.Duration
	}{
		"within the burst":        {"dnsZones/z%d.example", 200, 0},
		"ARM's bucket":            {"dnsZones/z%d.example", 500, 30 * time.Second},
		"one zone's window":       {"dnsZones/z.example/A/n%d", 201, time.Minute},
		"a subscription's window": {"privateDnsZones/z%d.example", 81, 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			var requests []Request
			limits, start, waited := newThrottle(), time.Now(), time.Duration(0)
			for i := range c.count {
				path := "/subscriptions/s/resourceGroups/g" + network + "/" + fmt.Sprintf(c.path, i)
				r := &call{Request: Request{Method: http.MethodPut, Path: path, ClientID: "c", Status: http.StatusCreated}}
				for r.findRoute(); limits.charge(r, start.Add(waited)) != nil; {
					waited += 100 * time.Millisecond
				}
				requests = append(requests, r.Request)
			}
			refused := Request{Method: http.MethodPut, Path: "/subscriptions/s/resourceGroups/other", Status: http.StatusTooManyRequests}
			needed, least := LeastTime(slices.Concat(requests, requests, []Request{refused}))
			if needed != c.count || least != c.want || (waited-least).Abs() > 100*time.Millisecond {
				t.Errorf("got %d writes in %s, want %d in %s; the throttle took %s", needed, least, c.count, c.want, waited)
			}
		})
	}
}
