package azure

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	azruntime "github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func TestMain(m *testing.M) {
	// With the race detector, Go 1.26 can crash when two threads fire one bubble's timers.
	runtime.GOMAXPROCS(1)
	os.Exit(m.Run())
}

func TestKindsOfFailure(t *testing.T) {
	for _, test := range []struct {
		status int
		body   string
		kind   Kind
		text   string
	}{
		{404, `{"error": {"code": "ResourceGroupNotFound", "message": "No group."}}`, Missing, "404 ResourceGroupNotFound No group."},
		{404, `{"code": "NotFound", "message": "No record."}`, Missing, "404 NotFound No record."},
		{404, `{"error": {"code": "SubscriptionNotFound"}}`, Denied, "404 SubscriptionNotFound"},
		{404, `<html>a proxy's page</html>`, Lasting, "404"},
		{403, `{"error": {"code": "AuthorizationFailed", "message": "No.\r\nTrace ID: 1"}}`, Denied, "403 AuthorizationFailed No."},
		{409, `{"code": "Conflict", "message": "A CNAME is there."}`, Transient, "409 Conflict A CNAME is there."},
		{409, `{"code": "Conflict", "message": "Operation group 'g' already has 1 operations like '7' queued."}`, Transient, "409 Conflict"},
		{409, `{"error": {"code": "NeverSeen", "message": "Later."}}`, Transient, "409 NeverSeen Later."},
		{200, `{"status": "Failed", "error": {"code": "Conflict"}}`, Transient, "Conflict"},
		{403, `{"error": {"code": "QuotaExceeded"}}`, Quota, "403 QuotaExceeded"},
		{409, `{"code": "Conflict", "message": "Zone 'quota.test' is busy."}`, Transient, "409 Conflict Zone 'quota.test' is busy."},
		{400, `{"code": "BadRequest", "message": "The maximum number of zones is reached."}`, Quota, "400 BadRequest The maximum number of zones is reached."},
		{409, `{"error": {"code": "ScopeLocked"}}`, Locked, "409 ScopeLocked"},
		{403, `{"error": {"code": "RequestDisallowedByPolicy", "message": "No."}}`, Disallowed, "403 RequestDisallowedByPolicy No."},
		{200, `{"status": "Failed", "error": {"code": "PreconditionFailed"}}`, Stale, "PreconditionFailed it keeps being changed by someone else"},
		{429, `"{\"code\": \"Throttled\", \"message\": \"61 requests\"}"`, Transient, "429 Azure is throttling requests"},
		{503, `{"error": {"code": "Busy", "message": "At 12:00:01"}}`, Transient, "503 Busy"},
	} {
		err := failure("doing", azruntime.NewResponseError(&http.Response{
			StatusCode: test.status, Body: io.NopCloser(strings.NewReader(test.body)), Request: httptest.NewRequest(http.MethodGet, "/", nil),
		}))
		if KindOf(err) != test.kind || err.Error() != "doing: "+test.text {
			t.Errorf("%s: got kind %d, %q", test.body, KindOf(err), err)
		}
	}
}

func TestEachCloudHasItsOwnEndpoints(t *testing.T) {
	for word, want := range map[string]string{
		"public": "https://login.microsoftonline.com/ https://management.azure.com",
		"usgov":  "https://login.microsoftonline.us/ https://management.usgovcloudapi.net",
		"china":  "https://login.chinacloudapi.cn/ https://management.chinacloudapi.cn",
	} {
		c, err := NewCloud(Stock[word])
		if err != nil {
			t.Fatal(err)
		}
		client, err := c.Client(Credential{Tenant: "t", ClientID: "c", Secret: "s"}, "sub") // which contacts nothing
		if err != nil {
			t.Fatal(err)
		}
		endpoints := c.options.Cloud
		if got := endpoints.ActiveDirectoryAuthorityHost + " " + client.(*sdkClient).arm.Endpoint(); got != want || c.custom || endpoints.Services[cloud.ResourceManager].Audience == "" {
			t.Errorf("%s: got %s", word, got)
		}
	}
}

func TestACredentialPrintsNoSecret(t *testing.T) {
	c := Credential{ClientID: "c", Secret: "s3cret", Certificate: "s3cret", Password: "s3cret"}
	if text := fmt.Sprintf("%v %+v %#v %v", c, c, c, struct{ C Credential }{c}); strings.Contains(text, "s3cret") {
		t.Error(text)
	}
}

func TestNoMinuteHoldsMoreThanTheLimit(t *testing.T) {
	const limit = 60
	for name, perMinute := range map[string]func(int) pace{"reads": readsPerMinute, "writes": writesPerMinute} {
		synctest.Test(t, func(t *testing.T) {
			l, s := newLimits(), scope{"zone", func() pace { return perMinute(limit) }}
			var sent []time.Time
			for i := range 5 * limit {
				if err := l.wait(t.Context(), s); err != nil {
					t.Fatal(err)
				}
				if sent = append(sent, time.Now()); i >= limit && time.Since(sent[i-limit]) <= time.Minute {
					t.Fatalf("%s: request %d came %s after request %d", name, i, time.Since(sent[i-limit]), i-limit)
				}
			}
			if !sent[limit/2-1].Equal(sent[0]) {
				t.Errorf("%s: half the limit did not go at once", name)
			}
		})
	}
}

