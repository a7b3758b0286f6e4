package azure_test

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/dns/armdns"

	"github.com/fleetdns/fleetdns/test/internal/azure"
)

func (r *rig) failWrites(fault azure.Fault) (remove func()) {
	return r.Intercept(func(request azure.Request) *azure.Fault {
		if request.IsWrite() {
			return &fault
		}
		return nil
	})
}

func TestThrottlingReachesTheSDK(t *testing.T) {
	for _, limited := range []bool{false, true} {
		r := start(t, azure.Options{RateLimits: limited})
		list := func() error {
			return errorOf(r.private.NewVirtualNetworkLinksClient().NewListPager(groupName, zoneName, nil).NextPage(r.ctx))
		}
		for range 20 {
			equal(t, "error", list(), nil)
			must(r.putZone(zoneName, nil))
			must(r.putZone(zoneName, nil))
		}
		if limited {
			equal(t, "Retry-After", refused(t, list(), http.StatusTooManyRequests, "").Get("Retry-After"), "10")
			mentions(t, list(), "Throttled")
			refused(t, errorOf(r.putZone(zoneName, nil)), http.StatusTooManyRequests, "Throttled")
			r.Advance(time.Minute)
		}
		equal(t, "errors", []error{list(), errorOf(r.putZone(zoneName, nil))}, []error{nil, nil})
	}
}

func TestInjectedErrorsHaveTheShapeOfTheirPath(t *testing.T) {
	r := start(t, azure.Options{})
	public, private := publicZone.String()+publicVersion, privateZone.String()+privateVersion
	before := r.Zones()
	for _, c := range []struct {
		fault      azure.Fault
		path, want string
	}{
		{azure.Fault{Status: 500}, group.String() + resourcesVersion, `{"error":{"code":"InternalServerError"`},
		{azure.Fault{Status: 503, Code: "Busy", Message: "Later."}, private, `{"code":"Busy","message":"Later."}`},
		{azure.Fault{Status: 403, Code: "AuthorizationFailed"}, public, `{"error":`},
		{azure.Fault{Status: 409, Code: "ScopeLocked"}, public, `{"error":`},
		{azure.Fault{Status: 429, Code: "Throttled"}, private, `"{\"code\":\"Throttled\"`},
		{azure.PendingOperation, public, `{"code":"Conflict","message":"Another operation is pending`},
	} {
		remove := r.failWrites(c.fault)
		if status, _, body := r.send("DELETE", c.path, ""); status != c.fault.Status || !strings.HasPrefix(body, c.want) {
			t.Errorf("%+v: got %d %s, want %s", c.fault, status, body, c.want)
		}
		remove()
	}
	equal(t, "zones", r.Zones(), before)

	r.failWrites(azure.Fault{Status: 429, RetryAfter: 1500 * time.Millisecond})
	header := refused(t, errorOf(r.putA("www", nil)), http.StatusTooManyRequests, "TooManyRequests")
	equal(t, "waits", []string{header.Get("Retry-After"), header.Get("Retry-After-Ms")}, []string{"2", "1500"})
}

func TestLostRequestsAndReplies(t *testing.T) {
	r := start(t, azure.Options{})
	observed := make(chan azure.Request, 9)
	r.Observe(func(request azure.Request) { observed <- request })
	for name, fault := range map[string]azure.Fault{"dropped": {Drop: true}, "lost": {LoseReply: true}} {
		remove := r.failWrites(fault)
		if _, err := r.putA(name, nil); !errors.Is(err, io.EOF) {
			t.Errorf("%s: got %v, want a closed connection", name, err)
		}
		equal(t, name+" exists", r.hasA(name), fault.LoseReply)
		remove()
	}
	equal(t, "logged and observed", []int{len(r.Requests()), len(observed)}, []int{2, 1})
	equal(t, "observed status", (<-observed).Status, http.StatusCreated)
}

