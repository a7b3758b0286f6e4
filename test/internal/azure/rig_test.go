package azure_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/dns/armdns"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/privatedns/armprivatedns"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/fleetdns/fleetdns/test/internal/azure"
)

const (
	tenant, clientID, secret = "tenant", "client", "the-secret"
	subscription, groupName  = "sub", "Group"
	zoneName                 = "example.com"
	vnet                     = "/subscriptions/sub/resourceGroups/Group/providers/Microsoft.Network/virtualNetworks/Net"
	publicVersion            = "?api-version=2018-05-01"
	privateVersion           = "?api-version=2024-06-01"
	resourcesVersion         = "?api-version=2025-04-01"
)

var (
	group       = azure.GroupID{Subscription: subscription, Name: groupName}
	publicZone  = azure.ZoneID{Group: group, Name: zoneName}
	privateZone = azure.ZoneID{Group: group, Name: zoneName, Private: true}
	principal   = azure.Principal{Tenant: tenant, ClientID: clientID, Secret: secret, Subscriptions: []string{subscription}}
)

// rig is a Cloud that holds principal, group and both zones, and the SDK's clients for it. They make no retries.
type rig struct {
	*azure.Cloud
	t          *testing.T
	ctx        context.Context
	http       *http.Client
	options    azcore.ClientOptions
	credential azcore.TokenCredential
	resources  *armresources.ClientFactory
	public     *armdns.ClientFactory
	private    *armprivatedns.ClientFactory
}

func start(t *testing.T, options azure.Options) *rig {
	t.Helper()
	c := must(azure.Start(options))
	t.Cleanup(c.Close)
	c.SetPrincipal(principal)
	c.PutGroup(group, "westeurope", nil)
	c.PutZone(publicZone, nil)
	c.PutZone(privateZone, nil)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.CAPEM)
	r := &rig{Cloud: c, t: t, ctx: t.Context()}
	r.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	r.options = azcore.ClientOptions{
		Transport: r.http,
		Retry:     policy.RetryOptions{MaxRetries: -1},
		Cloud: cloud.Configuration{
			ActiveDirectoryAuthorityHost: c.AuthorityURL,
			Services: map[cloud.ServiceName]cloud.ServiceConfiguration{
				cloud.ResourceManager: {Endpoint: c.ARMURL, Audience: c.ARMURL},
			},
		},
	}
	return r.as(r.bySecret(tenant, clientID, secret))
}

func (r *rig) bySecret(tenant, clientID, secret string) azcore.TokenCredential {
	return must(azidentity.NewClientSecretCredential(tenant, clientID, secret,
		&azidentity.ClientSecretCredentialOptions{ClientOptions: r.options, DisableInstanceDiscovery: true}))
}

// as returns a rig for the same Cloud whose clients use credential.
func (r *rig) as(credential azcore.TokenCredential) *rig {
	other, options := *r, &arm.ClientOptions{ClientOptions: r.options, DisableRPRegistration: true}
	other.credential = credential
	other.resources = must(armresources.NewClientFactory(subscription, credential, options))
	other.public = must(armdns.NewClientFactory(subscription, credential, options))
	other.private = must(armprivatedns.NewClientFactory(subscription, credential, options))
	return &other
}

// send makes a request that the SDK's clients could not. headers alternates names and values.
func (r *rig) send(method, path, body string, headers ...string) (status int, header http.Header, reply string) {
	token := must(r.credential.GetToken(r.ctx, policy.TokenRequestOptions{Scopes: []string{r.ARMURL + "/.default"}}))
	req := must(http.NewRequestWithContext(r.ctx, method, r.ARMURL+path, strings.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+token.Token)
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := r.http.Do(req)
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))
}

// expect sends a request and wants a status, and a reply that holds fragment.
func (r *rig) expect(status int, fragment, method, path, body string, headers ...string) {
	r.t.Helper()
	if got, _, reply := r.send(method, path, body, headers...); got != status || !strings.Contains(reply, fragment) {
		r.t.Errorf("%s %s %.200s: got %d %s, want %d with %s", method, path, body, got, reply, status, fragment)
	}
}

func (r *rig) getZone() error {
	return errorOf(r.public.NewZonesClient().Get(r.ctx, groupName, zoneName, nil))
}

func (r *rig) putA(name string, options *armdns.RecordSetsClientCreateOrUpdateOptions) (armdns.RecordSet, error) {
	set := armdns.RecordSet{Properties: &armdns.RecordSetProperties{
		TTL: new(int64(60)), ARecords: []*armdns.ARecord{{IPv4Address: new("192.0.2.1")}},
	}}
	resp, err := r.public.NewRecordSetsClient().CreateOrUpdate(r.ctx, groupName, zoneName, name, armdns.RecordTypeA, set, options)
	return resp.RecordSet, err
}

func (r *rig) addA(zone azure.ZoneID, names ...string) {
	for _, name := range names {
		r.PutRecord(zone, azure.Record{Name: name, Type: "A", Values: []string{"192.0.2.9"}})
	}
}

func (r *rig) hasA(name string) bool { return found(r.Record(publicZone, name, "A")) }

// wait follows an operation to its end.
func wait[T any](poller *runtime.Poller[T], err error) (result T, _ error) {
	if err != nil {
		return result, err
	}
	return poller.PollUntilDone(context.Background(), nil)
}

func pages[T any](pager *runtime.Pager[T]) (all []T) {
	for pager.More() {
		all = append(all, must(pager.NextPage(context.Background())))
	}
	return all
}

func tags(plain map[string]string) map[string]*string {
	pointers := map[string]*string{}
	for key, value := range plain {
		pointers[key] = &value
	}
	return pointers
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }
func found[T any](_ T, ok bool) bool      { return ok }
func valueOf[T any](value T, _ bool) T    { return value }

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// refused wants err to be ARM's reply with a status and code, and returns its headers.
func refused(t *testing.T, err error, status int, code string) http.Header {
	t.Helper()
	got, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok || got.StatusCode != status || got.ErrorCode != code {
		t.Fatalf("got %v, want %d %q", err, status, code)
	}
	return got.RawResponse.Header
}

func mentions(t *testing.T, err error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Errorf("got %v, want an error with %q", err, fragment)
	}
}
