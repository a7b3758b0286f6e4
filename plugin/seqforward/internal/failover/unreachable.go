package failover

import "time"

// MarkUnreachable is for a hard error that is known without sending anything, such as a name that has no address.
func (u *Upstream) MarkUnreachable(err error) { u.onHardError(err, time.Now()) }
