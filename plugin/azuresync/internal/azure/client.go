package azure

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/dns/armdns"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/privatedns/armprivatedns"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"
	"k8s.io/utils/ptr"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// global is the location of all DNS resources.
const global = "global"

// Client acts in one subscription with one credential. Its errors are of type *Error.
type Client interface {
	// Tenant is that of the credential.
	Tenant() string

	// Zone reads a zone's tags and name servers.
	Zone(context.Context, plan.ZoneID) (plan.Zone, error)
	// Records lists all record sets of a zone.
	Records(context.Context, plan.ZoneID) ([]plan.Record, error)
	// Delegation reads the NS record set at a name of a public zone, if there is one. It never fails as
	// Missing: a zone that is not found may have been moved or misnamed, and still hold it.
	Delegation(ctx context.Context, zone plan.ZoneID, name string) ([]plan.Record, error)
	// Links lists a private zone's links.
	Links(context.Context, plan.ZoneID) ([]plan.Link, error)
	// Group reads a resource group.
	Group(context.Context, plan.GroupID) (plan.Group, error)
	// ZonesNamed looks through the subscription for the public zones of a name.
	ZonesNamed(ctx context.Context, name string) ([]plan.Zone, error)
	// GroupNames lists the subscription's resource groups.
	GroupNames(context.Context) ([]string, error)
	// Resources lists the ids of what a resource group holds, as far as the caller may read it. The list can be many minutes old.
	Resources(context.Context, plan.GroupID) ([]string, error)
	// PublicIP returns the address of a public IP resource, which is invalid if it has none yet.
	PublicIP(ctx context.Context, group plan.GroupID, name string) (netip.Addr, error)

	// Apply makes a change, and waits until it is complete. It puts what Azure assigned
	// to a public zone or record, its ETag and name servers, into the change's New.
	Apply(context.Context, plan.Change) error
}

// sdkClient is the Client that talks to Azure.
type sdkClient struct {
	tenant, subscription string

	arm       *arm.Client
	public    *armdns.ClientFactory
	private   *armprivatedns.ClientFactory
	resources *armresources.ClientFactory
}

func (c *Cloud) newClient(s *session, subscription string) (Client, error) {
	// Registering a resource provider would be a write that no plan shows.
	options := &arm.ClientOptions{ClientOptions: c.options, DisableRPRegistration: true}
	options.Retry.ShouldRetry = shouldRetry
	options.PerRetryPolicies = []policy.Policy{gate{c, s, subscription}}

	raw, rawErr := arm.NewClient("azuresync", "v1.0.0", s, options)
	public, publicErr := armdns.NewClientFactory(subscription, s, options)
	private, privateErr := armprivatedns.NewClientFactory(subscription, s, options)
	resources, resourcesErr := armresources.NewClientFactory(subscription, s, options)
	if err := errors.Join(rawErr, publicErr, privateErr, resourcesErr); err != nil {
		return nil, &Error{Kind: Lasting, text: err.Error()}
	}
	return &sdkClient{s.credential.Tenant, subscription, raw, public, private, resources}, nil
}

// service is public or private DNS, for which the SDK has two sets of types.
type service interface {
	zone(context.Context, plan.ZoneID) (plan.Zone, error)
	records(context.Context, plan.ZoneID) ([]plan.Record, error)
	changeZone(context.Context, plan.ZoneChange) error
	changeRecord(context.Context, plan.RecordChange) error
}

func (c *sdkClient) service(id plan.ZoneID) service {
	if id.Private {
		return privateDNS{c}
	}
	return c
}

func (c *sdkClient) Tenant() string { return c.tenant }

func (c *sdkClient) Apply(ctx context.Context, change plan.Change) error {
	var err error
	switch change := change.(type) {
	case plan.RecordChange:
		if err = c.service(change.Zone).changeRecord(ctx, change); change.New == nil && isRecordMissing(err) {
			return nil
		}
	case plan.ZoneChange:
		err = c.service(plan.ZoneOf(change)).changeZone(ctx, change)
	case plan.LinkChange:
		err = c.changeLink(ctx, change)
	case plan.GroupCreation:
		err = c.createGroup(ctx, change.Group)
	case plan.TagChange:
		err = c.changeTags(ctx, change)
	}
	subject := `applying "` + change.String() + `"`
	failed := failure(subject, err)
	_, isZone := change.(plan.ZoneChange)
	switch kind := KindOf(failed); {
	case kind == Quota && isZone && !plan.ZoneOf(change).Private:
		return &Error{Kind: kind, text: failed.Error() + "; Azure's default quota is 250 public zones in a subscription, so ask for more in " + c.subscription}
	case kind == Unregistered:
		return &Error{Kind: kind, text: failed.Error() + "; run: az provider register --namespace Microsoft.Network --subscription " + c.subscription}
	case kind == Locked:
		if lock, found := c.describeLock(ctx, err); found {
			return &Error{Kind: Locked, text: subject + ": 409 ScopeLocked by " + lock}
		}
	}
	return failed
}

func (c *sdkClient) Zone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	zone, err := c.service(id).zone(ctx, id)
	return zone, failure("reading zone "+id.Name+" in "+id.Group.Name, err)
}

func (c *sdkClient) Records(ctx context.Context, id plan.ZoneID) ([]plan.Record, error) {
	records, err := c.service(id).records(ctx, id)
	return records, failure("listing zone "+id.Name+" in "+id.Group.Name, err)
}

// ifMatch returns the condition that a resource is unchanged. An empty ETag
// would be no condition at all, so it is replaced by one that nothing has.
func ifMatch(etag string) *string {
	if etag == "" {
		return new("unknown")
	}
	return &etag
}

// ifAbsent is the value of If-None-Match that allows only a creation.
var ifAbsent = new("*")

func text(s *string) string { return ptr.Deref(s, "") }

func labelsOf(tags map[string]*string) plan.Labels {
	labels := make(plan.Labels, len(tags))
	for key, value := range tags {
		labels[key] = text(value)
	}
	return labels
}

func tagsOf(labels plan.Labels) map[string]*string {
	tags := make(map[string]*string, len(labels))
	for key, value := range labels {
		tags[key] = &value
	}
	return tags
}

// each converts the items of one of the SDK's lists, any of which may be nil.
func each[From, To any](items []*From, convert func(*From) To) (converted []To) {
	for _, item := range items {
		if item != nil {
			converted = append(converted, convert(item))
		}
	}
	return converted
}

// newRecord takes a type such as Microsoft.Network/dnszones/A.
func newRecord(name, resourceType, etag *string) plan.Record {
	kind := text(resourceType)
	return plan.Record{
		Name: strings.ToLower(text(name)), Type: plan.Type(strings.ToUpper(kind[strings.LastIndex(kind, "/")+1:])), ETag: text(etag),
	}
}

// canonicalAddr spells an IPv6 address as plans do, whatever form Azure returns it in.
func canonicalAddr(s *string) string {
	if addr, err := netip.ParseAddr(text(s)); err == nil {
		return addr.String()
	}
	return text(s)
}
