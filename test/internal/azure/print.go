package azure

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// Print writes out all groups, zones, records and links, sorted, for a person to read.
func (c *Cloud) Print(w io.Writer) {
	unlock := c.lock()
	groups, zones := c.exportGroups(), c.exportZones()
	unlock()

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, g := range groups {
		fmt.Fprintf(table, "group %s (subscription %s, %s)%s\n", g.ID.Name, g.ID.Subscription, g.Location, formatPairs(g.Tags))
		for _, z := range zones {
			if z.ID.Group == g.ID {
				printZone(table, z)
			}
		}
	}
	_ = table.Flush()
}

func printZone(w io.Writer, z Zone) {
	kind := "public"
	if z.ID.Private {
		kind = "private"
	}
	fmt.Fprintf(w, "  %s zone %s%s\n", kind, z.ID.Name, formatPairs(z.Tags))
	for _, r := range z.Records {
		fmt.Fprintf(w, "    %s\t%d\t%s\t%s%s\n", r.Name, r.TTL, r.Type, strings.Join(r.Values, ", "), formatPairs(r.Metadata))
	}
	for _, l := range z.Links {
		fmt.Fprintf(w, "    link %s to %s%s\n", l.Name, l.VNet, formatPairs(l.Tags))
	}
}

func formatPairs(pairs map[string]string) string {
	if len(pairs) == 0 {
		return ""
	}
	var words []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		words = append(words, key+"="+pairs[key])
	}
	return "  [" + strings.Join(words, " ") + "]"
}
