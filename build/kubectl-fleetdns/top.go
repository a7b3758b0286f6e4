package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
)

// traffic is the report of top.
type traffic struct {
	// Top is the sum of the replicas'.
	api.Top
	// Owners has NAMESPACE/POD or "node NAME" for the clients' addresses.
	Owners    map[string]string `json:"owners"`
	Replicas  int               `json:"replicas"`
	Unreached findings          `json:"unreached"`
}

func top(ctx context.Context, c *cluster, o options, _ []string) (report, error) {
	replicas, err := findReplicas(ctx, c, o, dnsSelectors...)
	if err != nil {
		return nil, err
	}
	all := askAll(replicas, func(r replica) (api.Top, error) { return call[api.Top](ctx, r, api.TopPath, nil) })
	r := traffic{Owners: map[string]string{}, Replicas: len(all.Replicas), Unreached: all.Unreached}
	for _, reply := range all.Replicas {
		t := reply.Result
		r.Counts = api.Counts{
			Seconds: max(r.Seconds, t.Seconds), Questions: r.Questions + t.Questions, Reused: r.Reused + t.Reused,
			Denied: r.Denied + t.Denied, Failed: r.Failed + t.Failed, Stale: r.Stale + t.Stale, Shed: r.Shed + t.Shed,
		}
		r.Clients, r.Names, r.Slow = append(r.Clients, t.Clients...), append(r.Names, t.Names...), append(r.Slow, t.Slow...)
		r.Denials, r.Failures = append(r.Denials, t.Denials...), append(r.Failures, t.Failures...)
	}
	for _, rows := range []*[]api.Row{&r.Clients, &r.Names, &r.Denials, &r.Failures, &r.Slow} {
		*rows = mergeRows(*rows)
		for _, row := range *rows {
			r.Owners[heaviestClient(row).Name] = ""
		}
	}
	if err := c.findOwners(ctx, r.Owners); err != nil && !errors.Is(err, errNoCluster) {
		note("Some clients are shown only by address: %v", err)
	}
	return r, nil
}

// mergeRows adds up the rows of each name, and returns the ten largest.
func mergeRows(rows []api.Row) []api.Row {
	sums := map[string]api.Row{}
	for _, row := range rows {
		sum := sums[row.Name]
		sum.Name, sum.Questions, sum.SlowestMillis = row.Name, sum.Questions+row.Questions, max(sum.SlowestMillis, row.SlowestMillis)
		sum.Names, sum.Clients = append(sum.Names, row.Names...), append(sum.Clients, row.Clients...)
		sums[row.Name] = sum
	}
	rows = slices.SortedFunc(maps.Values(sums), func(a, b api.Row) int { return largestFirst(a.Tally, b.Tally) })
	rows = append([]api.Row{}, rows[:min(len(rows), 10)]...)
	for i, row := range rows {
		rows[i].Names, rows[i].Clients = mergeTallies(row.Names), mergeTallies(row.Clients)
	}
	return rows
}

func mergeTallies(tallies []api.Tally) (merged []api.Tally) {
	sums := map[string]api.Tally{}
	for _, t := range tallies {
		sums[t.Name] = api.Tally{Name: t.Name, Questions: sums[t.Name].Questions + t.Questions}
	}
	return slices.SortedFunc(maps.Values(sums), largestFirst)[:min(len(sums), 3)]
}

func largestFirst(a, b api.Tally) int {
	return cmp.Or(b.Questions-a.Questions, cmp.Compare(a.Name, b.Name))
}

// heaviestClient is the row itself if that is a client's.
func heaviestClient(row api.Row) api.Tally { return append(row.Clients, row.Tally)[0] }

