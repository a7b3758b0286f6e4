package plan

import (
	"cmp"
	"net/netip"
	"slices"
)

// maxValues is how many records Azure allows in a set.
const maxValues = 20

// Target is where a name leads: to addresses, or else to a folded host name.
// The zero Target is one that is not known now.
type Target struct {
	Addrs []netip.Addr
	Alias string
}

// Known reports whether the target leads anywhere.
func (t Target) Known() bool { return len(t.Addrs) > 0 || t.Alias != "" }

// Want is a name that a zone should have. While its target is unknown, its records stay as they are.
type Want struct {
	Name string
	Target
	// Incomplete says that a part of the target is not known, which may be all of an address family.
	Incomplete bool
}

// Desired is what one Cluster should have in a zone. Where it has api and apiserver, they come first.
type Desired struct {
	Wants []Want
	TTL   int64
	// Partial says that more names may be wanted, so that no name is removed.
	Partial bool
	// RepairsAPI has the records that dns-operator-azure left for the API taken over, although their address is out of date.
	RepairsAPI bool
	// VNet is the network that a private zone should be linked to. While it is empty, links stay as they are.
	VNet string
}

func (w Desired) find(name string) (Want, bool) {
	i := slices.IndexFunc(w.Wants, func(want Want) bool { return want.Name == name })
	if i < 0 {
		return Want{}, false
	}
	return w.Wants[i], true
}

// Peer is another Cluster that wants the same private zone.
type Peer struct {
	Cluster ClusterKey
	Desired Desired
}

// zoneDiff plans the records of one zone for one Cluster.
type zoneDiff struct {
	Planner
	Plan
	zone    ZoneID
	have    []Record
	desired Desired
	// shared says that other Clusters' records may serve this one.
	shared bool
	peers  []Peer
	// adopted is set once a record without a mark has been taken over.
	adopted bool
}

// Records plans the records of a Cluster's public zone.
func (c Planner) Records(zone ZoneID, have []Record, desired Desired) Plan {
	d := zoneDiff{Planner: c, zone: zone, have: have, desired: desired}
	d.records()
	return d.Plan
}

func (d *zoneDiff) records() {
	// Once api is repaired, nothing shows that apiserver went with it.
	wants := slices.Clone(d.desired.Wants)
	if d.isOutdated(APIServer) {
		slices.Reverse(wants[:2])
	}
	var removals Plan
	for _, want := range wants {
		switch {
		case !want.Known():
			d.hold(want.Name)
		case want.Alias == "" || d.leadsSomewhere(want) || want.Name == Wildcard && !d.zone.Private:
			// The target of a public wildcard may be external-dns's to add later.
			d.keep(want)
		case want.Name == Wildcard:
			// Without its target it would match that name itself, and loop.
			for _, record := range d.ownedAt(Wildcard) {
				removals.add(RecordChange{Zone: d.zone, Old: &record})
			}
		default:
			d.hold(want.Name)
			if !slices.ContainsFunc(d.at(want.Name), Record.givesAddress) {
				d.report(AddressUnknown, "%s cannot be a CNAME to %s, which leads to no address in the same zone", d.zone.FQDN(want.Name), want.Alias)
			}
		}
	}
	d.join(removals)

	// In order of names, the wildcard goes before its target.
	for _, record := range slices.SortedFunc(slices.Values(d.have), func(a, b Record) int { return cmp.Compare(a.Name, b.Name) }) {
		if _, wanted := d.desired.find(record.Name); wanted || !d.Owns(record.Labels) || !record.givesAddress() {
			continue
		}
		switch heir, isWanted := d.heirOf(record.Name); {
		case d.desired.Partial:
			d.remark(record, d.mark())
		case isWanted:
			d.remark(record, d.markFor(heir))
		default:
			d.add(RecordChange{Zone: d.zone, Old: &record})
		}
	}
}

func (d *zoneDiff) at(name string) (records []Record) {
	for _, record := range d.have {
		if record.Name == name {
			records = append(records, record)
		}
	}
	return records
}

func (d *zoneDiff) ownedAt(name string) []Record {
	return slices.DeleteFunc(d.at(name), func(r Record) bool { return !d.Owns(r.Labels) || !r.givesAddress() })
}

