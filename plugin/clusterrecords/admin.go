package clusterrecords

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/apiwatch"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/manifests"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

// watchGap is longer than it takes to replace a watch that has ended on time.
const watchGap = 2 * time.Second

func init() { oncall.Plugins = append(oncall.Plugins, forAdmin{}) }

type forAdmin struct{ oncall.KeepsNothing }

// Report implements oncall.Plugin.
func (forAdmin) Report(status *api.Status) {
	for _, s := range stanzas.All() {
		view, _ := s.view()
		age, doubt := s.freshness()
		records := api.Records{
			Zone: s.zone(), Synced: s.confirmed(), AgeSeconds: age.Round(time.Second).Seconds(), Snapshot: api.SnapshotOff,
			Services: view.Count(index.Services), EndpointSlices: view.Count(index.Slices),
		}
		switch saver := s.plan.saver; {
		case view.Restored():
			records.Snapshot = api.SnapshotServing
		case saver != nil && saver.Failing():
			records.Snapshot = api.SnapshotFailing
			status.Problemf("The snapshot %s cannot be written, so a restart in an outage would have no answers; the log says why.", s.plan.file.Path)
		case saver != nil:
			records.Snapshot = api.SnapshotKept
		}
		if status.Records = append(status.Records, records); doubt != "" {
			status.Problemf("%s", doubt)
		}
	}
}

// freshness returns how old the stanza's data may be, and a sentence on why it is not current, or "".
func (s *stanza) freshness() (age time.Duration, doubt string) {
	cause := "the first list is still under way"
	switch source := s.own.store.source.(type) {
	case *apiwatch.Source:
		if age = source.OutOfReach(s.own.needs); age < watchGap {
			age = 0
		}
		cause = cmp.Or(source.Trouble(s.own.needs), cause)
	case *manifests.Source:
		if broken := source.Broken(); broken > 0 {
			return 0, fmt.Sprintf("%d of the manifests for %s cannot be read, so their last good data is served; the log names them.", broken, s.zone())
		}
	}

	switch view, synced := s.view(); {
	case view.Restored():
		age = ageOf(view.Snapshot)
		doubt = fmt.Sprintf("The data of %s is a snapshot that is %s old: %s.", s.zone(), age.Round(time.Second), cause)
	case !synced:
		doubt = fmt.Sprintf("The data of %s has not synced, so its names get SERVFAIL: %s.", s.zone(), cause)
	case s.current.Load() != s.own:
		doubt = fmt.Sprintf("The data of %s is that from before the last reload: %s.", s.zone(), cause)
	case age > 0:
		doubt = fmt.Sprintf("The data of %s has had no changes from the API server for %s: %s.", s.zone(), age.Round(time.Second), cause)
	}
	return age, doubt
}

// explain gives admin the reason for a name's answer, if it has asked. node is nil while the data is not complete.
func (s *stanza) explain(ctx context.Context, r *dns.Msg, view answer.View, name *answer.Name, node *answer.Node) {
	say := oncall.ExplainerOf(ctx)
	if say == nil {
		return
	}
	if _, doubt := s.freshness(); doubt != "" {
		say(doubt)
	}
	if node == nil {
		return
	}
	say(view.Explain(r, *name, func(kind index.Kind, key index.Key) string { return s.whyAbsent(ctx, kind, key) }))
	entry := view.Local.Service(index.Key{Namespace: name.Namespace, Name: name.Service})
	if selector := s.cfg.selectors.For(index.Slices); !selector.Empty() && entry != nil && !entry.ExternalName && len(entry.Slices) == 0 {
		say.Sayf("It may have endpoints all the same: the selector %q in the Corefile also hides EndpointSlices.", selector)
	}
	if !node.Exists() && s.fallsThrough(name) {
		say("The name falls through to the next plugin.")
	}
}

// whyAbsent completes a sentence on an object that the index lacks. What a selector leaves out never gets there, so the API server is asked.
func (s *stanza) whyAbsent(ctx context.Context, kind index.Kind, key index.Key) string {
	if _, doubt := s.freshness(); doubt != "" {
		return "is not in that data"
	}
	selector, option := s.cfg.selectors.For(kind), "labels"
	if kind == index.Namespaces {
		option = "namespace_labels"
	}
	if selector.Empty() {
		return "does not exist"
	}
	hides := fmt.Sprintf("the selector \"%s %s\" in the Corefile hides it", option, selector)
	if source, isAPI := s.own.store.source.(*apiwatch.Source); isAPI {
		switch exists, err := source.Exists(ctx, kind, key); {
		case exists:
			return "exists, but " + hides
		case err == nil:
			return "does not exist"
		}
	}
	return "does not exist, or " + hides
}