// findOwners fills in whose each address is. It asks for each by itself, since a cluster may have 150,000 pods.
func (c *cluster) findOwners(ctx context.Context, owners map[string]string) error {
	nodes := sync.OnceValues(func() ([]*core.Node, error) {
		return list[*core.Node](ctx, c, "/api/v1/nodes", meta.ListOptions{ResourceVersion: "0"})
	})
	addresses := slices.Collect(maps.Keys(owners))
	names := make([]string, len(addresses))
	var group errgroup.Group
	group.SetLimit(4)
	for i, text := range addresses {
		if address, err := netip.ParseAddr(text); err == nil && text != "127.0.0.1" && text != "::1" {
			group.Go(func() (err error) {
				names[i], err = c.owner(ctx, address, nodes)
				return err
			})
		}
	}
	err := group.Wait()
	for i, address := range addresses {
		if owners[address] = names[i]; names[i] == "" {
			delete(owners, address)
		}
	}
	return err
}

func (c *cluster) owner(ctx context.Context, address netip.Addr, listNodes func() ([]*core.Node, error)) (string, error) {
	if name, err := c.podAt(ctx, address, "status.podIP="+address.String()); name != "" || err != nil {
		return name, err
	}
	nodes, err := listNodes()
	for _, node := range nodes {
		if slices.ContainsFunc(node.Status.Addresses, func(a core.NodeAddress) bool { return a.Address == address.String() }) {
			return "node " + node.Name, nil
		}
		for _, cidr := range node.Spec.PodCIDRs {
			// This is a pod's second address, which no field selects, or else the node's own or that of a pod that has gone.
			if network, err := netip.ParsePrefix(cidr); err == nil && network.Contains(address) {
				name, err := c.podAt(ctx, address, "spec.nodeName="+node.Name)
				return cmp.Or(name, "node "+node.Name), err
			}
		}
	}
	return "", err
}

func (c *cluster) podAt(ctx context.Context, address netip.Addr, field string) (string, error) {
	pods, err := c.pods(ctx, "", "", field)
	for _, pod := range pods {
		if slices.Contains(pod.Status.PodIPs, core.PodIP{IP: address.String()}) {
			if pod.Spec.HostNetwork {
				return "node " + pod.Spec.NodeName, nil
			}
			return podName(pod), nil
		}
	}
	return "", err
}

func (r traffic) ok() bool { return len(r.Unreached) == 0 }

func (r traffic) print() {
	say("%d questions in the last %.0f s at %s: %s reused, %s NXDOMAIN, %d failed, %d stale, %d shed",
		r.Questions, r.Seconds, counted(r.Replicas, "replica", "replicas"), percent(r.Reused, r.Questions), percent(r.Denied, r.Questions), r.Failed, r.Stale, r.Shed)
	say("")
	var clients [][]string
	for _, row := range r.Clients {
		clients = append(clients, []string{cmp.Or(r.Owners[row.Name], "-"), row.Name, strconv.Itoa(row.Questions), perSecond(row.Questions, r.Seconds), shares(row)})
	}
	table("CLIENT\tADDRESS\tQUESTIONS\tPER SECOND\tMOSTLY FOR", clients)
	r.printGroups("NAME", r.Names)
	r.printGroups("NXDOMAIN", r.Denials)
	r.printGroups("FAILED", r.Failures)
	r.printGroups("SLOW", r.Slow)
	r.Unreached.print("Not reached:")
}

func (r traffic) printGroups(heading string, groups []api.Row) {
	var rows [][]string
	for _, row := range groups {
		name, members, client := row.Name, shares(row), heaviestClient(row)
		if len(row.Names) == 1 && row.Names[0].Questions == row.Questions {
			name, members = row.Names[0].Name, "-"
		}
		from := cmp.Or(r.Owners[client.Name], client.Name) + " " + percent(client.Questions, row.Questions)
		rows = append(rows, []string{name, strconv.Itoa(row.Questions), millis(row.SlowestMillis), from, members})
	}
	table(heading+"\tQUESTIONS\tSLOWEST\tMOSTLY FROM\tMOSTLY FOR", rows)
}

// shares lists a row's commonest names. Those of a group need only their first label.
func shares(row api.Row) string {
	var texts []string
	for _, t := range row.Names {
		if t.Questions*100 >= row.Questions {
			texts = append(texts, strings.TrimSuffix(t.Name, strings.TrimPrefix(row.Name, "*"))+" "+percent(t.Questions, row.Questions))
		}
	}
	return cmp.Or(strings.Join(texts, ", "), "many names")
}
