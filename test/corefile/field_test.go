package corefile

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// fieldReports holds what -validate must say of the collected files that are not sound, by the number that starts their names.
// It must pass all the others. The files name real resolvers, so no test serves them.
var fieldReports = map[string]struct {
	status int
	report string
}{
	"03": {1, ":7: error: unknown directive"},
	"08": {0, ":62: warning: forward: __PILLAR__CLUSTER__DNS__ looks like a placeholder"},
	"10": {0, ":12: warning: forward: 192.168.xxx.xxx looks like a placeholder"},
	"11": {1, `:73: error: the brace in "}STUBDOMAINS" is glued`},
	"22": {1, `:3: error: unknown directive "."; it looks like a server block`},
	"23": {1, `:3: error: the brace in "example.com{" is glued`},
	"24": {1, `:2: error: unknown directive "proxy"; CoreDNS has removed this plugin`},
	"25": {1, `:3: error: unknown directive "alternate"; it is an external plugin`},
	"26": {1, ":6: error: kubernetes: unknown property 'upstream'; CoreDNS has removed this option"},
	"28": {1, ":13: error: the manifest is not valid YAML"},
}

var hasRecords = regexp.MustCompile(`(?m)^ +kubernetes `)

func TestFilesAsPeopleKeepThem(t *testing.T) {
	t.Parallel()
	for _, path := range append(e2e.SharedData(t, "field/corefiles/*"), "testdata/bundle.yaml") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			number, _, _ := strings.Cut(filepath.Base(path), "-")
			want, original := fieldReports[number], e2e.ReadFile(t, path)
			e2e.RunTool(t, ".", "", "-validate", "-conf", path).Expect(t, want.status, want.report)

			converted := e2e.RunTool(t, ".", "", "-convert", "-conf", path)
			if want.status != 0 {
				// It may mend the file, but must never print another that is broken.
				if converted.Stdout != original {
					e2e.MustRun(t, "-validate", converted.Stdout)
				}
				return
			}
			ours := converted.Expect(t, 0).Stdout
			if strings.Contains(ours, " clusterrecords ") != hasRecords.MatchString(original) {
				t.Errorf("the wrong plugins are in place:\n%s", ours)
			}
			if again := e2e.MustRun(t, "-convert", ours).Stdout; again != ours {
				t.Errorf("a second -convert gives\n%s", again)
			}
			expectWayBack(t, original, e2e.MustRun(t, "-revert", ours).Stdout)
		})
	}
}
