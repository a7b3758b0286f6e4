package express

import (
	"reflect"
	"weak"

	"github.com/coredns/coredns/plugin/hosts"
	stock "github.com/coredns/coredns/request"
	"github.com/miekg/dns"
)

// These two look at what CoreDNS does not export. If that changes they rule reuse out, and their tests fail.

// writesToClient reports whether bytes written to w reach the client as they are. They would for a
// plugin's lookup too, which is meant to get a message. Nothing in the context tells of such a lookup.
func writesToClient(w dns.ResponseWriter) bool {
	for {
		if scrubber, found := w.(*stock.ScrubWriter); found {
			return reflect.Indirect(reflect.ValueOf(scrubber.ResponseWriter)).Type().PkgPath() == reflect.TypeFor[dns.Server]().PkgPath()
		}
		// NextOrFailure adds one of these for each plugin before express.
		wrapper := reflect.Indirect(reflect.ValueOf(w))
		if wrapper.Type().Name() != "pluginWriter" || !wrapper.Field(0).CanInterface() {
			return false
		}
		var isWriter bool
		if w, isWriter = reflect.TypeAssert[dns.ResponseWriter](wrapper.Field(0)); !isWriter {
			return false
		}
	}
}

// watchHosts returns a function that reports whether the plugin still has the entries that it has now, or nil.
// The plugin replaces its whole table when its file changes.
func watchHosts(file *hosts.Hostsfile) (unchanged func() bool) {
	table := reflect.ValueOf(file).Elem().FieldByName("hmap")
	if table.Kind() != reflect.Pointer || table.Type() != reflect.TypeFor[*hosts.Map]() {
		return nil
	}
	slot := (**hosts.Map)(table.Addr().UnsafePointer())
	current := func() *hosts.Map {
		file.RLock()
		defer file.RUnlock()
		return *slot
	}
	// A weak pointer does not keep an old table in memory, and never equals that of a later one.
	before := weak.Make(current())
	return func() bool { return before.Value() == current() }
}
