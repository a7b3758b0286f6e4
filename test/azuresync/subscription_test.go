package azuresync

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/dns/armdns"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/privatedns/armprivatedns"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// subscription is one with a base zone, and a virtual network in the same group.
type subscription struct {
	id, tenant, client, secret  string
	base, group, vnet, location string
	// cloudOption and options lead the plugin and the test to the same cloud.
	cloudOption string
	options     azcore.ClientOptions
}

// TestAzuresyncInAnEmulatedSubscription keeps the test for real Azure in working order.
func TestAzuresyncInAnEmulatedSubscription(t *testing.T) {
	s := site.New(t, azure.Options{})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.Azure.CAPEM)
	checkSubscription(s, subscription{
		id: fleet.BaseSubscription, tenant: fleet.Tenant, client: fleet.BaseSubscription, secret: fleet.SecretOf(fleet.BaseSubscription),
		base: fleet.Base, group: fleet.BaseZone.Group.Name, vnet: fleet.VNet(fleet.BaseZone.Group), location: "westeurope",
		options: azcore.ClientOptions{
			Transport: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}},
			Cloud: cloud.Configuration{
				ActiveDirectoryAuthorityHost: s.Azure.AuthorityURL,
				Services:                     map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: s.Azure.ARMURL, Audience: s.Azure.ARMURL}},
			},
		},
	})
}

// checkSubscription creates two clusters, changes one, and deletes both. It looks at Azure only through the SDK.
func checkSubscription(s *site.Site, sub subscription) {
	t, name := s.T, "fleetdns-test-"+strings.ToLower(rand.Text()[:8])
	credential, credentialErr := azidentity.NewClientSecretCredential(sub.tenant, sub.client, sub.secret,
		&azidentity.ClientSecretCredentialOptions{ClientOptions: sub.options, DisableInstanceDiscovery: true})
	options := &arm.ClientOptions{ClientOptions: sub.options}
	records, recordsErr := armdns.NewRecordSetsClient(sub.id, credential, options)
	private, privateErr := armprivatedns.NewRecordSetsClient(sub.id, credential, options)
	groups, groupsErr := armresources.NewResourceGroupsClient(sub.id, credential, options)
	if err := errors.Join(credentialErr, recordsErr, privateErr, groupsErr); err != nil {
		t.Fatal(err)
	}

	s.Secret("real", "clientSecret", sub.secret)
	s.Identity("real", fmt.Sprintf("spec: {tenantID: %q, clientID: %q}", sub.tenant, sub.client))
	inSubscription := fmt.Sprintf("spec: {subscriptionID: %q, resourceGroup: %q, location: %q, identityRef: {name: real}, networkSpec: {vnet: {id: %q}}}",
		sub.id, sub.group, sub.location, sub.vnet)
	s.Management.Infra.Patch(inSubscription)
	s.Management.Patch("metadata: {labels: {fleet: none}}")
	capz := s.PrivateCAPZ(name+"-capz", "10.0.0.1", inSubscription, wantsAPIZone)
	other := s.PlainVSphere(name, "192.0.2.30", fleet.Annotation("azure-resourcegroup-tag.team", "blue"))

	s.Environment = []string{"AZURE_SUBSCRIPTION_ID=" + sub.id, "AZURE_TENANT_ID=" + sub.tenant, "AZURE_CLIENT_ID=" + sub.client, "AZURE_CLIENT_SECRET=" + sub.secret}
	s.StartOn(strings.Replace(s.Corefile("resource_group "+sub.group, "owner "+name, sub.cloudOption), fleet.Base, sub.base, 1))
	// Azure takes minutes over a private zone and its link.
	await := func(what string, condition func() bool) {
		t.Helper()
		for deadline := time.Now().Add(10 * time.Minute); !condition(); time.Sleep(250 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("still waiting for %s; what is left in Azure has fleetdns_owner=%s", what, name)
			}
		}
	}
	await("both conditions", func() bool {
		return site.InSync(capz) && site.InSync(other)
	})

	other.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	other.Infra.Patch(fleet.Annotation("azure-resourcegroup-tag.team", ""))
	await("the new address, and the tag to go", func() bool {
		api, apiErr := records.Get(t.Context(), name, name+"."+sub.base, "api", armdns.RecordTypeA, nil)
		group, groupErr := groups.Get(t.Context(), name, nil)
		return apiErr == nil && groupErr == nil && *api.Properties.ARecords[0].IPv4Address == "192.0.2.31" && group.Tags["team"] == nil
	})
	read := func() []error {
		_, delegation := records.Get(t.Context(), sub.group, sub.base, name, armdns.RecordTypeNS, nil)
		_, wildcard := records.Get(t.Context(), sub.group, capz.Name+"."+sub.base, "*", armdns.RecordTypeCNAME, nil)
		_, endpoint := private.Get(t.Context(), sub.group, capz.Name+"."+sub.base, armprivatedns.RecordTypeA, "api", nil)
		_, group := groups.Get(t.Context(), name, nil)
		return []error{delegation, wildcard, endpoint, group}
	}
	if err := errors.Join(read()...); err != nil {
		t.Error(err)
	}

	capz.Delete()
	other.Delete()
	await("the clean-up", func() bool { return capz.Get() == nil && other.Get() == nil })
	retired, err := groups.Get(t.Context(), name, nil)
	if err != nil || retired.Tags[retiredTag] == nil {
		t.Fatalf("the group is not retired: %v", err)
	}
	if _, err := groups.BeginDelete(t.Context(), name, nil); err != nil {
		t.Fatal(err)
	}
	await("the group to go", func() bool { _, err := groups.Get(t.Context(), name, nil); return err != nil })
	for i, err := range read() {
		if refusal, ok := errors.AsType[*azcore.ResponseError](err); !ok || refusal.StatusCode != http.StatusNotFound {
			t.Errorf("resource %d is not gone: %v", i, err)
		}
	}
}
