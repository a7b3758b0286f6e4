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

type privateDNS struct{ *sdkClient }

func (c privateDNS) zone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	found, err := c.private.NewPrivateZonesClient().Get(counted(ctx, "privateZones.Get", id.String(), 200), id.Group.Name, id.Name, nil)
	return plan.Zone{ID: id, Labels: labelsOf(found.Tags), ETag: text(found.Etag)}, err
}

func (c privateDNS) changeZone(ctx context.Context, change plan.ZoneChange) error {
	zone := cmp.Or(change.New, change.Old)
	id := zone.ID
	switch {
	case change.Old == nil:
		poller, err := c.private.NewPrivateZonesClient().BeginCreateOrUpdate(counted(ctx, "privateZones.BeginCreateOrUpdate", c.subscription, 40), id.Group.Name, id.Name,
			armprivatedns.PrivateZone{Location: new(global), Tags: tagsOf(zone.Labels)},
			&armprivatedns.PrivateZonesClientBeginCreateOrUpdateOptions{IfNoneMatch: ifAbsent})
		return await(ctx, id, poller, err)
	case change.New == nil:
		poller, err := c.private.NewPrivateZonesClient().BeginDelete(counted(ctx, "privateZones.BeginDelete", c.subscription, 40), id.Group.Name, id.Name,
			&armprivatedns.PrivateZonesClientBeginDeleteOptions{IfMatch: ifMatch(zone.ETag)})
		return await(ctx, id, poller, err)
	default:
		poller, err := c.private.NewPrivateZonesClient().BeginUpdate(counted(ctx, "privateZones.BeginUpdate", c.subscription, 40), id.Group.Name, id.Name,
			armprivatedns.PrivateZone{Tags: tagsOf(zone.Labels)},
			&armprivatedns.PrivateZonesClientBeginUpdateOptions{IfMatch: ifMatch(change.Old.ETag)})
		return await(ctx, id, poller, err)
	}
}

func (c privateDNS) records(ctx context.Context, id plan.ZoneID) ([]plan.Record, error) {
	return collect(counted(ctx, "privateRecordSets.NewListPager", id.String(), 100), c.private.NewRecordSetsClient().NewListPager(id.Group.Name, id.Name, nil),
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

func (c privateDNS) changeRecord(ctx context.Context, change plan.RecordChange) error {
	id, record := change.Zone, cmp.Or(change.New, change.Old)
	kind := armprivatedns.RecordType(record.Type)
	if change.New == nil {
		_, err := c.private.NewRecordSetsClient().Delete(counted(ctx, "privateRecordSets.Delete", id.String(), 60), id.Group.Name, id.Name, kind, record.Name,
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
	_, err := c.private.NewRecordSetsClient().CreateOrUpdate(counted(ctx, "privateRecordSets.CreateOrUpdate", id.String(), 60), id.Group.Name, id.Name, kind, record.Name,
		armprivatedns.RecordSet{Properties: p}, condition)
	return err
}

func (c *sdkClient) Links(ctx context.Context, id plan.ZoneID) ([]plan.Link, error) {
	links, err := collect(counted(ctx, "virtualNetworkLinkClient.NewListPager", id.String(), 20), c.private.NewVirtualNetworkLinksClient().NewListPager(id.Group.Name, id.Name, nil),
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
		poller, err := c.private.NewVirtualNetworkLinksClient().BeginCreateOrUpdate(counted(ctx, "virtualNetworkLinkClient.BeginCreateOrUpdate", id.String(), 60), id.Group.Name, id.Name, link.Name,
			armprivatedns.VirtualNetworkLink{
				Location: new(global), Tags: tagsOf(link.Labels),
				Properties: &armprivatedns.VirtualNetworkLinkProperties{
					RegistrationEnabled: new(false), VirtualNetwork: &armprivatedns.SubResource{ID: &link.VNet},
				},
			}, &armprivatedns.VirtualNetworkLinksClientBeginCreateOrUpdateOptions{IfNoneMatch: ifAbsent})
		return await(ctx, id, poller, err)
	case change.New == nil:
		poller, err := c.private.NewVirtualNetworkLinksClient().BeginDelete(counted(ctx, "virtualNetworkLinkClient.BeginDelete", id.String(), 60), id.Group.Name, id.Name, link.Name,
			&armprivatedns.VirtualNetworkLinksClientBeginDeleteOptions{IfMatch: ifMatch(link.ETag)})
		return await(ctx, id, poller, err)
	default:
		poller, err := c.private.NewVirtualNetworkLinksClient().BeginUpdate(counted(ctx, "virtualNetworkLinkClient.BeginUpdate", id.String(), 60), id.Group.Name, id.Name, link.Name,
			armprivatedns.VirtualNetworkLink{Tags: tagsOf(link.Labels)},
			&armprivatedns.VirtualNetworkLinksClientBeginUpdateOptions{IfMatch: ifMatch(change.Old.ETag)})
		return await(ctx, id, poller, err)
	}
}
