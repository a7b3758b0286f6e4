package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// tagListKey, with a number from 1, lists the keys of the tags that came from annotations.
	// It is how such a tag is told from anyone else's once its annotation has gone.
	tagListKey = keyPrefix + "tags_"
	// taggerKey says whose the list is, as "OWNER NAMESPACE/NAME". The group itself may have another mark, or none.
	taggerKey = tagListKey + "of"

	// retiredKey is on a resource group that looked empty when its Cluster went, for a person to act on. Its value says when.
	retiredKey = keyPrefix + "retired"

	maxTagValue = 256
)

// CheckTag returns an error unless an annotation may set the tag.
func CheckTag(key, value string) error {
	switch {
	case key == "" || len(key) > maxTagValue || strings.ContainsAny(key, `<>%&\?/,`):
		return fmt.Errorf("%.300q cannot be the key of a tag", key)
	case strings.HasPrefix(strings.ToLower(key), keyPrefix):
		return fmt.Errorf("tags that start with %s are reserved", keyPrefix)
	case utf8.RuneCountInString(value) > maxTagValue:
		return fmt.Errorf("the value of tag %s is longer than %d characters", key, maxTagValue)
	}
	return nil
}

// NewGroup returns the change that creates a resource group.
func (c Planner) NewGroup(id GroupID, location string, tags Labels) GroupCreation {
	labels := tags.with(c.mark())
	maps.Copy(labels, c.tagList(slices.Collect(maps.Keys(tags))))
	labels = c.Tagging.without(tags).compare(labels, maxGroupTags).after(labels)
	return GroupCreation{Group{ID: id, Location: location, Labels: labels}}
}

// Tags plans a resource group's tags. In a group that the Cluster did not create, it changes only tags that it set.
func (c Planner) Tags(group Group, wanted Labels) (plan Plan) {
	tagger, tagged := group.Labels.lookup(taggerKey)
	owner, cluster, _ := strings.Cut(tagger, " ")
	if tagged && !c.Owns(Labels{formatKey: markFormat, ownerKey: owner, clusterKey: cluster}) {
		if len(wanted) > 0 {
			plan.report(Conflict, "the tags of resource group %s are kept for someone else, %s", group.ID.Name, tagger)
		}
		return plan
	}
	listed, oldList := Labels{}, Labels{}
	for key, value := range group.Labels {
		if !tagged || !strings.HasPrefix(strings.ToLower(key), tagListKey) {
			continue
		}
		if oldList[key] = value; !strings.EqualFold(key, taggerKey) {
			for key := range strings.SplitSeq(value, ",") {
				listed[key] = ""
			}
		}
	}

	var keys []string
	set := Labels{}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		value, present := group.Labels.lookup(key)
		_, isListed := listed.lookup(key)
		equal := present && value == wanted[key]
		switch {
		case !present || isListed || c.Owns(group.Labels) || equal && c.Adopt:
			keys = append(keys, key)
			if !equal {
				set[key] = wanted[key]
			}
		case !equal:
			plan.report(Conflict, "the tag %s of resource group %s was set by someone else", key, group.ID.Name)
		}
	}
	newList := c.tagList(keys)
	for key, value := range newList {
		if group.Labels.get(key) != value {
			set[key] = value
		}
	}

	stale := Labels{}
	for key := range listed {
		_, isWanted := wanted.lookup(key)
		// TagGroup overwrites such a tag. A policy that requires it would refuse its removal.
		goesToOption := c.Created(group) && c.Tagging.tags.has(key)
		if value, present := group.Labels.lookup(key); present && !isWanted && !goesToOption {
			stale[key] = value
		}
	}
	maps.DeleteFunc(oldList, func(key, _ string) bool { return newList.get(key) != "" })

	// In this order the list covers every tag of ours, wherever the work is cut short.
	plan.retag(TagChange{group.ID, stale, true}, TagChange{group.ID, set, false}, TagChange{group.ID, oldList, true})
	return plan
}

func (p *Plan) retag(changes ...TagChange) {
	for _, change := range changes {
		if len(change.Tags) > 0 {
			p.add(change)
		}
	}
}

func (c Planner) tagList(keys []string) Labels {
	list := Labels{}
	if len(keys) > 0 {
		list[taggerKey] = c.Owner + " " + c.Cluster.String()
	}
	n := 0
	for _, key := range slices.Sorted(slices.Values(keys)) {
		last := tagListKey + strconv.Itoa(n)
		if n > 0 && len(list[last])+len(",")+len(key) <= maxTagValue {
			list[last] += "," + key
		} else {
			n++
			list[tagListKey+strconv.Itoa(n)] = key
		}
	}
	return list
}

// Created reports whether the Cluster made the group. Groups are never adopted, even from a former owner.
func (c Planner) Created(group Group) bool { return c.ownership(group.Labels) == mine }

// Retire plans the clean-up of a resource group of the Cluster's making, which is listed with so many resources.
func (c Planner) Retire(group Group, resources int, now string) (plan Plan) {
	switch {
	case !c.Created(group):
	case resources > 0:
		plan = group.Reinstate()
		plan.notice("resource group %s is not retired: it holds %d other resources", group.ID, resources)
	case !group.Labels.has(retiredKey):
		plan.add(TagChange{Group: group.ID, Tags: Labels{retiredKey: now}})
	}
	return plan
}

// Reinstate plans that a group which is in use is not retired.
func (g Group) Reinstate() (plan Plan) {
	if when, retired := g.Labels.lookup(retiredKey); retired {
		plan.add(TagChange{Group: g.ID, Tags: Labels{retiredKey: when}, Remove: true})
	}
	return plan
}
