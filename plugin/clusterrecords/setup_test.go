package clusterrecords

import (
	"strings"
	"testing"

	"github.com/coredns/caddy"
)

func TestBadConfiguration(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	broken := writeFile(t, "broken.yaml", "kind: Service\nmetadata: {name: web}\nspec:\n  clusterIP: 10.0.0.256\n")
	empty := writeFile(t, "kubeconfig", "")

	// Each is the text between the braces, which starts on line 2.
	for body, want := range map[string]string{
		"podz insecure":                    `Testfile:2 - unknown option "podz"; the options are apiserver_burst, `,
		"ttl 5\npods secure":               `Testfile:3 - pods: "secure" is not one of disabled, insecure, verified`,
		"pods":                             `Testfile:2 - "pods" lacks an argument; write: pods disabled|insecure|verified`,
		"zonal yes":                        `Testfile:2 - zonal: unexpected "yes"; write: zonal`,
		"tls a b":                          `Testfile:2 - "tls a b" lacks an argument; write: tls CERT KEY CA`,
		"ttl 3601":                         `Testfile:2 - ttl: "3601" is not a whole number from 0 to 3600`,
		"ttl 30s":                          `Testfile:2 - ttl: "30s" is not a whole number`,
		"startup_timeout 5":                `Testfile:2 - startup_timeout: "5" is not a duration of 0s or more, such as`,
		"startup_timeout -1s":              `Testfile:2 - startup_timeout: "-1s" is not a duration`,
		"apiserver_qps NaN":                `Testfile:2 - apiserver_qps: "NaN" is not a number of 0 or more`,
		"apiserver_burst -1":               `Testfile:2 - apiserver_burst: "-1" is not a whole number`,
		"apiserver_max_inflight x":         `Testfile:2 - apiserver_max_inflight: "x" is not a whole number`,
		"search_shortcut com":              `Testfile:2 - search_shortcut: "com" has under two labels`,
		"search_shortcut a.test .":         `Testfile:2 - search_shortcut: "." has under two labels`,
		"search_shortcut *.a.test":         `Testfile:2 - search_shortcut: "*.a.test" is not a zone; a zone covers all names below it`,
		"search_shortcut shop.SVC":         `Testfile:2 - search_shortcut: "shop.SVC" ends like a short cluster name`,
		"search_shortcut 10.0.0.1":         `Testfile:2 - search_shortcut: "10.0.0.1" is an address, not a domain`,
		"search_shortcut shop.pod":         `Testfile:2 - search_shortcut: "shop.pod" ends like a short cluster name`,
		"search_shortcut cluster.local":    `Testfile:2 - search_shortcut: "cluster.local" is in this plugin's zone cluster.local.`,
		"search_shortcut 10.0.0.0/8":       `Testfile:2 - search_shortcut: "10.0.0.0/8" is a reverse zone`,
		"ignore empty":                     `Testfile:2 - ignore: "empty" cannot be ignored; only empty_service can`,
		"labels a in b":                    `Testfile:2 - labels: "a in b" is not a label selector`,
		"namespace_labels =":               `Testfile:2 - namespace_labels: "=" is not a label selector`,
		"namespaces a,b":                   `Testfile:2 - namespaces: "a,b" is not a namespace's name`,
		"multicluster other.local":         `Testfile:2 - multicluster: "other.local." is not one of this plugin's zones, cluster.local.`,
		"fallthrough 10.0.0.0/33":          `Testfile:2 - fallthrough: "10.0.0.0/33" is neither a domain name nor a CIDR`,
		"endpoint ftp://me:secret@host":    `Testfile:2 - endpoint: "host" is not an http or https URL`,
		"namespaces a\nnamespace_labels b": `Testfile:3 - "namespace_labels" and "namespaces" cannot both be set`,
		"snapshot":                         `Testfile:2 - "snapshot" lacks an argument; write: snapshot FILE [MAX_AGE]`,
		`snapshot ""`:                      `Testfile:2 - snapshot: an argument is empty`,
		"snapshot file 1d":                 `Testfile:2 - snapshot: "1d" is not a duration of 1s or more`,
		fixture + "\nsnapshot file":        `Testfile:3 - "snapshot" and "manifests" cannot both be set`,
		"noendpoints\nzonal":               `Testfile:3 - "zonal" and "noendpoints" cannot both be set`,
		fixture + "\nkubeconfig x":         `Testfile:3 - "kubeconfig" and "manifests" cannot both be set`,
		"}\nclusterrecords {":              `Testfile:3 - clusterrecords: this plugin can only be used once per Server Block`,
		"":                                 `Testfile:1 - not running in a pod, so name the cluster with kubeconfig, endpoint or manifests`,
		"kubeconfig /no/such/file":         `Testfile:2 - kubeconfig: stat /no/such/file: no such file`,
		`kubeconfig ""`:                    `Testfile:2 - kubeconfig: an argument is empty`,
		"kubeconfig " + empty:              `Testfile:2 - kubeconfig: ` + empty + ` has no current context`,
		"kubeconfig " + empty + " prod":    `context was not found for specified context: prod`,
		"endpoint https://127.0.0.1:1\ntls /no/cert /no/key /no/ca": `Testfile:3 - tls: open /no/ca: no such file`,
		"manifests /no/such/folder":                                 `Testfile:2 - manifests: stat /no/such/folder: no such file`,
		"manifests " + broken:                                       `Testfile:2 - manifests: ` + broken + `:1: Service default/web: spec.clusterIP "10.0.0.256" is not an IP address`,
	} {
		err := setup(caddy.NewTestController("dns", "clusterrecords cluster.local {\n"+body+"\n}"))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "plugin/clusterrecords: Testfile:") {
			t.Errorf("%q\n got %v\nwant %s", body, err, want)
		}
	}

	for stanza, want := range map[string]string{
		"clusterrecords in-addr.arpa 10.0.0.0/8":     "Testfile:1 - the zones [\"in-addr.arpa.\" \"10.in-addr.arpa.\"] are all reverse zones",
		"clusterrecords cluster.local, in-addr.arpa": `Testfile:1 - "cluster.local," is not a zone; separate zones by spaces only`,
		"clusterrecords a..b":                        `Testfile:1 - "a..b" is neither a domain name nor a CIDR`,
	} {
		if err := setup(caddy.NewTestController("dns", stanza)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q\n got %v\nwant %s", stanza, err, want)
		}
	}
}

