package snapshot

import (
	"maps"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// reset empties l. It keeps the room for endpoints, which are the bulk of a file.
func (l *line) reset() {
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
			l.Endpoints = append(l.Endpoints, formatEndpoint(all.At(i)))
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
func (l *line) object(kind index.Kind) (index.Object, error) {
	if err := l.check(); err != nil {
		return nil, err
	}
	key := index.Key{Namespace: l.Namespace, Name: l.Name}
	switch kind {
	case index.Namespaces:
		return &index.Namespace{Key: index.Key{Name: l.Name}}, nil
	case index.Services, index.Imports:
		return &index.Service{
			Key: key, ClusterIPs: l.Addrs, Ports: l.ports(), External: l.External,
			Headless: l.Headless, ExternalName: l.ExternalName, Alias: l.Alias,
		}, nil
	case index.Pods:
		return &index.Pod{Key: key, Addrs: l.Addrs, Labels: index.NewLabels(l.Labels), Terminating: l.Terminating}, nil
	default:
		return l.slice(key)
	}
}

func (l *line) slice(key index.Key) (_ index.Object, err error) {
	endpoints := make([]index.Endpoint, len(l.Endpoints))
	for i, text := range l.Endpoints {
		if endpoints[i], err = parseEndpoint(text); err != nil {
			return nil, err
		}
	}
	return index.NewSlice(index.Slice{Key: key, Service: l.Service, Cluster: l.Cluster, Ports: l.ports()}, endpoints), nil
}

func (l *line) ports() []index.Port {
	ports := make([]index.Port, len(l.Ports))
	for i, p := range l.Ports {
		ports[i] = index.Port(p)
	}
	return ports
}
