package reconcile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// checkOrphan reports a delegation whose Cluster has vanished. That Cluster may be
// alive under another management cluster, so the delegation goes only once its zone has.
type checkOrphan struct{}

func (checkOrphan) run(p *pass) error {
	key := p.tracker.key
	if _, err := p.fleet.Reread(p.ctx, key, nil); !errors.Is(err, capi.ErrAbsent) {
		// The watch is behind, or the API server cannot say.
		return capi.ErrOvertaken
	}
	p.orphan = true
	parent := p.base.cached(key.Name)
	id, named := p.claim.DelegatedZone(parent)
	if !named || !p.isGone(id) {
		p.notices = []string{fmt.Sprintf("the delegation of %s is an orphan: Cluster %s no longer exists. It stays until its zone is known to be gone",
			p.base.id.FQDN(key.Name), key)}
		return nil
	}
	if err := p.delegate(nil, p.claim.Undelegate(parent)); err != nil {
		p.notices = []string{fmt.Sprintf("the delegation of %s is an orphan whose zone is gone, and cannot be removed: %v", p.base.id.FQDN(key.Name), err)}
		return err
	}
	p.orphan = p.cfg.DryRun
	return nil
}

// wasDeniedWhatIsGone is for a zone that an earlier identity made. The present one may get 403 whether or not it exists.
func (p *pass) wasDeniedWhatIsGone(err error, id plan.ZoneID) bool {
	return azure.KindOf(err) == azure.Denied && p.isGone(id)
}

// isGone reports whether Azure answers 404 for a zone. The identity that made it is
// not known any more, so it tries those that are likely to have rights there.
func (p *pass) isGone(id plan.ZoneID) bool {
	subscription := id.Group.Subscription
	clients := []func() (*azure.Client, error){
		func() (*azure.Client, error) {
			p.mu.Lock()
			access, found := p.proven[strings.ToLower(subscription)]
			p.mu.Unlock()
			if !found {
				return nil, errors.ErrUnsupported
			}
			return p.client(access)
		},
		func() (*azure.Client, error) {
			access, err := p.cfg.DefaultAccess(p.fleet.Snapshot())
			if err != nil {
				p.retry = p.retry || errors.Is(err, capi.ErrNotSynced)
				return nil, err
			}
			access.Subscription = subscription
			return p.client(access)
		},
		func() (*azure.Client, error) { return p.baseClientIn(subscription) },
	}
	for _, connect := range clients {
		client, err := connect()
		if err == nil {
			if _, err = client.Zone(p.ctx, id); err == nil || azure.KindOf(err) == azure.Missing {
				return err != nil
			}
		}
	}
	return false
}