func mustParse(t *testing.T, stanza string) *config {
	t.Helper()
	c := caddy.NewTestController("dns", stanza)
	c.ServerBlockKeys = []string{"dns://Cluster.Local.:53"}
	cfg, err := parse(c)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestWhatStockAccepts(t *testing.T) {
	cfg := mustParse(t, `clusterrecords {
		upstream 10.0.0.1:53
		resyncperiod 30s
		ignore
		multicluster
		endpoint first.test:8080 http://second.test
		namespaces a
		namespaces b c
		startup_timeout 0
		ttl 30 }`)
	if cfg.answers.Zones[0].Name != "cluster.local." || cfg.connection.Endpoint != "first.test:8080" ||
		len(cfg.answers.Namespaces) != 3 || cfg.startupTimeout != 0 || cfg.answers.TTL != 30 || cfg.answers.IgnoreEmptyService {
		t.Errorf("got %+v", cfg)
	}
}

func TestWhichChangesNeedANewIndex(t *testing.T) {
	key := func(options string) storeKey {
		return mustParse(t, "clusterrecords {\nendpoint http://a\nlabels x=1,y=2\n"+options+"\n}").storeKey()
	}
	for options, wantNew := range map[string]bool{
		"ttl 30": false, "pods verified": false, "noendpoints": false, "zonal": false, "endpoint_pod_names": false,
		"namespaces a": false, "fallthrough": false, "multicluster cluster.local": false, "labels y=2, x=1": false,
		"endpoint http://b": true, "labels x=2": true, "namespace_labels x=1": true, "apiserver_qps 1": true,
	} {
		if gotNew := key(options) != key(""); gotNew != wantNew {
			t.Errorf("%q needs a new index: %v, want %v", options, gotNew, wantNew)
		}
	}
}