func TestFailedOperationChangesNothing(t *testing.T) {
	r := start(t, azure.Options{})
	before := r.Zones()
	r.failWrites(azure.Fault{FailOperation: true, Code: "Broken"})
	refused(t, errorOf(wait(r.putPrivateZone("new.example", nil))), http.StatusOK, "Broken")
	refused(t, errorOf(r.putLink("link", vnet, nil)), http.StatusOK, "Broken")
	refused(t, errorOf(wait(r.public.NewZonesClient().BeginDelete(r.ctx, groupName, zoneName, nil))), http.StatusOK, "Broken")
	refused(t, errorOf(wait(r.resources.NewResourceGroupsClient().BeginDelete(r.ctx, groupName, nil))), http.StatusConflict, "Broken")
	equal(t, "zones", r.Zones(), before)
}

func TestHooksMayBlockAndEditTheCloud(t *testing.T) {
	r := start(t, azure.Options{})
	arrived, release, result := make(chan struct{}), make(chan struct{}), make(chan error)
	r.Intercept(func(request azure.Request) *azure.Fault {
		if request.IsWrite() {
			close(arrived)
			<-release
		}
		return nil
	})
	r.Intercept(func(request azure.Request) *azure.Fault {
		if request.IsWrite() {
			r.addA(publicZone, "www")
		}
		return nil
	})
	stop := r.Observe(func(azure.Request) { r.addA(publicZone, "observed") })
	go func() {
		result <- errorOf(r.putA("www", &armdns.RecordSetsClientCreateOrUpdateOptions{IfNoneMatch: new("*")}))
	}()
	<-arrived
	equal(t, "error beside a blocked request", r.getZone(), nil)
	equal(t, "observer ran before the reply", r.hasA("observed"), true)
	stop()
	r.DeleteRecord(publicZone, "observed", "A")
	close(release)
	refused(t, <-result, http.StatusPreconditionFailed, "PreconditionFailed")
	equal(t, "removed observer ran", r.hasA("observed"), false)

	got := r.Requests()[1]
	equal(t, "request", got, azure.Request{
		At: got.At, Method: "PUT", Path: group.String() + "/providers/Microsoft.Network/dnsZones/example.com/A/www",
		Query: url.Values{"api-version": {"2018-05-01"}}, ClientID: clientID, IfNoneMatch: "*", Status: 412,
	})
}

func TestOnlyASecondPageCanBeFailed(t *testing.T) {
	r := start(t, azure.Options{PageSize: 1})
	r.Intercept(func(request azure.Request) *azure.Fault {
		if request.Query.Has("$skipToken") {
			return &azure.Fault{Status: http.StatusBadGateway}
		}
		return nil
	})
	pager := r.public.NewRecordSetsClient().NewListByDNSZonePager(groupName, zoneName, nil)
	must(pager.NextPage(r.ctx))
	refused(t, errorOf(pager.NextPage(r.ctx)), http.StatusBadGateway, "BadGateway")
}

func TestDownTakesEntraToo(t *testing.T) {
	r := start(t, azure.Options{})
	equal(t, "error", r.getZone(), nil)
	r.SetDown(true)
	mentions(t, r.getZone(), "EOF")
	mentions(t, r.as(r.bySecret(tenant, clientID, secret)).getZone(), "EOF")
	equal(t, "tokens", r.TokensIssued(clientID), 1)
	r.SetDown(false)
	equal(t, "error", r.getZone(), nil)
}

func TestOneOfManyConditionalCreatesWins(t *testing.T) {
	r := start(t, azure.Options{})
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			_, _ = r.putA("www", &armdns.RecordSetsClientCreateOrUpdateOptions{IfNoneMatch: new("*")})
			r.addA(publicZone, strconv.Itoa(i))
			r.Print(io.Discard)
		})
	}
	wg.Wait()
	statuses := map[int]int{}
	for _, request := range r.Requests() {
		statuses[request.Status]++
	}
	equal(t, "statuses", statuses, map[int]int{201: 1, 412: 7})
}
