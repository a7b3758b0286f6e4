package azure

import (
	"math"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"
)

const maxRecordsPerSet = 20

func (z *zone) fqdn(name string) string {
	if name == apex {
		return z.id.Name + "."
	}
	return name + "." + z.id.Name + "."
}

// checkName allows * only as the whole of the leftmost label.
func (z *zone) checkName(name string) *problem {
	if name == apex || name == "*" ||
		isDomainName(strings.TrimPrefix(name, "*.")) && len(name+"."+z.id.Name) <= maxNameLength {
		return nil
	}
	return badRequest("The record set relative name '%s' is invalid.", name)
}

// check applies the rules that a record set must meet whatever else is in the zone.
func (z *zone) check(set *recordSet) *problem {
	switch typ := set.typ.name; {
	case set.ttl < 1 || set.ttl > math.MaxInt32:
		return badRequest("The TTL must be given, and be from 1 to %d.", math.MaxInt32)
	case typ == "CNAME" && set.name == apex:
		return badRequest("A record set of type CNAME is not allowed at the apex.")
	case typ == "SOA" && (set.name != apex || len(set.records) == 0):
		return badRequest("A zone has exactly one SOA record, at its apex.")
	case typ == "NS" && strings.HasPrefix(set.name, "*"):
		return badRequest("A record set of type NS cannot be a wildcard.")
	case len(set.records) > maxRecordsPerSet || len(set.records) > 1 && set.typ.single():
		return badRequest("%d records are more than the quota for a record set of type %s.", len(set.records), typ)
	}
	var values []string
	for _, record := range set.records {
		if p := set.typ.check(record); p != nil {
			return p
		}
		value := set.typ.format(record)
		if slices.Contains(values, value) {
			return badRequest("The record set holds '%s' more than once.", value)
		}
		values = append(values, value)
	}
	if set.typ == typeNS && set.name == apex {
		for _, server := range z.nameServers {
			if !slices.Contains(values, server) {
				return badRequest("The name server '%s' cannot be removed from the apex.", server)
			}
		}
	}
	return checkMetadata(set.metadata)
}

// checkCNAME keeps a CNAME alone at its name (RFC 1034, section 3.6.2).
func (z *zone) checkCNAME(set *recordSet) *problem {
	for _, other := range publicTypes {
		if (other.name == "CNAME") != (set.typ.name == "CNAME") && z.records[recordKey(set.name, other.name)] != nil {
			return dnsError(http.StatusConflict, "Conflict",
				"The %s record could not be created because a %s record with the same name already exists in this zone.",
				set.typ.name, other.name)
		}
	}
	return nil
}

func checkDeletable(name string, typ *recordType) *problem {
	if name == apex && (typ.name == "NS" || typ.name == "SOA") {
		return badRequest("The record set of type %s at the apex cannot be deleted.", typ.name)
	}
	return nil
}

// store gives set a new ETag and keeps a copy. Public DNS keeps an IPv6 address in its short form, though the reply
// to the write shows it as it was sent; private DNS keeps it as it was sent.
func (z *zone) store(set *recordSet) {
	set.name, set.etag = strings.ToLower(set.name), uuid.NewString()
	kept := *set
	if set.typ.name == "AAAA" && !z.id.Private {
		kept.records = nil
		for _, record := range set.records {
			kept.records = append(kept.records, set.typ.parse(netip.MustParseAddr(set.typ.format(record)).String())...)
		}
	}
	z.records[recordKey(set.name, set.typ.name)] = &kept
}
