package azure

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

// These tests give the throttle its times, since over a socket the buckets would refill during the count.

var (
	epoch       = time.Unix(1e9, 0)
	testGroup   = GroupID{"s", "g"}.String()
	testPublic  = ZoneID{GroupID{"s", "g"}, "example.com", false}.String()
	testPrivate = ZoneID{GroupID{"s", "g"}, "example.com", true}.String()
)

// burst counts the requests that charge lets through at one instant.
func burst(charge func(*call, time.Time) *problem, at time.Duration, clientID, method, path string) (int, *problem) {
	r := &call{Request: Request{ClientID: clientID, Method: method, Path: path}}
	r.findRoute()
	for n := range 5000 {
		if p := charge(r, epoch.Add(at)); p != nil {
			return n, p
		}
	}
	return -1, &problem{}
}

func TestBucketsPerSubscriptionAndPrincipal(t *testing.T) {
	limiter := newThrottle()
	want := func(want int, at time.Duration, clientID, method, path string) {
		t.Helper()
		if got, p := burst(limiter.charge, at, clientID, method, path); got != want || p.code != "SubscriptionRequestsThrottled" {
			t.Errorf("%s %s by %s at %v: %d pass before %q, want %d", method, path, clientID, at, got, p.code, want)
		}
	}
	for i := range allPrincipals {
		want(250, 0, strconv.Itoa(i), http.MethodGet, testGroup)
	}
	want(0, 0, "one too many", http.MethodGet, testGroup)
	want(250, 0, "0", http.MethodGet, GroupID{"other", "g"}.String())
	want(200, 0, "0", http.MethodPut, testGroup)
	want(0, 0, "0", http.MethodPatch, testGroup)
	want(200, 0, "0", http.MethodDelete, testGroup)
	want(25, time.Second, "0", http.MethodGet, testGroup)
	want(10, time.Second, "0", http.MethodPut, testGroup)
	want(10, time.Second, "0", http.MethodDelete, testGroup)
}

func TestDNSLimitsPerMinute(t *testing.T) {
	limiter := newThrottle()
	other := func(zone string) string { return strings.Replace(zone, "example", "other", 1) }
	for _, c := range []struct {
		methods, path string
		want          int
	}{
		{"PUT PATCH DELETE", testPublic, 40}, {"PUT", other(testPublic), 40}, {"GET", testPublic, 1000},
		{"GET", "/subscriptions/s" + network + "/dnszones", 60}, {"GET", testGroup + network + "/dnszones", 60},
		{"PUT PATCH DELETE", testPublic + "/A/a", 200}, {"PUT", testPublic + "/TXT/b", 0}, {"GET", testPublic + "/A/a", 2000},
		{"GET", testPublic + "/recordsets", 60}, {"GET", testPublic + "/all", 0}, {"GET", testPublic + "/A", 60},
		{"PUT PATCH DELETE", testPrivate, 40}, {"PUT", other(testPrivate), 0}, {"GET", testPrivate, 200}, {"GET", other(testPrivate), 200},
		{"GET", "/subscriptions/s" + network + "/privateDnsZones", 60}, {"GET", testGroup + network + "/privateDnsZones", 100},
		{"PUT PATCH DELETE", testPrivate + "/A/a", 60}, {"GET", testPrivate + "/A/a", 200},
		{"GET", testPrivate + "/ALL", 100}, {"GET", testPrivate + "/A", 0},
		{"PUT PATCH DELETE", testPrivate + "/virtualNetworkLinks/l", 60}, {"GET", testPrivate + "/virtualNetworkLinks/l", 100},
		{"GET", testPrivate + "/virtualNetworkLinks", 20},
	} {
		for method := range strings.FieldsSeq(c.methods) {
			if got, _ := burst(limiter.chargeWindow, 0, "client", method, c.path); got != c.want {
				t.Errorf("%s %s: %d pass, want %d", method, c.path, got, c.want)
			}
		}
	}
}

func TestTheMinuteSlides(t *testing.T) {
	limiter, first := newThrottle(), &call{Request: Request{Method: http.MethodPut, Path: testPublic}}
	first.findRoute()
	if p := limiter.charge(first, epoch); p != nil {
		t.Fatal(p.message)
	}
	for _, c := range []struct{ second, pass, wait int }{{20, 39, 40}, {59, 0, 1}, {60, 1, 20}, {80, 39, 40}} {
		pass, p := burst(limiter.charge, time.Duration(c.second)*time.Second, "client", http.MethodPut, testPublic)
		if pass != c.pass || p.wait != time.Duration(c.wait)*time.Second {
			t.Errorf("at %d s, %d pass and the wait is %v; want %d and %d s", c.second, pass, p.wait, c.pass, c.wait)
		}
	}
}
