package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
)

// dnsSelectors find the pods of kubeadm's Deployment, of our DaemonSet, of the chart, and of OpenShift.
var dnsSelectors = []string{"k8s-app=kube-dns", "app.kubernetes.io/name=fleetdns", "fleetdns.io/dns", "fleetdns.io/dns", "dns.operator.openshift.io/daemonset-dns"}

// replica is one server's admin.
type replica struct {
	name string
	// pod is empty with --admin.
	pod    *core.Pod
	client *http.Client
}

// findReplicas returns those of --admin, or else the pods of -l, or else those of the selectors.
func findReplicas(ctx context.Context, c *cluster, o options, selectors ...string) ([]replica, error) {
	found := map[string]replica{}
	add := func(name string, pod *core.Pod, dial func() (net.Conn, error)) {
		transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return dial() }}
		found[name] = replica{name, pod, &http.Client{Transport: transport, Timeout: c.timeout}}
	}
	for _, address := range o.admin {
		address = withPort(strings.TrimSpace(address), o.adminPort)
		add(address, new(core.Pod), func() (net.Conn, error) { return net.DialTimeout("tcp", address, c.timeout) })
	}
	if len(o.admin) > 0 {
		selectors = nil
	} else if o.selector != "" {
		selectors = []string{o.selector}
	}
	for _, selector := range selectors {
		pods, err := c.pods(ctx, c.namespace, selector)
		if err != nil {
			return nil, fmt.Errorf("finding the pods (-n looks in one namespace, and --admin needs no cluster): %w", err)
		}
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil {
				add(podName(pod), pod, func() (net.Conn, error) { return c.forward(pod, o.adminPort), nil })
			}
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("no pod in %s has %s: name others with -n and -l", cmp.Or(c.namespace, "any namespace"), strings.Join(selectors, " or "))
	}
	return slices.SortedFunc(maps.Values(found), func(a, b replica) int { return cmp.Compare(a.name, b.name) }), nil
}

// withPort adds a port to an address that has none.
func withPort(address string, port int) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(port))
}

// call makes one request of an admin. It is a POST if there is a body.
func call[T any](ctx context.Context, r replica, path string, body any) (result T, err error) {
	method, text := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPost
		text, _ = json.Marshal(body) // the api's types cannot fail
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(text))
	if err != nil {
		return result, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := r.client.Do(request)
	if err != nil {
		return result, errors.Unwrap(err) // the URL is made up
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ = io.ReadAll(io.LimitReader(response.Body, 200))
		return result, fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(text))
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, 4<<20)).Decode(&result); err != nil {
		return result, fmt.Errorf("reading the reply: %w", err)
	}
	return result, nil
}

// findings are sentences, each with the replicas of which it holds.
type findings map[string][]string

func (f findings) add(replica string, sentences ...string) {
	for _, sentence := range sentences {
		f[sentence] = append(f[sentence], replica)
	}
}

func (f findings) print(heading string) {
	if len(f) > 0 {
		say("%s", heading)
	}
	for _, sentence := range slices.Sorted(maps.Keys(f)) {
		say("  %s: %s", abridge(f[sentence], paragraph), sentence)
	}
}

type reply[T any] struct {
	Replica string `json:"replica"`
	Result  T      `json:"result"`
	pod     *core.Pod
}

// replies is what all replicas said, or why they did not.
type replies[T any] struct {
	Replicas  []reply[T] `json:"replicas"`
	Unreached findings   `json:"unreached"`
}

// askAll asks the replicas in parallel.
func askAll[T any](replicas []replica, ask func(replica) (T, error)) replies[T] {
	results, errs := make([]T, len(replicas)), make([]error, len(replicas))
	var group errgroup.Group
	group.SetLimit(32)
	for i, r := range replicas {
		group.Go(func() error {
			defer r.client.CloseIdleConnections()
			results[i], errs[i] = ask(r)
			return nil
		})
	}
	_ = group.Wait()
	all := replies[T]{[]reply[T]{}, findings{}}
	for i, r := range replicas {
		if errs[i] == nil {
			all.Replicas = append(all.Replicas, reply[T]{r.name, results[i], r.pod})
		} else {
			all.Unreached.add(r.name, whyUnreached(r.pod, errs[i]))
		}
	}
	return all
}

func whyUnreached(pod *core.Pod, err error) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return fmt.Sprintf("Its container %s is not running: %s.", container.Name, waiting.Reason)
		}
	}
	switch {
	case os.IsTimeout(err):
		return "No reply came within --request-timeout."
	case pod.Status.Phase == core.PodPending:
		return "It is Pending."
	case strings.Contains(err.Error(), "error forwarding port") && strings.Contains(strings.ToLower(err.Error()), "connection refused"):
		// The kubelet passes on only the text of the runtime's error.
		return "It has no admin: it runs stock CoreDNS, or its Corefile lacks the stanza or names another --admin-port."
	}
	return err.Error()
}

func (r replies[T]) ok() bool { return len(r.Unreached) == 0 }

func (r replies[T]) print() { r.Unreached.print("Not reached:") }

// flushed is the report of flush.
type flushed struct {
	replies[api.Flushed]
	notes findings
}

func flush(ctx context.Context, c *cluster, o options, args []string) (report, error) {
	questions, err := parseQuestions(args)
	if err != nil {
		return nil, err
	}
	if zone, isGroup := strings.CutPrefix(args[0], "*."); isGroup {
		return nil, fmt.Errorf("for all names below %s, run flush --zone %[1]s", zone)
	}
	replicas, err := findReplicas(ctx, c, o, dnsSelectors...)
	r := flushed{notes: findings{}, replies: askAll(replicas, func(r replica) (api.Flushed, error) {
		return call[api.Flushed](ctx, r, api.FlushPath, api.Flush{Name: questions[0].name, Zone: o.zone})
	})}
	for _, reply := range r.Replicas {
		r.notes.add(reply.Replica, reply.Result.Notes...)
	}
	return r, err
}

func (r flushed) ok() bool { return r.replies.ok() && len(r.notes) == 0 }

func (r flushed) print() {
	for _, reply := range r.Replicas {
		say("%s dropped %s.", reply.Replica, counted(reply.Result.Replies, "reply", "replies"))
	}
	if len(r.Replicas) > 0 && !slices.ContainsFunc(r.Replicas, func(r reply[api.Flushed]) bool { return r.Result.Replies > 0 }) {
		say("If the name is an ExternalName Service's, or is rewritten, flush the name that explain leads to.")
	}
	r.notes.print("Not flushed:")
	r.replies.print()
}
