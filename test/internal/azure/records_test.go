package azure_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/dns/armdns"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/privatedns/armprivatedns"

	"github.com/fleetdns/fleetdns/test/internal/azure"
)

func TestRecordETags(t *testing.T) {
	r := start(t, azure.Options{})
	type options = armdns.RecordSetsClientCreateOrUpdateOptions
	stale := func(err error) {
		t.Helper()
		refused(t, err, http.StatusPreconditionFailed, "PreconditionFailed")
	}
	remove := func(etag *string) error {
		return errorOf(r.public.NewRecordSetsClient().Delete(r.ctx, groupName, zoneName, "www", "A", &armdns.RecordSetsClientDeleteOptions{IfMatch: etag}))
	}
	stale(errorOf(r.putA("www", &options{IfMatch: new("*")})))
	first := must(r.putA("WWW", &options{IfNoneMatch: new("*")}))
	equal(t, "fqdn", *first.Properties.Fqdn, "www.example.com.")
	stale(errorOf(r.putA("www", &options{IfNoneMatch: new("*")})))
	must(r.putA("www", &options{IfMatch: first.Etag}))
	stale(errorOf(r.putA("www", &options{IfMatch: first.Etag})))
	last := must(r.putA("www", &options{IfMatch: new("*")}))
	last = must(r.putA("www", &options{IfNoneMatch: last.Etag}))

	stale(remove(first.Etag))
	equal(t, "error", remove(last.Etag), nil)
	stale(remove(last.Etag))
	equal(t, "error", remove(nil), nil)
	var statuses []int
	for _, request := range r.Requests() {
		statuses = append(statuses, request.Status)
	}
	equal(t, "statuses", statuses, []int{412, 201, 412, 200, 412, 200, 200, 412, 200, 412, 204})
	r.expect(404, `{"code":"NotFound"`, "GET", publicZone.String()+"/A/www"+publicVersion, "")
}

// Each type is read and written back by the SDK, which would lose a key that is spelt wrongly in either direction.
func TestEveryTypeSurvivesTheSDK(t *testing.T) {
	r := start(t, azure.Options{})
	public, private := r.public.NewRecordSetsClient(), r.private.NewRecordSetsClient()
	for typ, value := range map[string]string{
		"A": "192.0.2.1", "AAAA": "2001:db8::1", "CNAME": "Target.example", "MX": "10 mail.example.", "PTR": "host.example.",
		"SRV": "1 2 443 host.example.", "TXT": strings.Repeat("some text ", 40), "SOA": "ns.example. me.example 1 2 3 4 5",
		"NS": "ns.example.", "CAA": "0 issue ca.example",
	} {
		want := azure.Record{Name: strings.ToLower(typ), Type: typ, TTL: 7, Values: []string{value}, Metadata: pairs{"owner": "me"}}
		if typ == "SOA" {
			want.Name = "@"
		}
		r.PutRecord(publicZone, want)
		set := must(public.Get(r.ctx, groupName, zoneName, want.Name, armdns.RecordType(typ), nil)).RecordSet
		want.ETag = *must(public.CreateOrUpdate(r.ctx, groupName, zoneName, want.Name, armdns.RecordType(typ), set, nil)).Etag
		equal(t, "public", valueOf(r.Record(publicZone, want.Name, typ)), want)

		if typ == "NS" || typ == "CAA" {
			r.expect(400, "InvalidResourceType", "GET", privateZone.String()+"/"+typ+privateVersion, "")
			continue
		}
		r.PutRecord(privateZone, want)
		read := must(private.Get(r.ctx, groupName, zoneName, armprivatedns.RecordType(typ), want.Name, nil))
		want.ETag = *must(private.CreateOrUpdate(r.ctx, groupName, zoneName, armprivatedns.RecordType(typ), want.Name, read.RecordSet, nil)).Etag
		equal(t, "private", valueOf(r.Record(privateZone, want.Name, typ)), want)
	}
}

