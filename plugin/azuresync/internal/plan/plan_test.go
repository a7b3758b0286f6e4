package plan

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
)

// The keys and values here are a stored format. A release must go on reading them.
func TestStoredMark(t *testing.T) {
	stored := Labels{"FleetDNS_Format": "1", "fleetdns_owner": "mc", "fleetdns_cluster": "org/a", "team": "blue",
		"fleetdns_zone": "/subscriptions/SUB/resourcegroups/rg/providers/Microsoft.Network/dnszones/a.z"}
	parent := Parent{Zone: public, Name: "a", Records: []Record{{Name: "a", Type: NS, Labels: stored}}}
	if zone, ok := me.DelegatedZone(parent); !ok || !zone.Is(ZoneID{Group: group, Name: "a.z"}) {
		t.Errorf("got %v, %v", zone, ok)
	}
	want := Labels{"fleetdns_format": "1", "fleetdns_owner": "mc", "fleetdns_cluster": "org/b", "team": "blue"}
	if got := stored.with(me.markFor(other)); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	stored["fleetdns_zone"] = public.String()
	if zone, ok := me.DelegatedZone(parent); ok {
		t.Errorf("a mark leads to %v, which is not the Cluster's zone", zone)
	}
}

func TestRecords(t *testing.T) {
	const claim = "TXT heritage=external-dns"
	for _, test := range []struct {
		claim            Claim
		have, wish, want string
	}{
		{me, "", "api 1.1.1.1 ::1; * ingress.z", "+api/A +api/AAAA +*/CNAME"},
		{me, "mine api A 2.2.2.2 1.1.1.1; mine * CNAME Ingress.Z.", "api 1.1.1.1 2.2.2.2 1.1.1.1; * ingress.z", ""},
		{me, "mine api A 1.1.1.1", "api ::1", "+api/AAAA -api/A"},
		{me, "mine api A 1.1.1.1; mine api AAAA ::1", "api lb.test", "-api/A -api/AAAA +api/CNAME"},
		{me, "mine api CNAME lb.test", "api 1.1.1.1", "-api/CNAME +api/A"},
		{me, "mine api A 1.1.1.1; mine old A 1.1.1.1; unmarked www A 1.1.1.1", "api", "-old/A"},

		{me, "unmarked api TXT x", "api 1.1.1.1", "+api/A"},
		{me, "unmarked api TXT x; mine api A 1.1.1.1", "api lb.test", "Conflict"},
		{me, "unmarked api AAAA ::1", "api 1.1.1.1", "Conflict"},
		{me, "unmarked api AAAA ::1; mine api A 2.2.2.2", "api 1.1.1.1", "~api/A Conflict"},
		{me, "unmarked api NS ns.test", "api 1.1.1.1", "Conflict"},
		{me, "unmarked api A 1.1.1.1", "api 1.1.1.1", "Conflict"},
		{me, "inherited api A 1.1.1.1; inherited old A 1.1.1.1", "api 1.1.1.1", "Conflict"},

		{me, "", "api api.z; apiserver api.z", "AddressUnknown AddressUnknown"},
		{me, "mine api A 1.1.1.1", "api api.z", ""},
		{me, "", "x y.z; y x.z", "AddressUnknown AddressUnknown"},
		{me, "mine * CNAME ingress.z", "ingress nothing.z; * ingress.z", "AddressUnknown"},
		{me, "unmarked lb CNAME api.z", "api lb.z", "AddressUnknown"},
		{me, "unmarked lb A 1.1.1.1", "api lb.z", "+api/CNAME"},
		{me, "mine lb A 1.1.1.1", "api lb.z", "-lb/A AddressUnknown"},

		{adopter, "unmarked api A 1.1.1.1; unmarked www A 1.1.1.1", "api 1.1.1.1", "~api/A"},
		{adopter, "unmarked api A 1.1.1.1 2.2.2.2", "api 1.1.1.1", "Conflict"},
		{adopter, "sibling a A 1.1.1.1; foreign b A 1.1.1.1; future c A 1.1.1.1", "a 1.1.1.1; b 1.1.1.1; c 1.1.1.1", "Conflict Conflict Conflict"},
		{adopter, "inherited api A 2.2.2.2; inherited held A 2.2.2.2; inherited old A 1.1.1.1", "api 1.1.1.1; held", "~api/A ~held/A -old/A"},
		{adopter, "unmarked api A 1.1.1.1; unmarked api " + claim, "api 1.1.1.1", "Conflict"},
		{adopter, "unmarked api A 1.1.1.1; unmarked prod.a-api " + claim, "api 1.1.1.1", "Conflict"},
		{adopter, "unmarked api A 1.1.1.1; unmarked a-api-prod " + claim, "api 1.1.1.1", "Conflict"},
		{adopter, "unmarked api A 1.1.1.1; unmarked a-api TXT other", "api 1.1.1.1", "~api/A"},
		{adopter, "unmarked api A 1.1.1.1; unmarked my-api A 1.1.1.1; unmarked a-my-api " + claim, "api 1.1.1.1", "~api/A"},
		{adopter, "unmarked gw.eu A 1.1.1.1; unmarked a-gw.us " + claim, "gw.eu 1.1.1.1", "~gw.eu/A"},
		{adopter, "unmarked * CNAME i.z; unmarked cname-any " + claim, "* i.z", "Conflict"},
		{adopter, "unmarked * CNAME i.z; unmarked www CNAME i.z; unmarked cname-www " + claim, "* i.z", "~*/CNAME"},
	} {
		expect(t, test, test.claim.Records(public, records(test.have), wish(test.wish)), test.want)
	}

	expect(t, "partial", me.Records(public, records("mine old A 1.1.1.1"), Wish{Partial: true}), "")
	many := "gw"
	for i := range 25 {
		many += fmt.Sprint(" 10.0.0.", i)
	}
	plan := me.Records(public, nil, wish(many))
	if expect(t, "many", plan, "+gw/A notice"); len(plan.Changes[0].(RecordChange).New.Values) != maxValues {
		t.Errorf("got %s", plan.Changes[0])
	}
}

