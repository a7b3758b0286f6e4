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
func (c Claim) NewGroup(id GroupID, location string, tags Labels) GroupChange {
	labels := tags.with(c.mark())
	maps.Copy(labels, c.tagList(slices.Collect(maps.Keys(tags))))
	labels = c.Tagging.without(tags).compare(labels, maxGroupTags).after(labels)
	return GroupChange{New: &Group{ID: id, Location: location, Labels: labels}}
}

// Tags plans a resource group's tags. In a group that the claimant did not create, it changes only tags that it set.
func (c Claim) Tags(group Group, wanted Labels) (plan Plan) {
	tagger, tagged := group.Labels.lookup(taggerKey)
	if tagged && tagger != c.tagger(c.Owner) && !slices.ContainsFunc(c.Former, func(owner string) bool { return tagger == c.tagger(owner) }) {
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
	for _, change := range []TagChange{{group.ID, stale, true}, {group.ID, set, false}, {group.ID, oldList, true}} {
		if len(change.Tags) > 0 {
			plan.add(change)
		}
	}
	return plan
}

func (c Claim) tagger(owner string) string { return owner + " " + c.Cluster.String() }

func (c Claim) tagList(keys []string) Labels {
	list := Labels{}
	if len(keys) > 0 {
		list[taggerKey] = c.tagger(c.Owner)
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

// Created reports whether the claimant made the group. Groups are never adopted, even from a former owner.
func (c Claim) Created(group Group) bool { return c.standing(group.Labels) == mine }
