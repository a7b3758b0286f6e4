package plan

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	// taggedKey holds a digest of the key and the value of each tag that was set, as "KEY:VALUE,...". A tag is written only
	// when its digest changes, so what a policy makes of it is never undone. The keys themselves would not fit in a value.
	taggedKey = keyPrefix + "tagged"

	// These are Azure's limits. The first is for zones and links.
	maxDNSTags, maxGroupTags = 15, 50

	// MaxTags is how many tags fit on a zone beside the three keys of a mark and taggedKey.
	MaxTags = maxDNSTags - 4
)

var dnsTagKeyForm = regexp.MustCompile(`^[A-Za-z_][-\w.]*$`)

// CheckDNSTag returns an error unless a zone may be given the tag.
func CheckDNSTag(key, value string) error {
	if err := CheckTag(key, value); err != nil {
		return err
	}
	switch {
	case !dnsTagKeyForm.MatchString(key):
		return fmt.Errorf("%q cannot be the key of a zone's tag: use ASCII letters, digits, dots, hyphens and underscores, and start with a letter", key)
	case strings.HasPrefix(strings.ToLower(key), capzTagPrefix):
		return fmt.Errorf("the tag %s would say that the zone is CAPZ's", key)
	}
	return nil
}

// Tagging is the tags for all that is created for a Cluster.
type Tagging struct {
	// keys are those of tags, with the ones that matter most first.
	keys []string
	tags Labels
}

// NewTagging lays an AzureCluster's additionalTags over the option's tags, which are valid. It tells of each that it leaves out.
func NewTagging(option, additional Labels) (t Tagging, notices []Problem) {
	t.keys, t.tags = slices.Sorted(maps.Keys(option)), Labels{}
	maps.Copy(t.tags, option)
	for _, key := range slices.Sorted(maps.Keys(additional)) {
		known := slices.IndexFunc(t.keys, func(other string) bool { return strings.EqualFold(other, key) })
		switch err := CheckDNSTag(key, additional[key]); {
		case err != nil:
			notices = append(notices, Kept.With("a tag in additionalTags is left out: %.400v", err))
		case known >= 0:
			t.tags[t.keys[known]] = additional[key]
		case len(t.keys) == MaxTags:
			return t, append(notices, Kept.With("the tags in additionalTags from %s on are left out: a zone has room for %d", key, MaxTags))
		default:
			t.keys, t.tags[key] = append(t.keys, key), additional[key]
		}
	}
	return t, notices
}

// without returns the Tagging less the keys of the labels.
func (t Tagging) without(labels Labels) Tagging {
	t.keys = slices.DeleteFunc(slices.Clone(t.keys), labels.has)
	return t
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:4])
}

func tagDigest(key, value string) string { return digest(strings.ToLower(key)) + ":" + digest(value) }

// retagging is what has changed in a Tagging since a resource was last tagged.
type retagging struct {
	// set holds taggedKey too, unless no tag is left, and then removed does.
	set, removed Labels
	// leftOut are the keys for which others' tags leave no room.
	leftOut []string
	changed bool
}

// compare is for a resource that has the labels, and room for so many.
func (t Tagging) compare(actual Labels, limit int) retagging {
	r := retagging{set: Labels{}, removed: Labels{}}
	before := actual.get(taggedKey)
	for key, value := range actual {
		isWanted := slices.ContainsFunc(t.keys, func(other string) bool { return strings.EqualFold(other, key) })
		if !isWanted && strings.Contains(before, tagDigest(key, value)) {
			r.removed[key] = value
		}
	}

	count := len(actual) - len(r.removed)
	if !actual.has(taggedKey) {
		count++
	}
	var digests []string
	for _, key := range t.keys {
		entry := tagDigest(key, t.tags[key])
		if !strings.Contains(before, entry) {
			grown := count
			if !actual.has(key) {
				grown++
			}
			if grown > limit {
				r.leftOut = append(r.leftOut, key)
				continue
			}
			count, r.set[key] = grown, t.tags[key]
		}
		digests = append(digests, entry)
	}

	slices.Sort(digests)
	after := strings.Join(digests, ",")
	if r.changed = after != before; r.changed && after == "" {
		r.removed[taggedKey] = before
	} else if r.changed {
		r.set[taggedKey] = after
	}
	return r
}

func (r retagging) after(actual Labels) Labels {
	labels := actual.without(slices.AppendSeq(slices.Collect(maps.Keys(r.removed)), maps.Keys(r.set))...)
	maps.Copy(labels, r.set)
	return labels
}

// markAndTag returns the labels of a zone or link with the Cluster's mark and tags, so that a policy lets the write through.
func (c Planner) markAndTag(actual Labels) Labels {
	marked := actual.with(c.mark())
	return c.Tagging.compare(marked, maxDNSTags).after(marked)
}

// needsTags reports whether a zone or link of the Cluster's was tagged otherwise than is now wanted.
func (c Planner) needsTags(actual Labels) bool {
	return c.ownership(actual) == mine && c.Tagging.compare(actual, maxDNSTags).changed
}

// TagZone plans the tags of a zone.
func (c Planner) TagZone(zone Zone) (plan Plan) {
	if c.needsTags(zone.Labels) {
		plan.Extras = append(plan.Extras, c.markAndTagZone(zone))
	}
	if keys := c.Tagging.compare(zone.Labels, maxDNSTags).leftOut; len(keys) > 0 && c.ownership(zone.Labels) == mine {
		plan.notice("%s lacks the tags %s: Azure allows it %d", zone.ID.describe(), strings.Join(keys, ", "), maxDNSTags)
	}
	return plan
}

// TagGroup plans the tags of a resource group that the Cluster created. It leaves the tags from annotations to Tags.
func (c Planner) TagGroup(group Group, annotated Labels) (plan Plan) {
	if !c.Created(group) {
		return plan
	}
	r := c.Tagging.without(annotated).compare(group.Labels, maxGroupTags)
	maps.DeleteFunc(r.removed, func(key, _ string) bool { return annotated.has(key) })
	plan.retag(TagChange{group.ID, r.removed, true}, TagChange{group.ID, r.set, false})
	return plan
}
