package azuresync

import "github.com/fleetdns/fleetdns/plugin/internal/corefile"

// Since -revert drops the whole stanza, the options need no rules of their own.
func init() {
	corefile.RegisterWithoutCounterpart(pluginName, "records in Azure stay as they are, and are no longer updated. "+
		"First run it once with release, or its finalizers will block the deletion of clusters")
}
