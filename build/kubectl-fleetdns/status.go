package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
)

// statuses is the report of status.
type statuses struct {
	replies[api.Status]
	// Problems are the replicas' own, and those that only a view of all shows.
	Problems findings `json:"problems"`
}

func status(ctx context.Context, c *cluster, o options, _ []string) (report, error) {
	replicas, err := findReplicas(ctx, c, o, append(dnsSelectors, "app.kubernetes.io/name=azuresync")...)
	if err != nil {
		return nil, err
	}
	ask := func(r replica) (api.Status, error) { return call[api.Status](ctx, r, api.StatusPath, nil) }
	r := statuses{askAll(replicas, ask), findings{}}
	for _, reply := range r.Replicas {
		r.Problems.add(reply.Replica, reply.Result.Problems...)
		if reply.pod.Name != "" && !isReady(reply.pod) {
			r.Problems.add(reply.Replica, "The pod is not ready.")
		}
	}
	maps.Copy(r.Problems, disagreements(r.Replicas, "version", func(s api.Status) string { return s.Version }))
	maps.Copy(r.Problems, disagreements(r.Replicas, "Corefile", func(s api.Status) string { return s.Corefile }))

	// One may be a moment behind another, so only numbers that stay as they are can disagree.
	if len(disagreements(r.Replicas, "data", objects)) > 0 {
		time.Sleep(time.Second)
		steady := slices.DeleteFunc(askAll(replicas, ask).Replicas, func(now reply[api.Status]) bool {
			return !slices.ContainsFunc(r.Replicas, func(then reply[api.Status]) bool {
				return then.Replica == now.Replica && objects(then.Result) == objects(now.Result)
			})
		})
		maps.Copy(r.Problems, disagreements(steady, "data", objects))
	}
	return r, nil
}

func objects(s api.Status) string {
	return eachStanza(s, func(r api.Records) string {
		return fmt.Sprintf("%d Services and %d EndpointSlices", r.Services, r.EndpointSlices)
	})
}

func eachStanza(s api.Status, describe func(api.Records) string) string {
	var texts []string
	for _, records := range s.Records {
		texts = append(texts, describe(records))
	}
	return cmp.Or(strings.Join(texts, "; "), "-")
}

// disagreements compares the replicas of each install. Another install, such as azuresync's, has a Corefile of its own.
func disagreements(all []reply[api.Status], subject string, value func(api.Status) string) findings {
	installs, found := map[[3]string]findings{}, findings{}
	for _, r := range all {
		key := [3]string{r.pod.Namespace, r.pod.Labels["app.kubernetes.io/name"], r.pod.Labels["app.kubernetes.io/instance"]}
		if installs[key] == nil {
			installs[key] = findings{}
		}
		installs[key].add(r.Replica, fmt.Sprintf("The replicas disagree on the %s. Here it is %s.", subject, value(r.Result)))
	}
	for _, values := range installs {
		for sentence, replicas := range values {
			if len(values) > 1 {
				found[sentence] = append(found[sentence], replicas...)
			}
		}
	}
	return found
}

func (r statuses) ok() bool { return r.replies.ok() && len(r.Problems) == 0 }

func (r statuses) print() {
	var servers, upstreams, clusters [][]string
	notes := findings{}
	for _, reply := range r.Replicas {
		s, counts := reply.Result, reply.Result.LastMinute
		servers = append(servers, []string{
			reply.Replica, s.Version, s.Corefile, eachStanza(s, syncState), eachStanza(s, func(r api.Records) string { return string(r.Snapshot) }),
			perSecond(counts.Questions, counts.Seconds), percent(counts.Reused, counts.Questions),
			strconv.Itoa(counts.Failed), strconv.Itoa(counts.Stale), strconv.Itoa(counts.Shed),
		})
		for _, u := range s.Upstreams {
			upstreams = append(upstreams, []string{reply.Replica, u.Zone, u.Address, u.State, millis(u.RoundTripMillis)})
		}
		for _, c := range s.FailingClusters {
			clusters = append(clusters, []string{c.Namespace + "/" + c.Name, c.Reason})
		}
		notes.add(reply.Replica, s.Notes...)
	}
	table("REPLICA\tVERSION\tCOREFILE\tSYNC\tSNAPSHOT\tPER SECOND\tREUSED\tFAILED\tSTALE\tSHED", servers)
	table("REPLICA\tZONE\tUPSTREAM\tSTATE\tROUND TRIP", upstreams)
	table("FAILING CLUSTER\tREASON", clusters)
	notes.print("Notes:")
	r.Problems.print("Problems:")
	r.replies.print()
	if r.ok() {
		say("Nothing is wrong.")
	}
}

func syncState(r api.Records) string {
	age := (time.Duration(r.AgeSeconds) * time.Second).String()
	switch {
	case r.Synced && r.AgeSeconds == 0:
		return "current"
	case r.Synced || r.Snapshot == api.SnapshotServing:
		return age + " old"
	}
	return "not synced"
}
