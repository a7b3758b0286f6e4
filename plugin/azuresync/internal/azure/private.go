package azure

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/privatedns/armprivatedns"
	"k8s.io/utils/ptr"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

func (c *sdkClient) privateZone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	found, err := c.privateZones.Get(getPrivateZone.on(ctx, id), id.Group.Name, id.Name, nil)
	return plan.Zone{ID: id, Labels: labelsOf(found.Tags), ETag: text(found.Etag)}, err
}

func (c *sdkClient) changePrivateZone(ctx context.Context, change plan.ZoneChange) error {
	zone := cmp.Or(change.New, change.Old)
	id := zone.ID
	switch {
	case change.Old == nil:
		poller, err := c.privateZones.BeginCreateOrUpdate(putPrivateZone.on(ctx, id), id.Group.Name, id.Name,
			armprivatedns.PrivateZone{Location: new(global), Tags: tagsOf(zone.Labels)},
			&armprivatedns.PrivateZonesClientBeginCreateOrUpdateOptions{IfNoneMatch: ifAbsent})
		return await(ctx, id, poller, err)
	case change.New == nil:
		poller, err := c.privateZones.BeginDelete(deletePrivateZone.on(ctx, id), id.Group.Name, id.Name,
			&armprivatedns.PrivateZonesClientBeginDeleteOptions{IfMatch: ifMatch(zone.ETag)})
		return await(ctx, id, poller, err)
	default:
		poller, err := c.privateZones.BeginUpdate(tagPrivateZone.on(ctx, id), id.Group.Name, id.Name,
			armprivatedns.PrivateZone{Tags: tagsOf(zone.Labels)},
			&armprivatedns.PrivateZonesClientBeginUpdateOptions{IfMatch: ifMatch(change.Old.ETag)})
		return await(ctx, id, poller, err)
	}
}

func (c *sdkClient) privateRecordSets(ctx context.Context, id plan.ZoneID) ([]plan.Record, error) {
	return collect(listPrivateRecords.on(ctx, id), c.privateRecords.NewListPager(id.Group.Name, id.Name, nil),
		func(page armprivatedns.RecordSetsClientListResponse) []plan.Record {
			return each(page.Value, privateRecordOf)
		})
}

func privateRecordOf(set *armprivatedns.RecordSet) plan.Record {
	record := newRecord(set.Name, set.Type, set.Etag)
	if p := set.Properties; p != nil {
		record.TTL, record.Labels = ptr.Deref(p.TTL, 0), labelsOf(p.Metadata)
		record.Values = slices.Concat(
			each(p.ARecords, func(r *armprivatedns.ARecord) string { return text(r.IPv4Address) }),
			each(p.AaaaRecords, func(r *armprivatedns.AaaaRecord) string { return canonicalAddr(r.IPv6Address) }),
			each([]*armprivatedns.CnameRecord{p.CnameRecord}, func(r *armprivatedns.CnameRecord) string { return text(r.Cname) }),
			each(p.TxtRecords, func(r *armprivatedns.TxtRecord) string { return strings.Join(each(r.Value, text), "") }),
		)
	}
	return record
}

func (c *sdkClient) changePrivateRecord(ctx context.Context, change plan.RecordChange) error {
	id, record := change.Zone, cmp.Or(change.New, change.Old)
	kind := armprivatedns.RecordType(record.Type)
	if change.New == nil {
		_, err := c.privateRecords.Delete(deletePrivateRecord.on(ctx, id), id.Group.Name, id.Name, kind, record.Name,
			&armprivatedns.RecordSetsClientDeleteOptions{IfMatch: ifMatch(record.ETag)})
		return err
	}

	p := &armprivatedns.RecordSetProperties{TTL: &record.TTL, Metadata: tagsOf(record.Labels)}
	for _, value := range record.Values {
		switch record.Type {
		case plan.A:
			p.ARecords = append(p.ARecords, &armprivatedns.ARecord{IPv4Address: &value})
		case plan.AAAA:
			p.AaaaRecords = append(p.AaaaRecords, &armprivatedns.AaaaRecord{IPv6Address: &value})
		case plan.CNAME:
			p.CnameRecord = &armprivatedns.CnameRecord{Cname: &value}
		}
	}
	condition := &armprivatedns.RecordSetsClientCreateOrUpdateOptions{IfNoneMatch: ifAbsent}
	if change.Old != nil {
		condition = &armprivatedns.RecordSetsClientCreateOrUpdateOptions{IfMatch: ifMatch(change.Old.ETag)}
	}
	_, err := c.privateRecords.CreateOrUpdate(putPrivateRecord.on(ctx, id), id.Group.Name, id.Name, kind, record.Name,
		armprivatedns.RecordSet{Properties: p}, condition)
	return err
}

func (c *sdkClient) Links(ctx context.Context, id plan.ZoneID) ([]plan.Link, error) {
	links, err := collect(listLinks.on(ctx, id), c.links.NewListPager(id.Group.Name, id.Name, nil),
		func(page armprivatedns.VirtualNetworkLinksClientListResponse) []plan.Link {
			return each(page.Value, linkOf)
		})
	return links, failure("listing the links of "+id.Name+" in "+id.Group.Name, err)
}

func linkOf(found *armprivatedns.VirtualNetworkLink) plan.Link {
	link := plan.Link{Name: text(found.Name), Labels: labelsOf(found.Tags), ETag: text(found.Etag)}
	if p := found.Properties; p != nil && p.VirtualNetwork != nil {
		link.VNet, link.Failed = text(p.VirtualNetwork.ID), ptr.Deref(p.ProvisioningState, "") == armprivatedns.ProvisioningStateFailed
	}
	return link
}

func (c *sdkClient) changeLink(ctx context.Context, change plan.LinkChange) error {
	id, link := change.Zone, cmp.Or(change.New, change.Old)
	switch {
	case change.Old == nil:
		poller, err := c.links.BeginCreateOrUpdate(putLink.on(ctx, id), id.Group.Name, id.Name, link.Name,
			armprivatedns.VirtualNetworkLink{
				Location: new(global), Tags: tagsOf(link.Labels),
				Properties: &armprivatedns.VirtualNetworkLinkProperties{
					RegistrationEnabled: new(false), VirtualNetwork: &armprivatedns.SubResource{ID: &link.VNet},
				},
			}, &armprivatedns.VirtualNetworkLinksClientBeginCreateOrUpdateOptions{IfNoneMatch: ifAbsent})
		return await(ctx, id, poller, err)
	case change.New == nil:
		poller, err := c.links.BeginDelete(deleteLink.on(ctx, id), id.Group.Name, id.Name, link.Name,
			&armprivatedns.VirtualNetworkLinksClientBeginDeleteOptions{IfMatch: ifMatch(link.ETag)})
		return await(ctx, id, poller, err)
	default:
		poller, err := c.links.BeginUpdate(tagLink.on(ctx, id), id.Group.Name, id.Name, link.Name,
			armprivatedns.VirtualNetworkLink{Tags: tagsOf(link.Labels)},
			&armprivatedns.VirtualNetworkLinksClientBeginUpdateOptions{IfMatch: ifMatch(change.Old.ETag)})
		return await(ctx, id, poller, err)
	}
}
