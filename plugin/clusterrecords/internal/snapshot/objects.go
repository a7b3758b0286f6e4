package snapshot

import (
	"maps"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// reset empties l. It keeps the room for endpoints, which are the bulk of a file.
func (l *line) reset() {
	// JSON is decoded over whatever an element held before.
	clear(l.Endpoints)
	*l = line{Endpoints: l.Endpoints[:0]}
}

// set makes l the line for an object.
func (l *line) set(kind index.Kind, object index.Object) {
	l.reset()
	l.Kind, l.Namespace, l.Name = kindNames[kind], object.ObjectKey().Namespace, object.ObjectKey().Name
	switch object := object.(type) {
	case *index.Service:
		l.Addrs, l.External = object.ClusterIPs, object.External
		l.Headless, l.ExternalName, l.Alias = object.Headless, object.ExternalName, object.Alias
		l.setPorts(object.Ports)
	case *index.Slice:
		l.Service, l.Cluster = object.Service, object.Cluster
		l.setPorts(object.Ports)
		all := object.All()
		for i := range all.Len() {
			l.Endpoints = append(l.Endpoints, endpoint(all.At(i)))
		}
	case *index.Pod:
		l.Addrs, l.Labels, l.Terminating = object.Addrs, maps.Collect(object.Labels.All()), object.Terminating
	}
}

func (l *line) setPorts(ports []index.Port) {
	for _, p := range ports {
		l.Ports = append(l.Ports, port(p))
	}
}

// object is the reverse of set.
func (l *line) object(kind index.Kind) index.Object {
	key := index.Key{Namespace: l.Namespace, Name: l.Name}
	switch kind {
	case index.Namespaces:
		return &index.Namespace{Key: index.Key{Name: l.Name}}
	case index.Services, index.Imports:
		return &index.Service{
			Key: key, ClusterIPs: l.Addrs, Ports: l.ports(), External: l.External,
			Headless: l.Headless, ExternalName: l.ExternalName, Alias: l.Alias,
		}
	case index.Pods:
		return &index.Pod{Key: key, Addrs: l.Addrs, Labels: index.NewLabels(l.Labels), Terminating: l.Terminating}
	default:
		endpoints := make([]index.Endpoint, len(l.Endpoints))
		for i, e := range l.Endpoints {
			endpoints[i] = index.Endpoint(e)
		}
		return index.NewSlice(index.Slice{Key: key, Service: l.Service, Cluster: l.Cluster, Ports: l.ports()}, endpoints)
	}
}

func (l *line) ports() []index.Port {
	ports := make([]index.Port, len(l.Ports))
	for i, p := range l.Ports {
		ports[i] = index.Port(p)
	}
	return ports
}
