package azure

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const locksPath = "/providers/Microsoft.Authorization/locks"

// These are the levels of a Lock.
const (
	CanNotDelete = "CanNotDelete"
	ReadOnly     = "ReadOnly"
)

// Lock is a management lock. It covers all below its scope, and keeps what is above from being deleted.
type Lock struct {
	Scope       string // the ARM id of a subscription, group, zone, record set or link
	Name, Level string
}

// TagPolicy is an Azure Policy assignment, which sees each write to a group, zone or link in its subscription.
type TagPolicy struct {
	Subscription, Name string
	// Set is added to the tags of a write, or replaces them. The write is then refused if it lacks a key of Require.
	Set     map[string]string
	Require []string
}

// PutLock adds a lock.
func (c *Cloud) PutLock(l Lock) (remove func()) { return c.locks.add(l) }

// PutPolicy adds a policy.
func (c *Cloud) PutPolicy(p TagPolicy) (remove func()) { return c.policies.add(p) }

// Unregister makes a subscription like a new one, which has not registered Microsoft.Network.
func (c *Cloud) Unregister(subscription string) (register func()) {
	return c.unregistered.add(subscription)
}

func isAtOrBelow(id, scope string) bool {
	return strings.HasPrefix(strings.ToLower(id)+"/", strings.ToLower(scope)+"/")
}

// checkGovernance makes the checks on a write that need only its path. The messages are Azure's own, since clients go by them.
func (c *Cloud) checkGovernance(r *call) *problem {
	if !r.IsWrite() {
		return nil
	}
	deletes, operation := r.Method == http.MethodDelete, "write"
	if deletes {
		operation = "delete"
	}
	for _, l := range c.locks.all() {
		if isAtOrBelow(r.Path, l.Scope) && (deletes || l.Level == ReadOnly) || deletes && isAtOrBelow(l.Scope, r.Path) {
			return gatewayError(http.StatusConflict, "ScopeLocked",
				"The scope '%s' cannot perform %s operation because following scope(s) are locked: '%s'. Please remove the lock and try again.",
				r.Path, operation, l.Scope)
		}
	}
	for _, subscription := range c.unregistered.all() {
		if r.Method == http.MethodPut && r.route.api != resourcesAPI && strings.EqualFold(*subscription, r.zoneID.Group.Subscription) {
			return gatewayError(http.StatusConflict, "MissingSubscriptionRegistration", "The subscription is not registered to use namespace 'Microsoft.Network'.")
		}
	}
	return nil
}

func (c *Cloud) listLocks(r *call) reply {
	scope, found := r.Path[:len(r.Path)-len(locksPath)], map[string]*Lock{}
	for _, l := range c.locks.all() {
		if isAtOrBelow(scope, l.Scope) || isAtOrBelow(l.Scope, scope) {
			found[l.Scope+l.Name] = l
		}
	}
	return page(c, r, found, func(l *Lock) object {
		return object{"id": l.Scope + locksPath + "/" + l.Name, "name": l.Name, "properties": object{"level": l.Level}}
	})
}

// applyPolicies changes the tags of a write, or refuses it. A PATCH without tags leaves them as they are.
func (c *Cloud) applyPolicies(r *call, tags *map[string]string) *problem {
	if r.Method == http.MethodPatch && *tags == nil {
		return nil
	}
	for _, policy := range c.policies.all() {
		if !strings.EqualFold(policy.Subscription, r.zoneID.Group.Subscription) {
			continue
		}
		*tags = orEmpty(*tags)
		maps.Copy(*tags, policy.Set)
		for _, key := range policy.Require {
			if !containsFold(slices.Collect(maps.Keys(*tags)), key) {
				id := fmt.Sprintf("/subscriptions/%s/providers/Microsoft.Authorization/policyAssignments/1", policy.Subscription)
				return gatewayError(http.StatusForbidden, "RequestDisallowedByPolicy",
					`Resource '%s' was disallowed by policy. Policy identifiers: '[{"policyAssignment":{"name":%q,"id":%q}}]'.`,
					r.Path[strings.LastIndex(r.Path, "/")+1:], policy.Name, id)
			}
		}
	}
	return nil
}
