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
	const owned = "TXT heritage=external-dns"
	for _, test := range []struct {
		planner             Planner
		have, desired, want string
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
		{adopter, "unmarked api A 1.1.1.1; unmarked api " + owned, "api 1.1.1.1", "Conflict"},
		{adopter, "unmarked api A 1.1.1.1; unmarked prod.a-api " + owned, "api 1.1.1.1", "Conflict"},
		{adopter, "unmarked api A 1.1.1.1; unmarked a-api-prod " + owned, "api 1.1.1.1", "Conflict"},
		{adopter, "unmarked api A 1.1.1.1; unmarked a-api TXT other", "api 1.1.1.1", "~api/A"},
		{adopter, "unmarked api A 1.1.1.1; unmarked my-api A 1.1.1.1; unmarked a-my-api " + owned, "api 1.1.1.1", "~api/A"},
		{adopter, "unmarked gw.eu A 1.1.1.1; unmarked a-gw.us " + owned, "gw.eu 1.1.1.1", "~gw.eu/A"},
		{adopter, "unmarked * CNAME i.z; unmarked cname-any " + owned, "* i.z", "Conflict"},
		{adopter, "unmarked * CNAME i.z; unmarked www CNAME i.z; unmarked cname-www " + owned, "* i.z", "~*/CNAME"},
	} {
		expect(t, test, test.planner.Records(public, records(test.have), desired(test.desired)), test.want)
	}

	expect(t, "partial", me.Records(public, records("mine old A 1.1.1.1"), Desired{Partial: true}), "")
	incomplete := desired("gw 2.2.2.2")
	incomplete.Wants[0].Incomplete = true
	expect(t, "incomplete", me.Records(public, records("mine gw A 1.1.1.1; mine gw AAAA ::1"), incomplete), "~gw/A")
	many := "gw"
	for i := range 25 {
		many += fmt.Sprint(" 10.0.0.", i)
	}
	plan := me.Records(public, nil, desired(many))
	if expect(t, "many", plan, "+gw/A notice"); len(plan.Changes[0].(RecordChange).New.Values) != maxValues {
		t.Errorf("got %s", plan.Changes[0])
	}
}

func TestAZoneGoesOnlyWithNothingOfAnyoneElses(t *testing.T) {
	const owned, ours = " TXT heritage=external-dns,external-dns/owner=prod", "unmarked @ NS ns1; unmarked @ SOA x; mine api A 1.1.1.1;"
	const goes, stays = "-zone", "-api/A notice"
	leaving, zone := me, Zone{ID: public, Labels: marks["mine"]}
	leaving.Deleting = true
	for have, want := range map[string]string{
		"": goes,
		"unmarked www A 1.1.1.1; unmarked a-www" + owned:                           goes,
		"unmarked www A 1.1.1.1; unmarked www" + owned:                             goes,
		"unmarked www CNAME x; unmarked prodcname-www" + owned:                     goes,
		"unmarked www A 1.1.1.1; unmarked _owner.a-www" + owned:                    goes,
		"unmarked x.eu AAAA ::1; unmarked aaaa-x-prod.eu" + owned:                  goes,
		"unmarked *.apps A 1.1.1.1; unmarked a-wildcard.apps" + owned:              goes,
		"unmarked a-gone" + owned:                                                  goes,
		"unmarked www A 1.1.1.1":                                                   stays,
		"unmarked @ MX 10 x":                                                       stays,
		"unmarked lab NS ns2":                                                      stays,
		"unmarked www TXT hello; unmarked a-www" + owned:                           stays,
		"unmarked www TXT hello heritage=external-dns":                             stays,
		"unmarked www MX 10 x; unmarked www" + owned:                               stays,
		"unmarked www A 1.1.1.1; unmarked aaaa-www" + owned:                        stays,
		"unmarked app A 1.1.1.1; unmarked a-app-old" + owned:                       stays,
		"unmarked web A 1.1.1.1; unmarked a-data-web" + owned:                      stays,
		"unmarked *.apps A 1.1.1.1; unmarked a-old.apps" + owned:                   stays,
		"foreign www A 1.1.1.1; unmarked a-www" + owned:                            stays,
		"unmarked w A 1.1.1.1; unmarked x-a-w A 1.1.1.1; unmarked a-x-a-w" + owned: stays,
	} {
		expect(t, have, leaving.RemovePublic(Parent{}, Actual{Zone: zone, Records: records(ours + have)}), want)
	}
	expect(t, "living", me.RemovePublic(Parent{}, Actual{Zone: zone, Records: records(ours)}), "")
	expect(t, "unmarked", leaving.RemovePublic(Parent{}, Actual{Zone: Zone{ID: public}, Records: records(ours)}), "-api/A")
}

