package azure

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

const (
	locksPath    = "/providers/Microsoft.Authorization/locks"
	locksVersion = "2016-09-01"
)

// lockedScope finds the first locked scope in Azure's message, which does not say what the lock is called.
var lockedScope = regexp.MustCompile(`are locked: '(/subscriptions/[-\pL\pN_().*@/]+)`)

type armID string

func (id armID) String() string { return string(id) }

// describeLock names the locks behind a refusal. If they cannot be read, it says where they are.
func (c *sdkClient) describeLock(ctx context.Context, err error) (description string, found bool) {
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return "", false
	}
	match := lockedScope.FindStringSubmatch(messageOf(refusal.RawResponse))
	if match == nil {
		return "", false
	}
	scope := match[1]

	var list struct {
		Value []struct {
			ID, Name   string
			Properties struct{ Level string }
		}
	}
	_ = c.get(listLocks.on(ctx, armID(scope)), scope+locksPath, locksVersion, &list) // without it, the scope must do
	var names []string
	for _, lock := range list.Value {
		// The list also has the locks above and below the scope.
		if strings.EqualFold(lock.ID, scope+locksPath+"/"+lock.Name) {
			names = append(names, fmt.Sprintf("%q (%s)", lock.Name, lock.Properties.Level))
		}
	}
	if len(names) == 0 {
		return "a lock on " + scope, true
	}
	slices.Sort(names)
	return "the lock " + errtext.Stable(strings.Join(names, " and ")) + " on " + scope, true
}
