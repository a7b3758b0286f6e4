package azuresync

import (
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func TestAzuresyncNamesAnUnregisteredProvider(t *testing.T) {
	s := site.New(t, azure.Options{})
	register := s.Azure.Unregister(s.CAPZSubscription)
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.Start()
	s.AwaitCondition(c, "ProviderNotRegistered", "az provider register --namespace Microsoft.Network --subscription "+s.CAPZSubscription)
	register()
	s.AwaitReady(c)
}

func TestAzuresyncDeletesAZoneWithoutTheRightToPoll(t *testing.T) {
	s := site.New(t, azure.Options{OperationTime: time.Second})
	s.Azure.SetPrincipal(azure.Principal{
		Tenant: fleet.Tenant, ClientID: fleet.WorkloadSubscription, Secret: fleet.SecretOf(fleet.WorkloadSubscription),
		Subscriptions: []string{s.CAPZSubscription}, CannotPollDNS: true,
	})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	dns := s.Start()
	s.AwaitReady(c)
	s.Remove(c)
	s.Expect("the zone to go, and no complaint", !s.Exists(c.Zone) && !strings.Contains(dns.Log(), "AuthorizationFailed"))
}

func TestAzuresyncReadsOldAndNewPFXFiles(t *testing.T) {
	t.Parallel()
	certificate, both := rsaIdentity(t)
	_, rest := pem.Decode([]byte(both))
	block, _ := pem.Decode(rest)
	key, err := x509.ParsePKCS1PrivateKey(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	for name, encoder := range map[string]*pkcs12.Encoder{"DES and SHA-1": pkcs12.LegacyDES, "AES and SHA-256": pkcs12.Modern2023} {
		t.Run(name, func(t *testing.T) {
			s := site.New(t, azure.Options{})
			pfx, err := encoder.Encode(key, certificate, nil, "s3cret")
			if err != nil {
				t.Fatal(err)
			}
			addPrincipal(s, azure.Principal{ClientID: "base", Certificate: certificate}, fleet.BaseSubscription)
			s.Environment = append(s.Environment, "AZURE_CLIENT_ID=base", "AZURE_CLIENT_SECRET=",
				"AZURE_CLIENT_CERTIFICATE_PATH="+tempFile(t, string(pfx)), "AZURE_CLIENT_CERTIFICATE_PASSWORD=s3cret")
			s.Start()
			s.AwaitReady(s.Management)
		})
	}
}
