//go:build realazure

package azuresync

import (
	"os"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// TestRealAzure writes to a subscription in the public cloud. See docs/development.md.
func TestRealAzure(t *testing.T) {
	need := func(name string) string {
		if os.Getenv(name) == "" {
			t.Fatalf("set %s", name)
		}
		return os.Getenv(name)
	}
	sub := subscription{
		id: need("AZURE_SUBSCRIPTION_ID"), tenant: need("AZURE_TENANT_ID"), client: need("AZURE_CLIENT_ID"), secret: need("AZURE_CLIENT_SECRET"),
		base: need("FLEETDNS_AZURE_BASE"), group: need("FLEETDNS_AZURE_GROUP"), vnet: need("FLEETDNS_AZURE_VNET"), location: need("FLEETDNS_AZURE_LOCATION"),
		cloudOption: "cloud public",
	}
	checkSubscription(site.New(t, azure.Options{}), sub)
}
