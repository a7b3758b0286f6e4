package azuresync

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// rsaIdentity returns a certificate, and the PEM of it with its key. Entra ID takes no other kind of key.
func rsaIdentity(t *testing.T) (*x509.Certificate, string) {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return certificate, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func addPrincipal(s *site.Site, p azure.Principal, subscriptions ...string) {
	p.Tenant, p.Subscriptions = fleet.Tenant, subscriptions
	s.Azure.SetPrincipal(p)
}

func usingIdentity(name string) string { return "spec: {identityRef: {name: " + name + "}}" }

// writersOf returns the principals that have written to paths that hold the text.
func writersOf(s *site.Site, text string) (clients []string) {
	for _, r := range s.Writes(0) {
		if strings.Contains(r.Path, text) && !slices.Contains(clients, r.ClientID) {
			clients = append(clients, r.ClientID)
		}
	}
	return clients
}

func TestAzuresyncSignsInToTheBaseZone(t *testing.T) {
	t.Parallel()
	certificate, certificatePEM := rsaIdentity(t)
	secret, token := "AZURE_CLIENT_SECRET=s3cret\n", "AZURE_FEDERATED_TOKEN_FILE="+tempFile(t, "s3cret-token")
	certificatePath := "AZURE_CLIENT_CERTIFICATE_PATH=" + tempFile(t, certificatePEM)
	// In each case the principal accepts only the credential that must come first.
	for name, test := range map[string]struct {
		principal azure.Principal
		env       []string
		option    string
	}{
		"secret":                    {azure.Principal{Secret: "s3cret"}, []string{secret, certificatePath, token}, ""},
		"certificate":               {azure.Principal{Certificate: certificate}, []string{certificatePath, token}, ""},
		"token file":                {azure.Principal{FederatedToken: "s3cret-token"}, []string{token}, ""},
		"the node's identity":       {azure.Principal{Managed: true, SystemAssigned: true}, []string{secret}, "managed_identity"},
		"a named managed identity":  {azure.Principal{Managed: true}, []string{secret}, "managed_identity base"},
		"no identity unless wanted": {azure.Principal{Managed: true, SystemAssigned: true}, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := site.New(t, azure.Options{})
			test.principal.ClientID = "base"
			addPrincipal(s, test.principal, fleet.BaseSubscription)
			s.Environment = slices.Concat(s.Environment, []string{"AZURE_CLIENT_ID=base", "AZURE_CLIENT_SECRET=", "AZURE_SUBSCRIPTION_ID=wrong"}, test.env)
			s.Start("subscription "+fleet.BaseSubscription, test.option)
			if test.env == nil {
				s.AwaitCondition(s.Management, "BaseZoneUnavailable", "AZURE_CLIENT_SECRET")
				s.Expect("no token and no write", s.Azure.TokensIssued("base") == 0 && len(s.Writes(0)) == 0)
				return
			}
			s.AwaitReady(s.Management)
			s.Expect("the base zone's own principal", slices.Equal(writersOf(s, "/NS/"), []string{"base"}))
		})
	}
}