func (d *zoneDiff) heirOf(name string) (ClusterKey, bool) {
	for _, peer := range d.peers {
		if _, wanted := peer.Desired.find(name); wanted {
			return peer.Cluster, true
		}
	}
	return ClusterKey{}, false
}

// hold leaves a name's data alone.
func (d *zoneDiff) hold(name string) {
	for _, record := range d.ownedAt(name) {
		d.remark(record, d.mark())
	}
}

func (d *zoneDiff) remark(old Record, mark Mark) {
	if present, _ := old.Labels.Mark(); present != mark {
		marked := old
		marked.Labels = old.Labels.with(mark)
		d.add(RecordChange{Zone: d.zone, Old: &old, New: &marked})
	}
}

// keep makes a name lead to its target, unless someone else has it.
func (d *zoneDiff) keep(want Want) {
	missing := d.sets(want)
	var surplus []Record
	free := true
	for _, old := range d.at(want.Name) {
		set, wanted := missing[old.Type]
		delete(missing, old.Type)
		equal := wanted && sameValues(old.Values, set.Values)
		outdated := !equal && old.Type == A && d.isOutdated(old.Name)
		switch whose := d.ownership(old.Labels); {
		case wanted && (d.Owns(old.Labels) || old.isVacant() || outdated):
			d.update(old, set)
		case old.isVacant():
			if old.Type == CNAME || want.Alias != "" {
				surplus = append(surplus, old)
			}
		case d.Owns(old.Labels) && old.givesAddress() || outdated:
			surplus = append(surplus, old)
		case equal && whose == sibling && d.shared:
		case equal && whose == unmarked && d.Adopt:
			if txt, claimed := externalDNSMayOwn(old.Name, d.have); claimed {
				free = false
				d.report(Conflict, "%s is not adopted: external-dns claims it by the TXT record %s", d.zone.describeRecord(old), d.zone.FQDN(txt))
			} else {
				d.adopted = true
				d.update(old, set)
			}
		case old.givesAddress() || old.Type == NS || want.Alias != "":
			// Other types can stand beside addresses, but nothing beside a CNAME (RFC 2181, section 10.1).
			free = false
			d.report(Conflict, "%s %s%s", d.zone.describeRecord(old), old.Labels.holder(), adoptHint(equal && whose == unmarked))
		}
	}
	if !free {
		return
	}

	// A CNAME and an address cannot overlap. From one address family to the other, there need be no gap.
	var first, last Plan
	for _, old := range surplus {
		if old.Type == CNAME || want.Alias != "" {
			first.add(RecordChange{Zone: d.zone, Old: &old, MakesRoom: true})
		} else if !want.Incomplete {
			last.add(RecordChange{Zone: d.zone, Old: &old})
		}
	}
	d.join(first)
	for _, kind := range []Type{A, AAAA, CNAME} {
		if set, found := missing[kind]; found {
			set.Labels = set.Labels.with(d.mark())
			d.add(RecordChange{Zone: d.zone, New: &set})
		}
	}
	d.join(last)
}

func adoptHint(adoptable bool) string {
	if adoptable {
		return "; its data is as wanted, so adopt can take it over"
	}
	return ""
}

func (d *zoneDiff) update(old, set Record) {
	if d.ownership(old.Labels) != mine || old.TTL != set.TTL || !sameValues(old.Values, set.Values) {
		set.Labels = old.Labels.with(d.mark())
		d.add(RecordChange{Zone: d.zone, Old: &old, New: &set})
	}
}

func (d *zoneDiff) sets(want Want) map[Type]Record {
	sets := map[Type]Record{}
	put := func(kind Type, value string) {
		sets[kind] = Record{Name: want.Name, Type: kind, TTL: d.desired.TTL, Values: append(sets[kind].Values, value)}
	}
	if want.Alias != "" {
		put(CNAME, want.Alias)
	}
	dropped := 0
	for _, addr := range slices.Compact(slices.SortedFunc(slices.Values(want.Addrs), netip.Addr.Compare)) {
		kind := AAAA
		if addr.Is4() {
			kind = A
		}
		if len(sets[kind].Values) == maxValues {
			dropped++
			continue
		}
		put(kind, addr.String())
	}
	if dropped > 0 {
		d.notice("%s lacks %d of its addresses: Azure allows %d in a set", d.zone.FQDN(want.Name), dropped, maxValues)
	}
	return sets
}