func TestSovereignCloudsKeepToTheHourlyLimits(t *testing.T) {
	byURL := Environment{ARMURL: "https://management.chinacloudapi.cn", AuthorityURL: "https://login.chinacloudapi.cn"}
	for env, hourly := range map[Environment]bool{Stock["public"]: false, Stock["usgov"]: true, Stock["china"]: true, byURL: true} {
		for method, limit := range map[string]int{http.MethodGet: 12_000, http.MethodPut: 1_200, http.MethodDelete: 15_000} {
			synctest.Test(t, func(t *testing.T) {
				c, _ := NewCloud(env) // which contacts nothing
				_, gateway := gate{c, &session{}, "sub"}.scopes(call{}, method)
				start := time.Now()
				for i := range limit + 1 {
					if err := c.limits.wait(t.Context(), gateway); err != nil {
						t.Fatal(err)
					}
					if i == limit/2 {
						// A lull must not bring a new allowance.
						time.Sleep(2 * minute)
					}
				}
				if took := time.Since(start); (took > time.Hour) != hourly || took > 65*time.Minute {
					t.Errorf("%v: %d of %s took %s", env, limit+1, method, took)
				}
			})
		}
	}
}

func TestARequestThatGivesUpCostsTheNextNothing(t *testing.T) {
	const limit = 2
	contexts := map[string]func(context.Context) (context.Context, context.CancelFunc){
		"deadline": func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(ctx, time.Second)
		},
		"cancel": context.WithCancel,
	}
	for kind, perMinute := range map[string]func(int) pace{"reads": readsPerMinute, "writes": writesPerMinute} {
		for cause, derive := range contexts {
			synctest.Test(t, func(t *testing.T) {
				l, s, start := newLimits(), scope{"zone", func() pace { return perMinute(limit) }}, time.Now()
				impatient, cancel := derive(t.Context())
				var gaveUp atomic.Int32
				for range 100 {
					go func() {
						if l.wait(impatient, s) != nil {
							gaveUp.Add(1)
						}
					}()
				}
				time.Sleep(2 * time.Second)
				cancel()
				synctest.Wait()
				if err := l.wait(t.Context(), s); err != nil || time.Since(start).Round(time.Second) != minute || gaveUp.Load() < 100-limit {
					t.Errorf("%s, %s: %d gave up, and the next got %v after %s", kind, cause, gaveUp.Load(), err, time.Since(start))
				}
			})
		}
	}
}

func TestRoutineRequestsGiveWayToAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, s := newLimits(), scope{"reads", func() pace { return armReads.pace(false) }}
		for range 2000 {
			go func() { _ = l.wait(AsRoutine(t.Context(), t.Context()), s) }()
		}
		time.Sleep(time.Second)
		// One of them becomes a change while it waits.
		routine, hurry := context.WithTimeout(t.Context(), time.Second)
		defer hurry()
		start := time.Now()
		if err := errors.Join(l.wait(AsRoutine(t.Context(), routine), s), l.wait(t.Context(), s)); err != nil || time.Since(start).Round(time.Second) != time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestAPauseHoldsBackItsScopeAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := newLimits(), time.Now()
		l.pause(scope{key: "a"}, 5*time.Minute)
		l.pause(scope{key: "a"}, time.Second)
		short, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := l.wait(short, scope{key: "a"}); KindOf(err) != Transient {
			t.Errorf("a wait past the deadline gives %v", err)
		}
		if err := l.wait(short, scope{key: "b"}); err != nil || time.Since(start) != 0 {
			t.Errorf("another scope gives %v after %s", err, time.Since(start))
		}
		if err := l.wait(t.Context(), scope{key: "a"}); err != nil || time.Since(start) != 5*time.Minute {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestARotatedSecretIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := NewCloud(Stock["public"])
		for _, secret := range []string{"old", "new"} {
			time.Sleep(time.Hour)
			if _, err := c.Client(Credential{Tenant: "t", ClientID: "c", Secret: secret}, "sub"); err != nil {
				t.Fatal(err)
			}
		}
		if len(c.sessions) != 1 {
			t.Errorf("%d credentials are kept", len(c.sessions))
		}
	})
}

func TestOnlyAZonesOwnSOAShowsThatItIsServed(t *testing.T) {
	server := dnstest.NewServer(func(w dns.ResponseWriter, r *dns.Msg) {
		m := new(dns.Msg).SetReply(r)
		switch name := r.Question[0].Name; name {
		case "served.test.", "cached.test.":
			m.Authoritative, m.Answer = name == "served.test.", []dns.RR{test.SOA(name + " 60 IN SOA ns. mail. 1 1 1 1 1")}
		case "wildcard.test.":
			m.Authoritative, m.Answer = true, []dns.RR{test.CNAME(name + " 60 IN CNAME test."), test.SOA("test. 60 IN SOA ns. mail. 1 1 1 1 1")}
		default:
			m.Rcode = dns.RcodeRefused
		}
		_ = w.WriteMsg(m)
	})
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Addr)
	for zone, want := range map[string]bool{"served.test": true, "cached.test": false, "wildcard.test": false, "deleted.test": false} {
		if got := hasAuthority(t.Context(), net.JoinHostPort("127.0.0.1", port), zone); got != want {
			t.Errorf("%s: got %t", zone, got)
		}
	}
}
