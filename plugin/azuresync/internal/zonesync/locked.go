package zonesync

import (
	"context"
	"fmt"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

func isLocked(err error) bool { return azure.KindOf(err) == azure.Locked }

// emptyInstead follows a deletion that a lock refused. A CanNotDelete lock allows an update, and an empty record leads nowhere.
func (w *writer) emptyInstead(ctx context.Context, client azure.Client, deletion plan.RecordChange, refusal error) error {
	emptying, ok := deletion.Emptying()
	if !ok {
		return refusal
	}
	if err := w.write(ctx, client, emptying); err != nil {
		return err
	}
	w.Notices = append(w.Notices, fmt.Sprintf("%s is kept as an empty record set, which can be used again: %v", deletion.Zone.FQDN(deletion.Old.Name), refusal))
	return nil
}

// isNoRecord tells the deletions for which there is no emptying instead.
func isNoRecord(deletion plan.Change) bool {
	_, isRecord := deletion.(plan.RecordChange)
	return !isRecord
}

// applyRemoval is applyPlan, but goes past what a lock keeps if that may be left behind, and reports whether it did.
func (w *writer) applyRemoval(ctx context.Context, client azure.Client, removal plan.Plan, mayLeaveBehind func(plan.Change) bool) (locked bool, err error) {
	w.addFindings(removal)
	for _, change := range removal.Changes {
		switch err := w.apply(ctx, client, change); {
		case isLocked(err) && change.Action() == plan.Delete && mayLeaveBehind(change):
			locked, w.Notices = true, append(w.Notices, fmt.Sprintf("something is kept because it is locked: %v", err))
		case err != nil:
			return locked, err
		}
	}
	return locked, nil
}