func TestDelegate(t *testing.T) {
	for _, test := range []struct {
		claim            Claim
		base, zone, want string
	}{
		{me, "unmarked @ NS x; unmarked * A 1.1.1.1; unmarked ba A 1.1.1.1; unmarked a.b A 1.1.1.1", "mine", "+a/NS"},
		{me, "unmarked a TXT x", "mine", "NameTaken"},
		{me, "unmarked x.y.a A 1.1.1.1", "mine", "NameTaken"},
		{me, "", "sibling", "NameTaken"},
		{me, "unmarked a NS ns1", "unmarked", "Conflict"},
		{me, "mine a NS ns2; unmarked x.a A 1.1.1.1", "unmarked", "~a/NS Conflict"},
		{adopter, "", "unmarked", "+a/NS"},
		{adopter, "unmarked a NS NS1.", "unmarked", "~zone ~a/NS"},
		{adopter, "unmarked a NS ns1 ns2", "unmarked", "NameTaken"},
		{adopter, "sibling a NS ns1", "unmarked", "NameTaken"},
		{adopter, "inherited a NS ns1", "unmarked", "~a/NS"},
		{adopter, "inherited a NS ns1", "inherited", "~zone ~a/NS"},
	} {
		parent := Parent{Zone: public, Name: "a", Records: records(test.base)}
		zone := Zone{ID: ZoneID{Group: group, Name: "a.z"}, NameServers: []string{"ns1"}, Labels: marks[test.zone]}
		plan := test.claim.Delegate(parent, zone)
		if problem, taken := errors.AsType[Problem](test.claim.CheckParent(parent, &zone)); taken {
			plan = Plan{Problems: []Problem{problem}}
		}
		expect(t, test, plan, test.want)
	}
}

