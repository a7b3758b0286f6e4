package plan

import "slices"

// leadsSomewhere reports whether an alias, followed through the zone as the plan will leave it, reaches an
// address or another zone. A name with no record does neither: the wildcard would catch it, and may lead back.
func (d *zoneDiff) leadsSomewhere(want Want) bool {
	visited := []string{want.Name}
	for alias := want.Alias; ; {
		name, inside := Relative(alias, d.zone.Name)
		if !inside {
			return true
		}
		if slices.Contains(visited, name) {
			return false
		}
		visited = append(visited, name)

		next, exists := d.aliasAfter(name)
		if !exists || next == "" {
			return exists
		}
		alias = next
	}
}

// aliasAfter returns whether a name will give an address, and its alias if that is through a CNAME.
func (d *zoneDiff) aliasAfter(name string) (alias string, exists bool) {
	want, wanted := d.wish.find(name)
	_, hasHeir := d.heirOf(name)
	for _, record := range d.at(name) {
		replaced := d.Owns(record.Labels) && (want.Known() || !wanted && !hasHeir && !d.wish.Partial)
		switch {
		case replaced || record.isVacant() || !record.givesAddress():
		case record.Type == CNAME && len(record.Values) > 0:
			return Fold(record.Values[0]), true
		default:
			return "", true
		}
	}
	return want.Alias, want.Known()
}
