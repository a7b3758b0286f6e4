// Package azure reads DNS zones and resource groups, and applies a plan's changes to them,
// through the Azure SDK and within Azure's rate limits.
package azure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/miekg/dns"
)

const (
	// requestTimeout is for one attempt on the wire. The SDK's own would also count the wait for a rate limit.
	requestTimeout = 30 * time.Second
	// A connection that has gone silent is given up after twice this.
	pingAfter = 10 * time.Second
)

// Environment says where a cloud is.
type Environment struct {
	// Name is what CAPZ calls a stock cloud. It is empty for a custom one, which has the other fields.
	Name string

	ARMURL, AuthorityURL string
	// CA holds PEM certificates that take the place of the system's roots.
	CA string
}

// Stock are the clouds that the SDK knows, by their word in a Corefile.
var Stock = map[string]Environment{
	"public": {Name: "AzurePublicCloud"},
	"usgov":  {Name: "AzureUSGovernmentCloud"},
	"china":  {Name: "AzureChinaCloud"},
}

func (e Environment) configuration() cloud.Configuration {
	switch e {
	case Stock["public"]:
		return cloud.AzurePublic
	case Stock["usgov"]:
		return cloud.AzureGovernment
	case Stock["china"]:
		return cloud.AzureChina
	}
	return cloud.Configuration{
		ActiveDirectoryAuthorityHost: e.AuthorityURL,
		Services:                     map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: e.ARMURL, Audience: e.ARMURL}},
	}
}

// countsHourly goes by the endpoint, since a custom cloud may name a stock one's.
func (e Environment) countsHourly() bool {
	endpoint := func(c cloud.Configuration) string { return strings.ToLower(c.Services[cloud.ResourceManager].Endpoint) }
	own := endpoint(e.configuration())
	return own == endpoint(cloud.AzureGovernment) || own == endpoint(cloud.AzureChina)
}

// Cloud hands out clients for one Environment. They share connections, tokens and rate limits.
type Cloud struct {
	options azcore.ClientOptions
	custom  bool
	http    *http.Client
	limits  *limits
	// hourly says that ARM counts requests by the hour.
	hourly bool

	mu       sync.Mutex // guards sessions
	sessions map[Credential]*session
}

// NewCloud contacts nothing.
func NewCloud(env Environment) (*Cloud, error) {
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingAfter},
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     90 * time.Second,
	}
	if env.CA != "" {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(env.CA)) {
			return nil, errors.New("the CA file holds no PEM certificate")
		}
	}
	c := &Cloud{
		custom: env.Name == "", limits: newLimits(), hourly: env.countsHourly(), sessions: map[Credential]*session{},
		http: &http.Client{Transport: transport, Timeout: requestTimeout},
	}
	c.options = azcore.ClientOptions{Cloud: env.configuration(), Transport: c.http}
	c.options.Telemetry.ApplicationID = "fleetdns"
	c.options.Retry.RetryDelay = 200 * time.Millisecond
	return c, nil
}

// Close closes the connections that are not in use.
func (c *Cloud) Close() { c.http.CloseIdleConnections() }

// IsServed reports whether any of the name servers answers for a public zone. They do so wherever the zone has been moved,
// and need no role. Those of a custom cloud are not asked, since an emulator's names are not its own.
func (c *Cloud) IsServed(ctx context.Context, zone string, servers []string) bool {
	return !c.custom && slices.ContainsFunc(servers, func(server string) bool { return hasAuthority(ctx, net.JoinHostPort(server, "53"), zone) })
}

func hasAuthority(ctx context.Context, address, zone string) bool {
	name := dns.Fqdn(zone)
	reply, err := dns.ExchangeContext(ctx, new(dns.Msg).SetQuestion(name, dns.TypeSOA), address)
	// A server that has only the base zone refers to the zone, or answers from a wildcard.
	return err == nil && reply.Authoritative && slices.ContainsFunc(reply.Answer, func(rr dns.RR) bool {
		return rr.Header().Rrtype == dns.TypeSOA && strings.EqualFold(rr.Header().Name, name)
	})
}
