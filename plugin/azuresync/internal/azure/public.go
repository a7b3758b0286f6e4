package azure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/dns/armdns"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

func (c *sdkClient) zone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	found, err := c.public.NewZonesClient().Get(counted(ctx, "zones.Get", id.String(), 1000), id.Group.Name, id.Name, nil)
	return publicZoneOf(id, found.Zone), err
}

func publicZoneOf(id plan.ZoneID, found armdns.Zone) plan.Zone {
	zone := plan.Zone{ID: id, Labels: labelsOf(found.Tags), ETag: text(found.Etag)}
	if found.Properties != nil {
		zone.NameServers = each(found.Properties.NameServers, text)
	}
	return zone
}

func (c *sdkClient) ZonesNamed(ctx context.Context, name string) ([]plan.Zone, error) {
	zones, err := collect(counted(ctx, "zones.NewListPager", c.subscription, 60), c.public.NewZonesClient().NewListPager(nil), func(page armdns.ZonesClientListResponse) (named []plan.Zone) {
		for _, found := range each(page.Value, func(z *armdns.Zone) armdns.Zone { return *z }) {
			if id, hasName := plan.ParsePublicZone(text(found.ID), name); hasName {
				named = append(named, publicZoneOf(id, found))
			}
		}
		return named
	})
	return zones, failure("looking for zone "+name+" in subscription "+c.subscription, err)
}

func (c *sdkClient) changeZone(ctx context.Context, change plan.ZoneChange) error {
	id := cmp.Or(change.New, change.Old).ID
	switch {
	case change.Old == nil:
		made, err := c.public.NewZonesClient().CreateOrUpdate(counted(ctx, "zones.CreateOrUpdate", id.String(), 40), id.Group.Name, id.Name,
			armdns.Zone{Location: new(global), Tags: tagsOf(change.New.Labels)}, &armdns.ZonesClientCreateOrUpdateOptions{IfNoneMatch: ifAbsent})
		if err == nil {
			*change.New = publicZoneOf(id, made.Zone)
		}
		return err
	case change.New == nil:
		poller, err := c.public.NewZonesClient().BeginDelete(counted(ctx, "zones.BeginDelete", id.String(), 40), id.Group.Name, id.Name,
			&armdns.ZonesClientBeginDeleteOptions{IfMatch: ifMatch(change.Old.ETag)})
		if err != nil {
			return err
		}
		if err = await(ctx, id, poller, nil); KindOf(failure("", err)) == Denied {
			return c.awaitAbsence(ctx, id)
		}
		return err
	default:
		tagged, err := c.public.NewZonesClient().Update(counted(ctx, "zones.Update", id.String(), 40), id.Group.Name, id.Name,
			armdns.ZoneUpdate{Tags: tagsOf(change.New.Labels)}, &armdns.ZonesClientUpdateOptions{IfMatch: ifMatch(change.Old.ETag)})
		change.New.ETag = text(tagged.Etag)
		return err
	}
}

// awaitAbsence follows a zone's deletion without polling it. That takes dnsOperationStatuses/read, which DNS Zone Contributor lacks.
func (c *sdkClient) awaitAbsence(ctx context.Context, id plan.ZoneID) error {
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		_, err := c.Zone(ctx, id)
		if KindOf(err) == Missing {
			return true, nil
		}
		return false, err
	})
}

func (c *sdkClient) records(ctx context.Context, id plan.ZoneID) ([]plan.Record, error) {
	return collect(counted(ctx, "recordSets.NewListByDNSZonePager", id.String(), 60), c.public.NewRecordSetsClient().NewListByDNSZonePager(id.Group.Name, id.Name, nil),
		func(page armdns.RecordSetsClientListByDNSZoneResponse) []plan.Record {
			return each(page.Value, publicRecordOf)
		})
}

func (c *sdkClient) Delegation(ctx context.Context, id plan.ZoneID, name string) ([]plan.Record, error) {
	found, err := c.public.NewRecordSetsClient().Get(counted(ctx, "recordSets.Get", id.String(), 2000), id.Group.Name, id.Name, name, armdns.RecordTypeNS, nil)
	switch failed := failure("reading the delegation of "+id.FQDN(name), err); {
	case err == nil:
		return []plan.Record{publicRecordOf(&found.RecordSet)}, nil
	case isRecordMissing(err):
		return nil, nil
	case Is(failed, Missing):
		return nil, &Error{Kind: Transient, text: failed.Error()}
	default:
		return nil, failed
	}
}