func TestAzuresyncUsesEachClustersIdentity(t *testing.T) {
	s := site.New(t, azure.Options{})
	certificate, certificatePEM := rsaIdentity(t)
	s.Environment = append(s.Environment, "AZURE_FEDERATED_TOKEN_FILE="+tempFile(t, "s3cret-token"))
	s.Secret("manual", "clientSecret", "s3cret")
	s.Secret("certificate", "clientSecret", certificatePEM)
	s.Secret("wrong", "clientSecret", "s3cret-wrong")
	s.Secret("garbled", "clientSecret", "s3cret")
	const resourceID = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i"

	cases := map[string]struct {
		principal     azure.Principal
		spec          string
		reason, cause string
	}{
		"manual":      {principal: azure.Principal{Secret: "s3cret"}, spec: "type: ManualServicePrincipal"},
		"certificate": {principal: azure.Principal{Certificate: certificate}, spec: "type: ServicePrincipalCertificate"},
		"cert-path":   {principal: azure.Principal{Certificate: certificate}, spec: "type: ServicePrincipalCertificate, certPath: " + tempFile(t, certificatePEM)},
		"federated":   {principal: azure.Principal{FederatedToken: "s3cret-token"}, spec: "type: WorkloadIdentity"},
		"managed":     {principal: azure.Principal{Managed: true}, spec: "type: UserAssignedMSI"},
		"by-resource": {principal: azure.Principal{Managed: true, ResourceID: resourceID}, spec: "type: UserAssignedMSI, clientID: null, resourceID: " + resourceID},

		"nameless":    {azure.Principal{Managed: true, SystemAssigned: true}, "type: UserAssignedMSI, clientID: null", "IdentityUnusable", "neither clientID nor resourceID"},
		"unsupported": {azure.Principal{}, "type: UserAssignedIdentityCredential", "IdentityUnsupported", `"UserAssignedIdentityCredential"`},
		"secretless":  {azure.Principal{}, "", "IdentityUnusable", "reading Secret"},
		"wrong":       {azure.Principal{Secret: "s3cret"}, "", "IdentityUnusable", "invalid_client"},
		"garbled":     {azure.Principal{}, "type: ServicePrincipalCertificate", "IdentityUnusable", "not PEM or PKCS #12"},
	}
	clusters := map[string]fleet.Cluster{}
	for name, test := range cases {
		test.principal.ClientID = name
		addPrincipal(s, test.principal, s.CAPZSubscription)
		s.Identity(name, "spec: {"+test.spec+"}")
		clusters[name] = s.PrivateCAPZ(name, "10.0.0.1", usingIdentity(name))
	}
	absent := s.PrivateCAPZ("absent", "10.0.0.1", usingIdentity("absent"))
	anonymous := s.PrivateCAPZ("anonymous", "10.0.0.1", "spec: {identityRef: null}")
	foreign := s.PrivateCAPZ("foreign", "10.0.0.1", usingIdentity(fleet.ManagementSubscription))
	// A custom cloud ignores this field.
	local := s.PrivateCAPZ("local", "10.0.0.1", "spec: {azureEnvironment: AzureChinaCloud, identityRef: {namespace: null}}", wantsAPIZone, wantsIngressZone)
	s.Start()

	for name, test := range cases {
		if test.reason != "" {
			s.AwaitCondition(clusters[name], test.reason, test.cause)
			s.Expect(name+" to get no finalizer, and no secret in its condition",
				len(site.Finalizers(clusters[name])) == 0 && !strings.Contains(fmt.Sprint(clusters[name].Infra.Condition(site.ZoneReady)), "s3cret"))
			continue
		}
		s.AwaitReady(clusters[name])
		s.Expect(name+" to write its own zone", slices.Equal(writersOf(s, "dnsZones/"+name+"."), []string{name}))
	}
	s.AwaitCondition(absent, "IdentityUnusable", "does not exist")
	s.AwaitCondition(anonymous, "IdentityUnusable", "no identityRef")
	s.AwaitCondition(foreign, "AzureDenied", "403")
	s.AwaitReady(local)
	s.Expect("each private zone to be written by the identity of its group's cluster",
		slices.Equal(writersOf(s, "privateDnsZones/local."), []string{fleet.ManagementSubscription}) &&
			slices.Equal(writersOf(s, "privateDnsZones/mc."), []string{fleet.WorkloadSubscription}))
	for _, r := range s.Azure.Requests() {
		s.Expect("a token on every request", r.ClientID != "")
	}
}

