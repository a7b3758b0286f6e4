package azure

import (
	"cmp"
	"maps"
	"net/http"
	"strings"
)

func (z *zone) ttlKey() string {
	if z.id.Private {
		return "ttl"
	}
	return "TTL"
}

// fixedProperties are those that every record set of the zone has, and that no write changes.
func (z *zone) fixedProperties() object {
	if z.id.Private {
		return object{"isAutoRegistered": false}
	}
	return object{"targetResource": object{}, "provisioningState": "Succeeded"}
}

func (z *zone) renderRecord(set *recordSet) object {
	properties := z.fixedProperties()
	properties["fqdn"], properties[z.ttlKey()] = z.fqdn(set.name), set.ttl
	switch {
	case !set.typ.single():
		properties[set.typ.key] = append([]object{}, set.records...)
	case len(set.records) > 0:
		properties[set.typ.key] = set.records[0]
	}
	if len(set.metadata) > 0 {
		properties["metadata"] = set.metadata
	}
	return object{
		"id": z.id.String() + "/" + set.typ.name + "/" + set.name, "name": set.name,
		"type": z.id.resourceType() + "/" + set.typ.name, "etag": set.etag, "properties": properties,
	}
}

func (r *call) findType() (*recordType, *problem) {
	if typ := findType(r.recordType, r.zoneID.Private); typ != nil {
		return typ, nil
	}
	return nil, gatewayError(http.StatusBadRequest, "InvalidResourceType",
		"The resource type '%s/%s' could not be found.", r.zoneID.resourceType(), r.recordType)
}

// findRecord checks the type and name in the path. The set is nil if there is none.
func (r *call) findRecord() (*recordType, *recordSet, *problem) {
	typ, p := r.findType()
	return typ, r.zone.records[recordKey(r.name, r.recordType)], cmp.Or(p, r.zone.checkName(r.name))
}

func (r *call) recordNotFound() *problem {
	return dnsError(http.StatusNotFound, "NotFound", "The resource record '%s' does not exist in resource group '%s'.",
		r.name, r.zoneID.Group.Name)
}

func (r *call) recordPrecondition(set *recordSet) *problem {
	var etag string
	if set != nil {
		etag = set.etag
	}
	return r.precondition("Record set "+strings.ToLower(r.name), etag)
}

func (*Cloud) getRecord(r *call) reply {
	switch _, set, p := r.findRecord(); {
	case p != nil:
		return p.reply()
	case set == nil:
		return r.recordNotFound().reply()
	default:
		return resourceReply(http.StatusOK, r.zone.renderRecord(set))
	}
}

func (c *Cloud) listRecords(r *call) reply {
	if _, p := r.findType(); p != nil && r.recordType != "" {
		return p.reply()
	}
	suffix := strings.ToLower(r.Query.Get("$recordsetnamesuffix"))
	sets := maps.Clone(r.zone.records)
	maps.DeleteFunc(sets, func(_ string, set *recordSet) bool {
		return r.recordType != "" && set.typ.name != r.recordType || suffix != "" && !strings.HasSuffix(set.name, "."+suffix)
	})
	return page(c, r, sets, r.zone.renderRecord)
}

// writeRecord serves PUT, which replaces the whole set, and PATCH, which replaces the properties that it gives.
func (c *Cloud) writeRecord(r *call) reply {
	var body struct {
		envelope
		Properties object `json:"properties"`
	}
	z := r.zone
	typ, old, p := r.findRecord()
	if p := cmp.Or(p, r.decode(&body)); p != nil {
		return p.reply()
	}
	set := recordSet{name: r.name, typ: typ}
	if r.Method == http.MethodPatch {
		if old == nil {
			return r.recordNotFound().reply()
		}
		set = *old
	}
	if p := z.readProperties(&set, body.Properties); p != nil {
		return p.reply()
	}
	if p := cmp.Or(z.check(&set), r.recordPrecondition(old), z.checkCNAME(&set)); p != nil {
		return p.reply()
	}
	if quota := c.recordSetQuota(z.id.Private); old == nil && len(z.records) >= quota {
		return badRequest("The zone has reached its quota of %d record sets.", quota).reply()
	}
	z.store(&set)
	return resourceReply(putStatus(old != nil), z.renderRecord(&set))
}

// readProperties copies into set what properties gives.
func (z *zone) readProperties(set *recordSet, properties object) *problem {
	fixed := z.fixedProperties()
	for key, value := range properties {
		var ok bool
		switch {
		case value == nil:
			continue
		case key == z.ttlKey():
			set.ttl, ok = value.(int64)
		case key == "metadata":
			set.metadata, ok = asStrings(value)
		case key == set.typ.key:
			set.records, ok = asRecords(value, set.typ.single())
		default: // a client may send back what it has read
			ok = key == "fqdn" || string(marshal(value)) == string(marshal(fixed[key]))
		}
		if !ok {
			return badRequest("The property '%s' is not valid in this record set of type %s.", key, set.typ.name)
		}
	}
	return nil
}

func asStrings(value any) (map[string]string, bool) {
	o, ok := value.(object)
	pairs := make(map[string]string, len(o))
	for key, v := range o {
		if pairs[key], ok = v.(string); !ok {
			break
		}
	}
	return pairs, ok
}

func asRecords(value any, single bool) ([]object, bool) {
	if single {
		value = []any{value}
	}
	list, ok := value.([]any)
	records := make([]object, len(list))
	for i, item := range list {
		if records[i], ok = item.(object); !ok {
			break
		}
	}
	return records, ok
}

func (*Cloud) deleteRecord(r *call) reply {
	typ, set, p := r.findRecord()
	if p == nil {
		p = cmp.Or(checkDeletable(r.name, typ), r.recordPrecondition(set))
	}
	switch {
	case p != nil:
		return p.reply()
	case set == nil:
		return emptyReply(http.StatusNoContent)
	default:
		delete(r.zone.records, recordKey(r.name, typ.name))
		return emptyReply(http.StatusOK)
	}
}
