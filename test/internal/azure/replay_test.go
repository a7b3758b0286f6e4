package azure_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
)

// recordings gives how many exchanges of each file are compared. The others are those that notEmulated matches, writes
// to public IPs, and the polls of these.
var recordings = map[string]int{
	"go_privatezone.yaml":                      13,
	"go_publicipaddress.yaml":                  9,
	"go_virtualnetworklink.yaml":               20,
	"lexicon_public_2018-05-01.yaml":           7,
	"net_private_link_delete_etag.json":        47,
	"net_private_recordset_create_paging.json": 33,
	"net_private_recordset_delete_etag.json":   39,
	"net_public_recordset_update_etag.json":    19,
	"net_public_zone_all_types.json":           51,
	"net_public_zone_delete_etag.json":         7,
}

var notEmulated = regexp.MustCompile(`/oauth2/token$|/virtualNetworks/|/networkSecurityGroups/|/locations/\w+/operations/`)

// currentVersions replaces the api-versions of the older recordings, since the emulator takes only the SDK's.
var currentVersions = strings.NewReplacer("=2018-03-01-preview", "=2018-05-01", "=2018-09-01", "=2024-06-01", "=2021-01-01", "=2021-04-01")

// tolerated lists the only differences that are allowed.
var tolerated = []struct {
	version string // of the recorded request; empty for any
	key     *regexp.Regexp
	absent  bool // the recording may lack the key; otherwise only its value may differ
	reason  string
}{
	{"", regexp.MustCompile(`(?i)(etag|internalId|resourceGuid|nextLink)$`), false, "opaque"},
	{"", regexp.MustCompile(`\.message$`), false, "wording is no contract"},
	{"", regexp.MustCompile(`(nameServers\.\d|SOARecord\.host|/NS/@.*nsdname)$`), false, "each zone has its own servers"},
	{"2018-03-01-preview", regexp.MustCompile(`properties\.(targetResource|provisioningState)$`), true, "the preview lacked them"},
	{"2018-09-01", regexp.MustCompile(`properties\.(resolutionPolicy|internalId)$`), true, "came after 2018-09-01"},
}

func TestReplayOfRealTraffic(t *testing.T) {
	dir := os.Getenv("FLEETDNS_TESTDATA")
	if dir == "" {
		return
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join("../../..", dir)
	}
	for name, want := range recordings {
		t.Run(name, func(t *testing.T) {
			exchanges, err := readRecording(filepath.Join(dir, "azure-recordings", name))
			if err != nil {
				t.Fatal(err)
			}
			exchanges = slices.DeleteFunc(exchanges, func(e exchange) bool { return notEmulated.MatchString(e.path()) })
			equal(t, "exchanges compared", replay(t, exchanges), want)
		})
	}
}

func replay(t *testing.T, exchanges []exchange) (compared int) {
	r := start(t, azure.Options{OperationTime: time.Hour, TokenLifetime: 1000 * time.Hour})
	p := principal
	p.Subscriptions = []string{groupOf(exchanges[0]).Subscription}
	r.SetPrincipal(p)
	if exchanges[0].method == http.MethodGet {
		r.seedZone(exchanges)
	}

	etags, operations := map[string]string{}, map[string]string{} // from the recorded ones to the emulator's
	for _, e := range exchanges {
		if strings.Contains(e.url, "/publicIPAddresses/") && e.method != http.MethodGet {
			r.PutPublicIP(groupOf(e), path.Base(e.path()), "")
			continue
		}
		target := currentVersions.Replace(e.url)
		if e.isPoll() {
			target = operations[e.path()]
			if e.status == http.StatusOK {
				r.Advance(time.Hour)
			}
		}
		etag, stale := strings.CutSuffix(e.header.Get("If-Match"), "-foo")
		if etag = etags[etag]; stale {
			etag += "-foo"
		}
		status, header, body := r.send(e.method, target, e.body, "If-Match", etag, "If-None-Match", e.header.Get("If-None-Match"))

		if recorded := e.replyHeader.Get("ETag"); recorded != "" {
			etags[recorded] = header.Get("ETag")
		}
		for _, name := range []string{"Location", "Azure-AsyncOperation"} {
			if recorded := e.replyHeader.Get(name); recorded != "" {
				operations[must(url.Parse(recorded)).Path] = strings.TrimPrefix(header.Get(name), r.ARMURL)
			}
		}
		for _, difference := range differences(e, facts(status, header, body)) {
			t.Errorf("%s %s: %s", e.method, e.url, difference)
		}
		compared++
	}
	return compared
}

func groupOf(e exchange) azure.GroupID {
	segments := strings.Split(e.path(), "/")
	return azure.GroupID{Subscription: segments[2], Name: segments[4]}
}

// seedZone makes the zone of a recording that starts in the middle of its life, from the first full listing.
func (r *rig) seedZone(exchanges []exchange) {
	listing := exchanges[slices.IndexFunc(exchanges, func(e exchange) bool { return path.Base(e.path()) == "recordsets" })]
	zone := azure.ZoneID{Group: groupOf(listing), Name: path.Base(path.Dir(listing.path()))}
	r.PutGroup(zone.Group, "eastus", nil)
	r.PutZone(zone, nil)
	var list struct{ Value []map[string]any }
	if err := json.Unmarshal([]byte(listing.reply), &list); err != nil {
		r.t.Fatal(err)
	}
	for _, set := range list.Value {
		id := set["id"].(string)
		if set["name"] != "@" && !slices.ContainsFunc(exchanges, func(e exchange) bool { return e.path() == id }) {
			r.expect(201, "", "PUT", id+publicVersion, string(must(json.Marshal(set))))
		}
	}
}

// facts lists what a client can see in a reply: its status, which headers it has, and each leaf of its body.
func facts(status int, header http.Header, body string) map[string]string {
	all := map[string]string{"status": strconv.Itoa(status)}
	for _, name := range []string{"ETag", "Location", "Azure-AsyncOperation", "X-Ms-Failure-Cause"} {
		if header.Get(name) != "" {
			all["header "+name] = "present"
		}
	}
	var value any
	if json.Unmarshal([]byte(body), &value) == nil {
		flatten(all, "body", value)
	}
	return all
}

func flatten(into map[string]string, prefix string, value any) {
	children := map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		children = value
	case []any:
		for i, item := range value {
			key := strconv.Itoa(i)
			if resource, ok := item.(map[string]any); ok && resource["id"] != nil {
				key = resource["id"].(string) // the order of a listing is no contract
			}
			children[key] = item
		}
	}
	if len(children) == 0 {
		into[prefix] = string(must(json.Marshal(value)))
	}
	for key, child := range children {
		flatten(into, prefix+"."+key, child)
	}
}

func differences(e exchange, got map[string]string) (list []string) {
	want := facts(e.status, e.replyHeader, e.reply)
	both := maps.Clone(got)
	maps.Copy(both, want)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		if got[key] != want[key] && !isTolerated(e, key, got[key], want[key]) {
			list = append(list, fmt.Sprintf("%s is %q, and was %q in Azure", key, got[key], want[key]))
		}
	}
	return list
}

func isTolerated(e exchange, key, got, want string) bool {
	for _, t := range tolerated {
		if strings.Contains(e.url, "api-version="+t.version) && t.key.MatchString(key) && got != "" && t.absent == (want == "") {
			return true
		}
	}
	return false
}
