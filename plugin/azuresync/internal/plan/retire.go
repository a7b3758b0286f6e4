package plan

import "time"

const (
	// RetiredKey is the tag of a resource group that was found empty when its Cluster went. Its value says when.
	RetiredKey = keyPrefix + "retired"

	// listingLag is longer than Azure's listing of a group has been reported to lag, which is 18 minutes.
	// Deleting a group deletes all in it, so one empty listing is not enough to go by.
	listingLag = 30 * time.Minute
)

// Retire plans the clean-up of a resource group of the claimant's making, which is listed with so many resources.
func (c Claim) Retire(group Group, resources int, now string) (plan Plan) {
	switch {
	case !c.Created(group):
	case resources > 0:
		plan = group.Reprieve()
		plan.notice("resource group %s is kept: it holds %d other resources", group.ID, resources)
	case !group.Labels.has(RetiredKey):
		plan.add(TagChange{Group: group.ID, Tags: Labels{RetiredKey: now}})
	}
	return plan
}

// DeletableAt returns when a listing of a retired group shows all that it held when it was retired.
func (g Group) DeletableAt() (at time.Time, retired bool) {
	at, err := time.Parse(time.RFC3339, g.Labels.get(RetiredKey))
	return at.Add(listingLag), err == nil
}

// Reprieve plans that a group is not deleted after all, if it was retired.
func (g Group) Reprieve() (plan Plan) {
	if when, retired := g.Labels.lookup(RetiredKey); retired {
		plan.add(TagChange{Group: g.ID, Tags: Labels{RetiredKey: when}, Remove: true})
	}
	return plan
}

// RemoveGroup plans the end of a retired group, which is listed with so many resources once it is deletable.
func (c Claim) RemoveGroup(group Group, resources int) (plan Plan) {
	if c.Created(group) && resources == 0 {
		plan.add(GroupChange{Old: &group})
		return plan
	}
	return c.Retire(group, resources, "")
}