func TestMayAdopt(t *testing.T) {
	marks["restored"] = Labels{}.with(Mark{Owner: "old", Cluster: ClusterKey{Namespace: "lost", Name: "a"}})
	defer delete(marks, "restored")
	rival, twin := []Namesake{{Rival: true}}, []Namesake{{Rival: true, SameAPI: true}}
	for _, test := range []struct {
		mark, api        string
		namesakes        []Namesake
		living, deleting bool
	}{
		{"mine", "2.2.2.2", rival, true, true},
		{"unmarked", "1.1.1.1", nil, true, true},
		{"unmarked", "1.1.1.1", rival, true, true},
		{"unmarked", "1.1.1.1", twin, false, false},
		{"unmarked", "2.2.2.2", nil, true, false},
		{"unmarked", "2.2.2.2", []Namesake{{}}, true, false},
		{"unmarked", "2.2.2.2", rival, false, false},
		{"unmarked", "", nil, true, false},
		{"inherited", "2.2.2.2", nil, true, false},
		{"restored", "1.1.1.1", nil, true, true},
		{"restored", "2.2.2.2", nil, false, false},
	} {
		c, parent := adopter, Parent{Name: "a", Records: records(test.mark + " a NS ns1")}
		evidence := Evidence{HasAPI: true, Provisioned: true, API: desired("api " + test.api).Wants[0].Target}
		for deleting, want := range map[bool]bool{false: test.living, true: test.deleting} {
			c.Deleting, c.Namesakes = deleting, test.namesakes
			if got := c.MayAdopt(parent, &Actual{Records: records("unmarked api A 1.1.1.1")}, evidence); got != want {
				t.Errorf("%+v, deleting %t: got %t", test, deleting, got)
			}
		}
	}
}

func TestAdoptRepairsOnlyTheOperatorsAPI(t *testing.T) {
	for have, want := range map[string]string{
		"unmarked api A 2.2.2.2; unmarked apiserver A 2.2.2.2":             "~apiserver/A ~api/A",
		"unmarked api A 2.2.2.2; unmarked apiserver A 1.1.1.1":             "~api/A ~apiserver/A",
		"unmarked api A 1.1.1.1; unmarked apiserver A 2.2.2.2":             "~api/A Conflict",
		"unmarked api A 2.2.2.2 3.3.3.3":                                   "+apiserver/A Conflict",
		"unmarked api CNAME lb.test":                                       "+apiserver/A Conflict",
		"foreign api A 2.2.2.2":                                            "+apiserver/A Conflict",
		"unmarked api A 2.2.2.2; unmarked a-api TXT heritage=external-dns": "+apiserver/A Conflict",
	} {
		d := desired("api 1.1.1.1; apiserver 1.1.1.1")
		d.RepairsAPI = true
		expect(t, have, adopter.Records(public, records(have), d), want)
	}
}

func TestDelegate(t *testing.T) {
	for _, test := range []struct {
		planner          Planner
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
		plan := test.planner.Delegate(parent, zone)
		if problem, taken := errors.AsType[Problem](test.planner.CheckParent(parent, &Actual{Zone: zone})); taken {
			plan = Plan{Problems: []Problem{problem}}
		}
		expect(t, test, plan, test.want)
	}
}