func TestAzuresyncEnforcesAllowedNamespaces(t *testing.T) {
	s := site.New(t, azure.Options{})
	tenant := s.InNewNamespace()
	const identityKey, subscriptionKey = "azure.giantswarm.io/azure-cluster-identity", "giantswarm.io/azure-subscription-id"
	identity := func(name, allowed string) fleet.Object {
		return s.Identity(name, "spec: {clientID: workload, clientSecret: {name: workload}, allowedNamespaces: "+allowed+"}")
	}
	selecting := func(namespace string) string {
		return "{selector: {matchLabels: {kubernetes.io/metadata.name: " + namespace + "}}}"
	}
	rules := map[string]string{
		"yes-all": "{}", "yes-list": "{list: [" + tenant.Namespace + "]}", "yes-selector": selecting(tenant.Namespace),
		"no-list": "{list: [other]}", "no-selector": selecting("other"), "no-empty-selector": "{selector: {}}", "no-empty-list": "{list: []}",
	}
	clusters := map[string]fleet.Cluster{}
	for name, allowed := range rules {
		identity(name, allowed)
		clusters[name] = tenant.PrivateCAPZ(name, "10.0.0.1", usingIdentity(name))
	}
	closed := identity("closed", "null")
	clusters["no-rule"] = tenant.PrivateCAPZ("no-rule", "10.0.0.1", usingIdentity("closed"))

	aks := func(name, identity, subscription string) fleet.Cluster {
		return tenant.AKS(name, fleet.Annotation(identityKey, identity), fleet.Annotation(identityKey+"-namespace", s.Namespace),
			fleet.OnCluster(fleet.Annotation(subscriptionKey, subscription)))
	}
	clusters["yes-aks"] = aks("yes-aks", "yes-list", fleet.WorkloadSubscription)
	clusters["no-aks"] = aks("no-aks", "no-list", fleet.WorkloadSubscription)
	clusters["no-subscription"] = aks("no-subscription", "", fleet.ManagementSubscription)
	// The default identity allows no namespace, and serves all the same.
	clusters["yes-default"] = aks("yes-default", "", "")
	clusters["yes-same"] = aks("yes-same", "", fleet.WorkloadSubscription)

	dns := s.Start("identity "+s.Namespace+"/closed", "cluster_subscription "+fleet.WorkloadSubscription, "location eastus")
	for name, c := range clusters {
		if strings.HasPrefix(name, "yes-") {
			s.AwaitReady(c)
			continue
		}
		dns.AwaitMetric(e2e.Zero, "coredns_azuresync_cluster_ready", append(site.LabelsOf(c), `reason="IdentityNotAllowed"`)...)
		for _, r := range s.Azure.Requests() {
			s.Expect("no request for "+name, !strings.Contains(r.Path, "/"+name))
		}
	}
	group, _ := s.Azure.Group(azure.GroupID{Subscription: fleet.WorkloadSubscription, Name: "yes-default"})
	s.Expect("the options' subscription and location", group.Location == "eastus")

	closed.Patch("spec: {allowedNamespaces: {}}")
	s.AwaitReady(clusters["no-rule"])
}

func TestAzuresyncUsesTheManagementClustersIdentityForAnyNamespace(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Identity("own", "spec: {clientID: management, clientSecret: {name: management}, allowedNamespaces: {list: ["+s.Namespace+"]}}")
	s.Management.Infra.Patch(usingIdentity("own"))
	tenant := s.InNewNamespace()
	clusters := []fleet.Cluster{tenant.AKS("aks"), tenant.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone)}
	s.Start()
	s.AwaitReady(clusters...)
	s.ExpectZone(s.APIZone(clusters[1]), apiZoneContents...)
}

func TestAzuresyncTakesUpARotatedSecret(t *testing.T) {
	s := site.New(t, azure.Options{})
	addPrincipal(s, azure.Principal{ClientID: "own", Secret: "s3cret-1"}, s.CAPZSubscription)
	secret := s.Secret("own", "clientSecret", "s3cret-1")
	s.Identity("own")
	c := s.PublicCAPZ("prod", "192.0.2.10", usingIdentity("own"))
	s.Start(site.QuickResync)
	s.AwaitReady(c)

	addPrincipal(s, azure.Principal{ClientID: "own", Secret: "s3cret-2"}, s.CAPZSubscription)
	s.AwaitWarning(c, "IdentityUnusable", "signing in as client own")
	// Entra ID's message differs each time, and the condition must not.
	version := c.Infra.Get().GetResourceVersion()
	s.AwaitResyncs(3)
	s.Expect("no rewrite of the condition", c.Infra.Get().GetResourceVersion() == version)

	secret.Patch("stringData: {clientSecret: s3cret-2}")
	s.AwaitCondition(c, "GSDNSZonesCreated")
	s.Expect("one token for each secret", s.Azure.TokensIssued("own") == 2)
}

// With a stock cloud, this process has no credential at all, so that nothing can reach for the real one.
func TestAzuresyncRefusesAClusterOfAnotherCloud(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Environment = slices.DeleteFunc(s.Environment, func(variable string) bool { return strings.HasPrefix(variable, "AZURE_") })
	s.Management.Infra.Patch("spec: {identityRef: null}")
	other := s.PrivateCAPZ("other", "10.0.0.1", "spec: {azureEnvironment: AzurePublicCloud, identityRef: null}")
	same := s.PrivateCAPZ("same", "10.0.0.1", "spec: {azureEnvironment: AzureUSGovernmentCloud, identityRef: null}")
	s.Start("cloud usgov")
	s.AwaitCondition(other, "WrongCloud", "AzurePublicCloud", "AzureUSGovernmentCloud")
	s.AwaitCondition(same, "IdentityUnusable")
}