func TestPrivate(t *testing.T) {
	const both = "ingress 1.1.1.1; * ingress.z"
	const all = "mine ingress A 1.1.1.1; mine * CNAME ingress.z"
	for _, test := range []struct {
		claim Claim
		// links are "MARK VNET". wish is empty for leaving, and peer is the network of one that wants both records.
		zone, have, links, wish, peer, want string
	}{
		{me, "mine", "", "", both, "", "+ingress/A +*/CNAME +link:v"},
		{me, "mine", all, "mine old", both, "", "+link:v -link:old"},
		{me, "mine", all, "mine old", both, "old", "+link:v ~link:old>b"},
		{me, "mine", all, "unmarked V", "ingress 1.1.1.1; * gateway.z", "v", "-*/CNAME"},
		{me, "mine", "", "mine v", "ingress; * ingress.z", "", ""},
		{me, "sibling", "sibling ingress A 1.1.1.1", "sibling v", both, "v", "+*/CNAME"},
		{me, "foreign", "", "", both, "", "Conflict"},
		{adopter, "unmarked", "", "unmarked v", both, "", "+ingress/A +*/CNAME"},
		{adopter, "unmarked", "unmarked ingress A 1.1.1.1", "unmarked v; unmarked w", both, "", "~zone ~link:v ~ingress/A +*/CNAME"},

		{me, "mine", "unmarked @ SOA x;" + all, "mine v", "", "", "-link:v -*/CNAME -ingress/A -zone"},
		{me, "mine", all, "mine v", "", "v", "~link:v>b ~*/CNAME>b ~ingress/A>b ~zone>b"},
		{me, "mine", "", "mine v", "", "w", "-link:v ~zone>b"},
		{me, "mine", "", "sibling w", "", "", "~zone>b"},
		{me, "mine", "unmarked x TXT x", "mine v", "", "", "-link:v notice"},
		{me, "unmarked", all, "unmarked v", "", "", "-*/CNAME -ingress/A"},
	} {
		p := Private{Zone: Zone{ID: private, Labels: marks[test.zone]}, Records: records(test.have), Shared: true}
		for link := range strings.SplitSeq(test.links, ";") {
			if f := strings.Fields(link); len(f) > 0 {
				p.Links = append(p.Links, Link{Name: "rg-vnet-link", VNet: f[1], Labels: marks[f[0]]})
			}
		}
		onNetwork := func(text, vnet string) Wish { w := wish(text); w.VNet = vnet; return w }
		if test.peer != "" {
			p.Peers = []Peer{{other, onNetwork(both, test.peer)}}
		}
		plan := test.claim.LeavePrivate(p)
		if test.wish != "" {
			plan = test.claim.KeepPrivate(p, onNetwork(test.wish, "v"))
		}
		expect(t, test, plan, test.want)
		for _, change := range plan.Changes {
			if link, ok := change.(LinkChange); ok && link.Old == nil && len(p.Links) > 0 && link.New.Name == p.Links[0].Name {
				t.Errorf("%v: the new link has the old one's name", test)
			}
		}
	}
}

func TestTags(t *testing.T) {
	for _, test := range []struct {
		claim        Claim
		have, wanted Labels
		want         string
	}{
		{me, Labels{"x": "1"}, Labels{"a": "1"}, "+[a:1 fleetdns_tags_1:a]"},
		{me, Labels{"x": "1", "A": "1", "fleetdns_tags_1": "a"}, Labels{"a": "1"}, ""},
		{me, Labels{"a": "1", "b": "1", "fleetdns_tags_1": "a,b"}, Labels{"a": "2"}, "-[b:1] +[a:2 fleetdns_tags_1:a]"},
		{me, Labels{"a": "1", "fleetdns_tags_1": "a"}, nil, "-[a:1] -[fleetdns_tags_1:a]"},
		{me, Labels{"a": "1", "b": "1"}, Labels{"a": "1", "b": "2"}, "Conflict"},
		{me, Labels{"a": "1"}.with(me.mark()), Labels{"a": "2"}, "+[a:2 fleetdns_tags_1:a]"},
		{adopter, Labels{"a": "1"}, Labels{"a": "1"}, "+[fleetdns_tags_1:a]"},
	} {
		expect(t, test, test.claim.Tags(Group{Labels: test.have}, test.wanted), test.want)
	}

	many := Labels{}
	for i := range 40 {
		many[fmt.Sprintf("a-rather-long-key-%d", i)] = "v"
	}
	created := *me.NewGroup(group, "here", many).New
	for key, value := range created.Labels {
		if len(value) > maxTagValue {
			t.Errorf("%s is too long", key)
		}
	}
	expect(t, "many", me.Tags(created, many), "")
	if removed := me.Tags(created, nil).Changes[0].(TagChange).Tags; !maps.Equal(removed, many) {
		t.Errorf("it would remove %v", removed)
	}
}

func TestOnlyAnEmptyGroupOfItsOwnMakingGoes(t *testing.T) {
	for mark, labels := range marks {
		expect(t, mark, adopter.RemoveGroup(Group{Labels: labels}, 0), map[string]string{"mine": "-group"}[mark])
	}
	expect(t, "not empty", me.RemoveGroup(Group{Labels: marks["mine"]}, 1), "notice")
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"", ".", "a..b", "a/b", "a?b", "a#b", "a%2f", "-a", "a b", "*", "é", "a\n", strings.Repeat("a", 64), strings.Repeat("a.", 127) + "a"} {
		if CheckName(name) == nil {
			t.Errorf("%q passes", name)
		}
	}
	for _, name := range []string{"a", "_acme.a-b.0", strings.Repeat("a", 63)} {
		if err := CheckName(name); err != nil {
			t.Error(err)
		}
	}
}
