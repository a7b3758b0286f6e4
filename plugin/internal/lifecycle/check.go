package lifecycle

import "github.com/coredns/caddy"

// Check is coredns -validate, which sets a stanza up without ever starting it.
type Check interface {
	// Sibling returns the place of a directive in the stanza's server block.
	Sibling(directive string) (file string, line int, found bool)
	// NotLookedUp reports a host name that set-up would have looked up.
	NotLookedUp(name string)
}

// Checking returns the Check that c belongs to, if any. Set-up must then contact nothing.
// The key is a string because the main package cannot import this one.
func Checking(c *caddy.Controller) (Check, bool) {
	check, checking := c.Get("fleetdns/check").(Check)
	return check, checking
}
