package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The keys of a mark. This is a stored format, which every later release must read: see docs/azure-records.md.
// Azure drops some metadata keys in silence, so they keep to lower-case letters and the underscore.
const (
	keyPrefix  = "fleetdns_"
	formatKey  = keyPrefix + "format"
	ownerKey   = keyPrefix + "owner"
	clusterKey = keyPrefix + "cluster"
	zoneKey    = keyPrefix + "zone"

	markFormat = "1"
)

const capzTagPrefix = "sigs.k8s.io_cluster-api-provider-azure_cluster_"

// Labels are a resource's tags, or a record's metadata. Azure ignores the case of their keys.
type Labels map[string]string

func (l Labels) lookup(key string) (string, bool) {
	for candidate, value := range l {
		if strings.EqualFold(candidate, key) {
			return value, true
		}
	}
	return "", false
}

func (l Labels) get(key string) string {
	value, _ := l.lookup(key)
	return value
}

func (l Labels) has(key string) bool {
	_, found := l.lookup(key)
	return found
}

func (l Labels) hasPrefix(prefix string) bool {
	for key := range l {
		if strings.HasPrefix(strings.ToLower(key), prefix) {
			return true
		}
	}
	return false
}

// ClusterKey names a Cluster. Its UID would not do, since "clusterctl move" changes that.
type ClusterKey struct{ Namespace, Name string }

func (k ClusterKey) String() string { return k.Namespace + "/" + k.Name }

// Mark says for whom a resource was made.
type Mark struct {
	Owner   string
	Cluster ClusterKey
	// Zone is the ARM id of the zone that a delegation leads to.
	Zone string
}

// Mark returns the mark, if there is a whole one in a format that this release knows.
func (l Labels) Mark() (Mark, bool) {
	namespace, name, _ := strings.Cut(l.get(clusterKey), "/")
	mark := Mark{Owner: l.get(ownerKey), Cluster: ClusterKey{Namespace: namespace, Name: name}, Zone: l.get(zoneKey)}
	return mark, l.get(formatKey) == markFormat && mark.Owner != "" && namespace != "" && name != ""
}

var markKeys = []string{formatKey, ownerKey, clusterKey, zoneKey}

func (l Labels) hasMarkKey() bool { return slices.ContainsFunc(markKeys, l.has) }

// with returns a copy that bears the mark in place of any other, and keeps all else.
func (l Labels) with(mark Mark) Labels {
	marked := l.unmarked()
	marked[formatKey], marked[ownerKey], marked[clusterKey] = markFormat, mark.Owner, mark.Cluster.String()
	if mark.Zone != "" {
		marked[zoneKey] = mark.Zone
	}
	return marked
}

// describeOwner says who has a resource that is not the Cluster's.
func (l Labels) describeOwner() string {
	if mark, ok := l.Mark(); ok {
		return fmt.Sprintf("belongs to Cluster %s of owner %s", mark.Cluster, mark.Owner)
	}
	if l.hasMarkKey() {
		return "has a mark that this release cannot read"
	}
	return "is someone else's: it has no mark"
}

// Planner plans for one Cluster of one owner.
type Planner struct {
	Owner   string
	Cluster ClusterKey
	// Adopt allows marking what has no mark, under the rules for each resource.
	Adopt bool
	// Former are the owners whose marks count as Owner's, and are rewritten.
	Former []string
	// Namesakes are the Clusters of the same name in other namespaces, whether or not this owner handles them.
	Namesakes []Namesake
	// Deleting says that the Cluster itself is being deleted. Its infrastructure object does not count.
	Deleting bool
	// Tagging goes on the groups, zones and links that bear the mark.
	Tagging Tagging
}

func (c Planner) mark() Mark { return c.markFor(c.Cluster) }

func (c Planner) markFor(cluster ClusterKey) Mark { return Mark{Owner: c.Owner, Cluster: cluster} }

// ownership is how a resource relates to a Planner.
type ownership int

const (
	unmarked  ownership = iota
	mine                // of this owner and Cluster
	inherited           // of this Cluster, under a former owner or in a former namespace
	sibling             // of this owner or a former one, and another Cluster
	foreign
)

func (c Planner) ownership(labels Labels) ownership {
	mark, readable := labels.Mark()
	exists := slices.ContainsFunc(c.Namesakes, func(n Namesake) bool { return n.Cluster == mark.Cluster })
	switch {
	case !readable && !labels.hasMarkKey():
		return unmarked
	case !readable || mark.Owner != c.Owner && !slices.Contains(c.Former, mark.Owner):
		return foreign
	case mark.Owner == c.Owner && mark.Cluster == c.Cluster:
		return mine
	case mark.Cluster == c.Cluster, c.Adopt && mark.Cluster.Name == c.Cluster.Name && !exists:
		return inherited
	}
	return sibling
}

// Owns reports whether the Cluster may change and delete what has the labels.
func (c Planner) Owns(labels Labels) bool {
	whose := c.ownership(labels)
	return whose == mine || whose == inherited
}

// isOthers reports whether the labels bear a mark that is not the Cluster's.
func (c Planner) isOthers(labels Labels) bool {
	return !c.Owns(labels) && c.ownership(labels) != unmarked
}

// vacantKey takes the place of the mark on a record or zone that a lock kept from being deleted. Any Cluster may use that again.
const vacantKey = keyPrefix + "vacant"

func (l Labels) vacated() Labels {
	labels := l.unmarked()
	labels[vacantKey] = markFormat
	return labels
}

// unmarked returns a copy with no mark, nor the key that stands in for one.
func (l Labels) unmarked() Labels { return l.without(markKeys...).without(vacantKey) }

func (l Labels) without(keys ...string) Labels {
	labels := Labels{}
	for key, value := range l {
		if !slices.ContainsFunc(keys, func(other string) bool { return strings.EqualFold(key, other) }) {
			labels[key] = value
		}
	}
	return labels
}

func (l Labels) isVacant() bool {
	return l.get(vacantKey) == markFormat && !l.hasMarkKey()
}

// isVacant is false once someone has put data into the record.
func (r Record) isVacant() bool { return len(r.Values) == 0 && r.Labels.isVacant() }

// MayEmpty reports whether Emptying will do for a change that a lock forbids. It will not where a record must make room for another.
func (c RecordChange) MayEmpty() bool { return c.Old != nil && c.New == nil && !c.MakesRoom }

// Emptying returns the update that leaves a record set with no records and no mark.
func (c RecordChange) Emptying() RecordChange {
	c.New = new(*c.Old)
	c.New.Values, c.New.Labels = nil, c.Old.Labels.vacated()
	return c
}

// Vacate returns the change that gives up a zone which a lock keeps.
func Vacate(zone Zone) ZoneChange { return relabelZone(zone, zone.Labels.vacated()) }

func (l Labels) describe() string {
	var tags []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		tags = append(tags, fmt.Sprintf("%s=%q", key, l[key]))
	}
	return strings.Join(tags, " ")
}

// except returns the tags, other than our own keys, that the others lack or have with another value.
func (l Labels) except(others Labels) Labels {
	rest := maps.Clone(l)
	maps.DeleteFunc(rest, func(key, value string) bool {
		other, found := others.lookup(key)
		return found && other == value || strings.HasPrefix(strings.ToLower(key), keyPrefix)
	})
	return rest
}
