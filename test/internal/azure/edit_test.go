package azure_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
)

func TestPrintShowsCopiesOfWhatWasPut(t *testing.T) {
	r := start(t, azure.Options{})
	marks := pairs{"owner": "me", "cluster": "c"}
	r.DeleteZone(publicZone)
	r.PutGroup(group, "westeurope", marks)
	r.PutZone(privateZone, marks)
	r.PutRecord(privateZone, azure.Record{Name: "API", Type: "A", Values: []string{"10.0.0.1", "10.0.0.2"}, Metadata: marks})
	r.PutLink(privateZone, azure.Link{Name: "link", VNet: vnet, Tags: marks})
	z := r.Zones()[0]
	for _, shared := range []pairs{marks, z.Tags, z.Records[1].Metadata, z.Links[0].Tags, r.Groups()[0].Tags} {
		clear(shared)
	}

	var out strings.Builder
	r.Print(&out)
	equal(t, "output", out.String(), `group Group (subscription sub, westeurope)  [cluster=c owner=me]
  private zone example.com  [cluster=c owner=me]
    @    3600  SOA  azureprivatedns.net azureprivatedns-host.microsoft.com 1 3600 300 2419200 10
    api  300   A    10.0.0.1, 10.0.0.2  [cluster=c owner=me]
    link link to `+vnet+`  [cluster=c owner=me]
`)
	equal(t, "requests", len(r.Requests()), 0)
}

func TestMisusePanicsAndNamesTheCause(t *testing.T) {
	r := start(t, azure.Options{})
	r.addA(publicZone, "www")
	for want, misuse := range map[string]func(){
		"group 'none'":       func() { r.PutZone(azure.ZoneID{Group: azure.GroupID{Name: "none"}, Name: zoneName}, nil) },
		"none.example":       func() { r.addA(azure.ZoneID{Group: group, Name: "none.example"}, "www") },
		"'nonsense'":         func() { r.PutRecord(publicZone, azure.Record{Name: "a", Type: "AAAA", Values: []string{"nonsense"}}) },
		"with the same name": func() { r.PutRecord(publicZone, azure.Record{Name: "www", Type: "CNAME", Values: []string{"a.b"}}) },
		`type "NS"`:          func() { r.DeleteRecord(privateZone, "child", "NS") },
		"cannot have a link": func() { r.PutLink(publicZone, azure.Link{Name: "link", VNet: vnet}) },
	} {
		func() {
			defer func() { mentions(t, fmt.Errorf("%v", recover()), want) }()
			misuse()
		}()
	}
	mentions(t, errorOf(azure.Start(azure.Options{PageSize: -1})), "negative")
}
