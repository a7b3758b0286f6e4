package azuresync

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coredns/caddy"
)

const required = "resource_group dns|management_cluster org/mc|"

// controller takes a stanza in which | is a line break.
func controller(stanza string) *caddy.Controller {
	return caddy.NewTestController("dns", strings.ReplaceAll(stanza, "|", "\n"))
}

func mustParse(t *testing.T, options string, env map[string]string) *config {
	t.Helper()
	c := controller("azuresync K8s.Example.com. {|" + options + "|}")
	c.Next()
	cfg, err := parse(c, func(name string) string { return env[name] })
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestDefaults(t *testing.T) {
	env := map[string]string{"AZURE_SUBSCRIPTION_ID": "base\n", "CLUSTER_AZURE_SUBSCRIPTION_ID": "others", "CLUSTER_AZURE_LOCATION": "there"}
	for options, want := range map[string]string{
		"": "k8s.example.com base others there mc AzurePublicCloud 5m0s 15m0s 300 []",
		"subscription a|cluster_subscription b|location c|owner d|cloud china|resync 1s|delete_timeout 1h|ttl 5|adopt e d|adopt f": "k8s.example.com a b c d AzureChinaCloud 1s 1h0m0s 5 [e f]",
	} {
		cfg := mustParse(t, required+options, env)
		got := fmt.Sprintln(cfg.Base, cfg.BaseGroup.Subscription, cfg.Subscription, cfg.Location, cfg.Owner, cfg.Cloud, cfg.Resync, cfg.DeleteTimeout, cfg.TTL, cfg.Former)
		if got != want+"\n" {
			t.Errorf("got %swant %s", got, want)
		}
	}
}

func TestEveryOptionThatWritesMakesAnotherWriter(t *testing.T) {
	seen, untried := map[string]string{}, maps.Clone(options)
	delete(untried, "serve")
	for _, option := range []string{
		"", "resource_group x", "management_cluster a/b", "subscription x", "identity a/b", "cluster_subscription x", "location x", "cloud usgov",
		"cloud https://a https://b", "kubeconfig x", "lease a/b", "owner x", "selector a=b", "selector a=c", "managed_identity", "managed_identity x",
		"resync 1s", "delete_timeout 1s", "ttl 1", "adopt", "adopt x", "dry_run", "release",
		"ingress_namespaces none", "tags a=b", "tags a=c", "keep_groups", "link /subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/v",
	} {
		key := mustParse(t, required+option, nil).writerKey()
		if same, found := seen[key]; found {
			t.Errorf("a reload from %q to %q would change nothing", same, option)
		}
		if seen[key] = option; mustParse(t, required+option+"|serve", nil).writerKey() != key {
			t.Errorf("%q would not keep its writer through a reload", option)
		}
		word, _, _ := strings.Cut(option, " ")
		delete(untried, word)
	}
	for word := range untried {
		t.Errorf("add the option %s to this test", word)
	}
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	notPEM := filepath.Join(t.TempDir(), "ca")
	if err := os.WriteFile(notPEM, []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	with := func(options string) string { return "azuresync a.test {|" + required + options + "|}" }
	for stanza, want := range map[string]string{
		"azuresync":                                      ":1 - azuresync takes one base domain, not 0",
		"azuresync a.test b.test":                        ":1 - azuresync takes one base domain, not 2",
		"azuresync .":                                    ":1 - the base domain",
		"azuresync *.a.test":                             `"*.a.test" is not a DNS name`,
		"azuresync a.test":                               ":1 - resource_group is required; write: resource_group NAME",
		"azuresync a.test {|resource_group x|}":          ":1 - management_cluster is required",
		"azuresync a.test {|serve only|}":                ":1 - not running in a pod, so name the management cluster with kubeconfig",
		with("dryrun"):                                   `:4 - unknown option "dryrun"; the options are adopt, cloud,`,
		with("dry_run true"):                             `:4 - dry_run: unexpected "true"`,
		with("resource_group a/b"):                       `:4 - resource_group: "a/b" is not the name of a resource group`,
		with("subscription ../x"):                        `"../x" is not a subscription ID`,
		with("identity name"):                            `"name" is not an object's NAMESPACE/NAME`,
		with("lease a/b/c"):                              `"a/b/c" is not an object's NAMESPACE/NAME`,
		with("owner a/b"):                                `"a/b" is not an owner`,
		with("adopt a,b"):                                `"a,b" is not an owner`,
		with(`selector ""`):                              "an argument is empty",
		with(`managed_identity ""`):                      "an argument is empty",
		with("selector a in"):                            "is not a label selector",
		with("resync 999ms"):                             "is not a duration from 1s",
		with("delete_timeout 15"):                        "is not a duration from 1s",
		with("ttl 0"):                                    "is not a whole number from 1",
		with("cloud german"):                             "write public, usgov or china",
		with("cloud http://a https://b"):                 "ARM_URL must be an https URL",
		with("cloud https://a https://u:s3cret@b"):       "AUTHORITY_URL must be an https URL",
		with("cloud https://a https://b /none"):          ":4 - cloud: open /none",
		with("cloud https://a https://b " + notPEM):      ":4 - cloud: the CA file holds no PEM certificate",
		with("kubeconfig /none"):                         ":4 - kubeconfig: stat /none",
		with("tags team=Blue Team"):                      `"Team" is not KEY=VALUE`,
		with(`tags team="Blue Team"`):                    "put quotes around the whole",
		with("tags a=1|tags A=2"):                        ":5 - tags: the key A is given twice",
		with("tags FleetDNS_owner=x"):                    "are reserved",
		with("tags 1st=x"):                               "cannot be the key of a zone's tag",
		with("tags a= b= c= d= e= f= g= h= i= j= k= l="): "a zone has room for 11",
		with("link hub"):                                 `"hub" is not a network's id`,
		with("ingress_namespaces a,b"):                   `"a,b" is not the name of a namespace`,
		with("ingress_namespaces a none"):                "none must stand alone",
		with("") + "|azuresync b.test {|" + required + "lease a/b|}": "has another kubeconfig or lease",
		with("serve all"):                              `unexpected "all"`,
		with("serve only|dry_run"):                     `:5 - dry_run has no meaning with "serve only"`,
		with("adopt|release"):                          ":5 - release lets go of what adopt",
		with("") + "|" + with("selector fleet=second"): ":6 - another azuresync stanza (Testfile:1) has other options",
	} {
		if err := setup(controller(stanza)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s\n got %v\nwant %s", stanza, err, want)
		}
	}
}
