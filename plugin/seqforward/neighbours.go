package seqforward

import (
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/bufsize"
	"github.com/miekg/dns"
)

// bufsizeOf returns the largest UDP reply that a block's bufsize plugin allows. That plugin lowers
// the size in a client's OPT record, which forward passes on, but our queries have an OPT record of their own.
func bufsizeOf(server *dnsserver.Config) uint16 {
	if limit, ok := server.Handler("bufsize").(bufsize.Bufsize); ok {
		return uint16(limit.Size)
	}
	return dns.MaxMsgSize
}
