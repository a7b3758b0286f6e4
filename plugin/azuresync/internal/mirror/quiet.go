package mirror

import (
	"context"

	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

// Quiet is kubeclient.Quiet with this plugin's log.
func Quiet(ctx context.Context) context.Context { return kubeclient.Quiet(ctx, log) }
