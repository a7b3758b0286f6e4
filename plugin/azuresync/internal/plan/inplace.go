package plan

import "maps"

// LeadsToServers reports whether the name is delegated to exactly these name servers, whoever wrote that.
func (p Parent) LeadsToServers(servers []string) bool {
	return len(servers) > 0 && p.leadsTo(&Zone{NameServers: servers})
}

// HasAPI reports whether a zone's api and apiserver lead to the target, whoever wrote them.
// While the target is not known, the records that they have are held, so any will do.
func HasAPI(have []Record, api Target) bool {
	d := zoneDiff{have: have}
	for _, name := range []string{API, APIServer} {
		answers := map[Type]Record{}
		for _, record := range d.at(name) {
			if record.Type == NS {
				return false
			}
			if record.givesAddress() && len(record.Values) > 0 {
				answers[record.Type] = record
			}
		}
		asWanted := maps.EqualFunc(answers, d.sets(Want{Name: name, Target: api}), func(a, b Record) bool { return sameValues(a.Values, b.Values) })
		if len(answers) == 0 || api.Known() && !asWanted {
			return false
		}
	}
	return true
}

// Networks returns the networks that see the zone, which are those whose links have not failed.
func (p Private) Networks() (networks []string) {
	for _, link := range p.Links {
		if !link.Failed {
			networks = append(networks, link.VNet)
		}
	}
	return networks
}