func TestPrivate(t *testing.T) {
	const both = "ingress 1.1.1.1; * ingress.z"
	const all = "mine ingress A 1.1.1.1; mine * CNAME ingress.z"
	for _, test := range []struct {
		planner Planner
		// links are "MARK VNET". desired is empty for leaving, and peer is the network of one that wants both records.
		zone, have, links, desired, peer, want string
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
		p := Actual{Zone: Zone{ID: private, Labels: marks[test.zone]}, Records: records(test.have), Shared: true}
		for link := range strings.SplitSeq(test.links, ";") {
			if f := strings.Fields(link); len(f) > 0 {
				p.Links = append(p.Links, Link{Name: "rg-vnet-link", VNet: f[1], Labels: marks[f[0]]})
			}
		}
		onNetwork := func(text, vnet string) Desired { w := desired(text); w.VNet = vnet; return w }
		if test.peer != "" {
			p.Peers = []Peer{{other, onNetwork(both, test.peer)}}
		}
		plan := test.planner.LeavePrivate(p)
		if test.desired != "" {
			plan = test.planner.KeepPrivate(p, onNetwork(test.desired, "v"))
		}
		expect(t, test, plan, test.want)
		for _, change := range plan.Changes {
			if link, ok := change.(LinkChange); ok && link.Old == nil && len(p.Links) > 0 && link.New.Name == p.Links[0].Name {
				t.Errorf("%v: the new link has the old one's name", test)
			}
		}
	}
}

func TestAFailedLinkDoesNotCount(t *testing.T) {
	for mark, want := range map[string]string{"mine": "-link:v +link:v", "unmarked": "Conflict"} {
		p := Actual{Zone: Zone{ID: private}, Links: []Link{{VNet: "v", Failed: true, Labels: marks[mark]}}}
		expect(t, mark, me.KeepPrivate(p, Desired{VNet: "v"}), want)
	}
}

func TestTags(t *testing.T) {
	const of, ours = "fleetdns_tags_of", "mc org/a"
	for _, test := range []struct {
		planner      Planner
		have, wanted Labels
		want         string
	}{
		{me, Labels{"x": "1"}, Labels{"a": "1"}, "+[a:1 fleetdns_tags_1:a fleetdns_tags_of:mc org/a]"},
		{me, Labels{of: ours, "x": "1", "A": "1", "fleetdns_tags_1": "a"}, Labels{"a": "1"}, ""},
		{me, Labels{of: ours, "a": "1", "b": "1", "fleetdns_tags_1": "a,b"}, Labels{"a": "2"}, "-[b:1] +[a:2 fleetdns_tags_1:a]"},
		{me, Labels{of: ours, "a": "1", "fleetdns_tags_1": "a"}, nil, "-[a:1] -[fleetdns_tags_1:a fleetdns_tags_of:mc org/a]"},
		{me, Labels{of: "old org/a", "a": "1", "fleetdns_tags_1": "a"}, nil, ""},
		{me, Labels{of: "mc org/b", "a": "1", "fleetdns_tags_1": "a"}, Labels{"a": "2"}, "Conflict"},
		{adopter, Labels{of: "old org/a", "a": "1", "fleetdns_tags_1": "a"}, Labels{"a": "2"}, "+[a:2 fleetdns_tags_of:mc org/a]"},
		{me, Labels{"a": "1", "b": "1"}, Labels{"a": "1", "b": "2"}, "Conflict"},
		{me, Labels{"a": "1"}.with(me.mark()), Labels{"a": "2"}, "+[a:2 fleetdns_tags_1:a fleetdns_tags_of:mc org/a]"},
		{adopter, Labels{"a": "1"}, Labels{"a": "1"}, "+[fleetdns_tags_1:a fleetdns_tags_of:mc org/a]"},
	} {
		expect(t, test, test.planner.Tags(Group{Labels: test.have}, test.wanted), test.want)
	}

	many := Labels{}
	for i := range 40 {
		many[fmt.Sprintf("a-rather-long-key-%d", i)] = "v"
	}
	created := me.NewGroup(group, "here", many).Group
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

func TestOnlyAnEmptyGroupOfItsOwnMakingIsRetired(t *testing.T) {
	for mark, labels := range marks {
		expect(t, mark, adopter.Retire(Group{Labels: labels}, 0, "now"), map[string]string{"mine": "+[fleetdns_retired:now]"}[mark])
	}
	expect(t, "not empty", me.Retire(Group{Labels: marks["mine"]}, 1, "now"), "notice")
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