func TestRecordRules(t *testing.T) {
	r := start(t, azure.Options{})
	const (
		a     = `"TTL":1,"ARecords":[{"ipv4Address":"192.0.2.1"}]`
		cname = `"TTL":1,"CNAMERecord":{"cname":"target.example"}`
		ns    = `"TTL":1,"NSRecords":[{"nsdname":"ns.example"}]`
	)
	addresses := func(n int) string { return `"TTL":1,"ARecords":[` + repeated(`{"ipv4Address":"192.0.2.%d"}`, n) + `]` }
	for _, c := range []struct {
		path, properties string
		status           int
	}{
		{"A/*", a, 201}, {"A/%2A", a, 200}, {"A/@", a, 201}, {"a/%40", a, 200}, {"A/*.sub", a, 201},
		{"A/a*", a, 400}, {"A/a.*", a, 400}, {"A/a..b", a, 400}, {"A/a.", a, 400}, {"A/a%20b", a, 400},
		{"A/" + strings.Repeat("a", 63), a, 201}, {"A/" + strings.Repeat("a", 64), a, 400},
		{"A/" + strings.Repeat("a.", 120) + "a", a, 201}, {"A/" + strings.Repeat("a.", 120) + "aa", a, 400},
		{"NS/*", ns, 400}, {"NS/@", ns, 400}, {"NS/child", ns, 201}, {"SOA/child", `"TTL":1`, 400},
		{"CNAME/@", cname, 400}, {"CNAME/*", cname, 409}, {"CNAME/child", cname, 409},
		{"CNAME/alias", cname, 201}, {"CNAME/alias", cname, 200}, {"A/ALIAS", a, 409},
		{"CNAME/x", `"TTL":1,"CNAMERecord":{"cname":"a b"}`, 400}, {"CNAME/x", a, 400},
		{"A/x", `"ARecords":[]`, 400}, {"A/x", `"TTL":0`, 400}, {"A/x", `"TTL":2147483648`, 400}, {"A/ttl", `"TTL":2147483647`, 201},
		{"A/x", `"ttl":1`, 400}, {"A/x", `"TTL":1,"aRecords":[]`, 400}, {"A/x", strings.Replace(a, "ipv4A", "ipv4a", 1), 400},
		{"A/x", strings.Replace(a, "192.0.2.1", "::1", 1), 400},
		{"AAAA/x", `"TTL":1,"AAAARecords":[{"ipv6Address":"192.0.2.1"}]`, 400},
		{"A/x", strings.Replace(addresses(2), ".2.0", ".2.1", 1), 400}, {"A/x", addresses(21), 400}, {"A/many", addresses(20), 201},
		{"A/x", a + `,"metadata":{` + repeated(`"k%d":""`, 16) + `}`, 400},
		{"A/x", a + `,"metadata":{"k":"` + strings.Repeat("v", 257) + `"}`, 400},
		{"A/x", a + `,"metadata":{"a/b":""}`, 400},
		{"A/marked", a + `,"metadata":{"a b":"lost","kept":"1"}`, 201},
	} {
		shape := map[int]string{400: `{"code":"BadRequest"`, 409: `{"code":"Conflict"`}[c.status]
		r.expect(c.status, shape, "PUT", publicZone.String()+"/"+c.path+publicVersion, `{"properties":{`+c.properties+`}}`)
	}
	equal(t, "refused record exists", r.hasA("x"), false)
	equal(t, "metadata", valueOf(r.Record(publicZone, "marked", "A")).Metadata, pairs{"kept": "1"})
	r.expect(400, "'TTL'", "PUT", privateZone.String()+"/A/x"+privateVersion, `{"properties":{"TTL":1}}`)
	r.expect(400, "cannot be deleted", "DELETE", publicZone.String()+"/NS/@"+publicVersion, "")
	r.expect(400, "cannot be deleted", "DELETE", privateZone.String()+"/SOA/@"+privateVersion, "")
}

func TestPatchKeepsWhatPutDrops(t *testing.T) {
	r := start(t, azure.Options{})
	patch := func(p armdns.RecordSetProperties) (armdns.RecordSetsClientUpdateResponse, error) {
		return r.public.NewRecordSetsClient().Update(r.ctx, groupName, zoneName, "www", "A", armdns.RecordSet{Properties: &p}, nil)
	}
	refused(t, errorOf(patch(armdns.RecordSetProperties{})), http.StatusNotFound, "NotFound")
	want := azure.Record{Name: "www", Type: "A", TTL: 5, Values: []string{"192.0.2.9"}, Metadata: pairs{"old": "1"}}
	r.PutRecord(publicZone, want)
	must(patch(armdns.RecordSetProperties{Metadata: tags(pairs{"new": "2"})}))
	want.ETag = *must(patch(armdns.RecordSetProperties{TTL: new(int64(6))})).Etag
	want.TTL, want.Metadata = 6, pairs{"new": "2"}
	equal(t, "patched", valueOf(r.Record(publicZone, "www", "A")), want)
	equal(t, "metadata after PUT", must(r.putA("www", nil)).Properties.Metadata, nil)
}

func TestRecordListsArePaged(t *testing.T) {
	r := start(t, azure.Options{PageSize: 3})
	r.addA(publicZone, "*", "a.sub", "b.sub", "sub")
	r.addA(privateZone, "a.sub", "b")
	client := r.public.NewRecordSetsClient()
	names := func(list armdns.RecordSetListResult) (names string) {
		for _, set := range list.Value {
			names += *set.Name + " "
		}
		return names + "| "
	}
	var got string
	for _, page := range pages(client.NewListByDNSZonePager(groupName, zoneName, &armdns.RecordSetsClientListByDNSZoneOptions{Top: new(int32(1000))})) {
		got += names(page.RecordSetListResult)
	}
	equal(t, "by zone", got, "@ @ * | a.sub b.sub sub | ")

	got = ""
	for _, page := range pages(client.NewListAllByDNSZonePager(groupName, zoneName,
		&armdns.RecordSetsClientListAllByDNSZoneOptions{Top: new(int32(1)), RecordSetNameSuffix: new("SUB")})) {
		got += names(page.RecordSetListResult)
	}
	equal(t, "by suffix", got, "a.sub | b.sub | ")

	pager := client.NewListByTypePager(groupName, zoneName, "A", nil)
	got = names(must(pager.NextPage(r.ctx)).RecordSetListResult)
	r.DeleteRecord(publicZone, "*", "A")
	equal(t, "by type, with a deletion between the pages", got+names(must(pager.NextPage(r.ctx)).RecordSetListResult), "* a.sub b.sub | sub | ")

	private := r.private.NewRecordSetsClient()
	equal(t, "private", len(pages(private.NewListPager(groupName, zoneName, nil))[0].Value), 3)
	equal(t, "private by type and suffix", len(pages(private.NewListByTypePager(groupName, zoneName, "A",
		&armprivatedns.RecordSetsClientListByTypeOptions{Recordsetnamesuffix: new("sub")}))[0].Value), 1)
	for _, query := range []string{"$top=0", "$top=1001", "$skipToken=!", "$filter=x"} {
		r.expect(400, "BadRequest", "GET", publicZone.String()+"/all"+publicVersion+"&"+query, "")
	}
}