// publicRecordOf keeps the data of types that no plan writes too, so that a report can name them.
func publicRecordOf(set *armdns.RecordSet) plan.Record {
	record := newRecord(set.Name, set.Type, set.Etag)
	p := set.Properties
	if p == nil {
		return record
	}
	record.TTL, record.Labels = ptr.Deref(p.TTL, 0), labelsOf(p.Metadata)
	if p.TargetResource != nil && text(p.TargetResource.ID) != "" {
		// An alias follows its resource, so it never equals a fixed address.
		record.Values = []string{text(p.TargetResource.ID)}
		return record
	}
	number := func(n *int32) int32 { return ptr.Deref(n, 0) }
	record.Values = slices.Concat(
		each(p.ARecords, func(r *armdns.ARecord) string { return text(r.IPv4Address) }),
		each(p.AaaaRecords, func(r *armdns.AaaaRecord) string { return canonicalAddr(r.IPv6Address) }),
		each([]*armdns.CnameRecord{p.CnameRecord}, func(r *armdns.CnameRecord) string { return text(r.Cname) }),
		each(p.NsRecords, func(r *armdns.NsRecord) string { return text(r.Nsdname) }),
		each(p.PtrRecords, func(r *armdns.PtrRecord) string { return text(r.Ptrdname) }),
		each(p.TxtRecords, func(r *armdns.TxtRecord) string { return fmt.Sprintf("%q", strings.Join(each(r.Value, text), "")) }),
		each(p.MxRecords, func(r *armdns.MxRecord) string { return fmt.Sprint(number(r.Preference), " ", text(r.Exchange)) }),
		each(p.CaaRecords, func(r *armdns.CaaRecord) string {
			return fmt.Sprintf("%d %s %q", number(r.Flags), text(r.Tag), text(r.Value))
		}),
		each(p.SrvRecords, func(r *armdns.SrvRecord) string {
			return fmt.Sprintf("%d %d %d %s", number(r.Priority), number(r.Weight), number(r.Port), text(r.Target))
		}),
	)
	return record
}

func (c *sdkClient) changeRecord(ctx context.Context, change plan.RecordChange) error {
	id, record := change.Zone, cmp.Or(change.New, change.Old)
	kind := armdns.RecordType(record.Type)
	if change.New == nil {
		_, err := c.public.NewRecordSetsClient().Delete(counted(ctx, "recordSets.Delete", id.String(), 200), id.Group.Name, id.Name, record.Name, kind,
			&armdns.RecordSetsClientDeleteOptions{IfMatch: ifMatch(record.ETag)})
		return err
	}

	p := &armdns.RecordSetProperties{TTL: &record.TTL, Metadata: tagsOf(record.Labels)}
	for _, value := range record.Values {
		switch record.Type {
		case plan.A:
			p.ARecords = append(p.ARecords, &armdns.ARecord{IPv4Address: &value})
		case plan.AAAA:
			p.AaaaRecords = append(p.AaaaRecords, &armdns.AaaaRecord{IPv6Address: &value})
		case plan.CNAME:
			p.CnameRecord = &armdns.CnameRecord{Cname: &value}
		case plan.NS:
			p.NsRecords = append(p.NsRecords, &armdns.NsRecord{Nsdname: &value})
		}
	}
	condition := &armdns.RecordSetsClientCreateOrUpdateOptions{IfNoneMatch: ifAbsent}
	if change.Old != nil {
		condition = &armdns.RecordSetsClientCreateOrUpdateOptions{IfMatch: ifMatch(change.Old.ETag)}
	}
	made, err := c.public.NewRecordSetsClient().CreateOrUpdate(counted(ctx, "recordSets.CreateOrUpdate", id.String(), 200), id.Group.Name, id.Name, record.Name, kind, armdns.RecordSet{Properties: p}, condition)
	record.ETag = text(made.Etag)
	return err
}
