package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/object"
)

// The keys of a mark. This is a stored format, which every later release must read: see the README.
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
type ClusterKey = object.Key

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

func isMarkKey(key string) bool {
	return slices.Contains([]string{formatKey, ownerKey, clusterKey, zoneKey}, strings.ToLower(key))
}

// with returns a copy that bears the mark in place of any other, and keeps all else.
func (l Labels) with(mark Mark) Labels {
	marked := l.unmarked()
	marked[formatKey], marked[ownerKey], marked[clusterKey] = markFormat, mark.Owner, mark.Cluster.String()
	if mark.Zone != "" {
		marked[zoneKey] = mark.Zone
	}
	return marked
}

// holder says who has a resource that is not the claimant's.
func (l Labels) holder() string {
	if mark, ok := l.Mark(); ok {
		return fmt.Sprintf("belongs to Cluster %s of owner %s", mark.Cluster, mark.Owner)
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(l)), isMarkKey) {
		return "has a mark that this release cannot read"
	}
	return "is someone else's: it has no mark"
}

// Claim is who plans, and for which Cluster.
type Claim struct {
	Owner   string
	Cluster ClusterKey
	// Adopt allows marking what has no mark, under the rules for each resource.
	Adopt bool
	// Former are the owners whose marks count as Owner's, and are rewritten.
	Former []string
	// Tagging goes on the groups, zones and links that bear the mark.
	Tagging Tagging
}

func (c Claim) mark() Mark { return c.markFor(c.Cluster) }

func (c Claim) markFor(cluster ClusterKey) Mark { return Mark{Owner: c.Owner, Cluster: cluster} }

// standing is how a resource relates to a Claim.
type standing int

const (
	unmarked  standing = iota
	mine               // of this owner and Cluster
	inherited          // of a former owner, and this Cluster
	sibling            // of this owner or a former one, and another Cluster
	foreign
)

func (c Claim) standing(labels Labels) standing {
	mark, readable := labels.Mark()
	switch {
	case !readable && !slices.ContainsFunc(slices.Collect(maps.Keys(labels)), isMarkKey):
		return unmarked
	case !readable || mark.Owner != c.Owner && !slices.Contains(c.Former, mark.Owner):
		return foreign
	case mark.Cluster != c.Cluster:
		return sibling
	case mark.Owner != c.Owner:
		return inherited
	default:
		return mine
	}
}

// Owns reports whether the claimant may change and delete what has the labels.
func (c Claim) Owns(labels Labels) bool {
	standing := c.standing(labels)
	return standing == mine || standing == inherited
}

// isOthers reports whether the labels bear a mark that is not the claimant's.
func (c Claim) isOthers(labels Labels) bool {
	return !c.Owns(labels) && c.standing(labels) != unmarked
}
