package zonesync

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// restoreTimeout bounds how long putting a record back can delay a shutdown.
const restoreTimeout = 5 * time.Second

// syncRecords goes on after a record that Azure refuses, so that it costs no other.
func (p *Public) syncRecords(ctx context.Context, w *writer, want intent.Public, have publicState) {
	w.AddError(have.apiErr)
	w.Problems = append(w.Problems, want.Problems...)

	desired := want.Desired(have.api)
	desired.RepairsAPI = want.HasAPI && w.planner.Adopt && w.planner.Owns(have.zone.Labels) && !w.planner.HasRival()
	records := w.planner.Records(have.zone.ID, have.records, desired)
	w.addReports(records)

	failed, stopped := map[string]bool{}, false
	for _, change := range records.Changes {
		// A name's old record goes only after its new one has come, unless they cannot stand side by side.
		record := change.(plan.RecordChange)
		name := cmp.Or(record.New, record.Old).Name
		if failed[name] = failed[name] || stopped; failed[name] {
			continue
		}
		if record.MakesRoom && !slices.ContainsFunc(p.displaced[name], func(r plan.Record) bool { return r.Type == record.Old.Type }) {
			p.displaced[name] = append(p.displaced[name], *record.Old)
		}
		if err := w.apply(ctx, have.client, change); err != nil {
			w.AddError(err)
			failed[name], stopped = true, !concernsOneRecord(err)
		}
	}
	p.restoreDisplaced(ctx, w, have.client, failed)

	if star := want.Wildcard.Alias; want.ServicesKnown && len(want.ServiceWants) == 0 && !hasName(w.Zone, star) {
		w.notice(plan.NoIngress, "%s has no record, and no Service asks for one; ingress controllers are looked for in %s, which the option ingress_namespaces can change",
			cmp.Or(star, "the wildcard's target"), strings.Join(p.shared.Settings.IngressNamespaces, ", "))
	}
}

func hasName(zone *Zone, fqdn string) bool {
	return slices.ContainsFunc(zone.Records, func(r plan.Record) bool { return zone.ID.FQDN(r.Name) == fqdn })
}

// restoreDisplaced puts back the records whose successors were refused, since the wildcard would answer for their names.
// It only undoes our own deletion, so it goes ahead even after a pause or the loss of the Lease.
func (p *Public) restoreDisplaced(ctx context.Context, w *writer, client azure.Client, failed map[string]bool) {
	ctx, cancel := context.WithTimeout(azure.WithGuard(context.WithoutCancel(ctx), func() error { return nil }), restoreTimeout)
	defer cancel()
	for name, records := range p.displaced {
		if !failed[name] {
			delete(p.displaced, name)
			continue
		}
		// They stay noted, since a deletion that seemed to fail may have gone through, which the next read will show.
		for _, restoration := range plan.Restore(w.Zone.ID, w.Zone.Records, records) {
			w.AddError(w.write(ctx, client, restoration))
		}
	}
}

func (p *Public) tagZone(ctx context.Context, w *writer, found foundZone) {
	tags := w.planner.TagZone(*found.zone)
	w.addReports(tags)
	for _, change := range tags.Extras {
		p.cached = cachedZone{}
		w.AddError(w.apply(ctx, found.client, change))
	}
}

func concernsOneRecord(err error) bool {
	kind := azure.KindOf(err)
	return isRefusal(err) || kind == azure.Transient || kind == azure.Stale
}

// resolveAPI returns an unknown target unless every public IP has an address, so that a failed read removes none.
func (p *Public) resolveAPI(ctx context.Context, client azure.Client, want intent.Public) (plan.Target, error) {
	target := plan.Target{Addrs: slices.Clone(want.API.Addrs), Alias: want.API.Alias}
	for _, name := range want.PublicIPs {
		addr, err := client.PublicIP(ctx, want.Zone.Group, name)
		if isMissing(err) || err == nil && !addr.IsValid() {
			err = plan.AddressUnknown.With("the public IP %s in %s does not exist, or has no address", name, want.Zone.Group.Name)
		}
		if err != nil {
			return plan.Target{}, err
		}
		target.Addrs = append(target.Addrs, addr)
	}

	var addresses []string
	if len(want.PublicIPs) > 0 {
		for _, addr := range slices.SortedFunc(slices.Values(target.Addrs), netip.Addr.Compare) {
			addresses = append(addresses, addr.String())
		}
	}
	p.addresses = new(strings.Join(addresses, ","))
	return target, nil
}
