package zonesync

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// syncRecords goes on after a record that Azure refuses, so that it costs no other.
func (p *Public) syncRecords(ctx context.Context, w *writer, want intent.Public, found foundZone) {
	api, err := p.resolveAPI(ctx, found.client, want)
	w.AddError(err)
	w.Problems = append(w.Problems, want.Problems...)

	records := p.claim.Records(found.zone.ID, found.records, want.Wish(api))
	w.addFindings(records)
	failed := map[string]bool{}
	for _, change := range records.Changes {
		// A name's old record goes only after its new one has come.
		record := change.(plan.RecordChange)
		name := cmp.Or(record.New, record.Old).Name
		if failed[name] {
			continue
		}
		if err := w.apply(ctx, found.client, change); err != nil {
			failed[name] = true
			w.AddError(err)
			if !concernsOneRecord(err) {
				return
			}
		}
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
