package site

import (
	"context"
	"fmt"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

// AwaitReady waits until each Cluster's metric says so, which an AKS cluster has too.
func (s *Site) AwaitReady(clusters ...fleet.Cluster) {
	s.T.Helper()
	for _, c := range clusters {
		s.DNS.AwaitMetric(e2e.Positive, "coredns_azuresync_cluster_ready", LabelsOf(c)...)
	}
}

// LabelsOf returns the labels that select a Cluster's series.
func LabelsOf(c fleet.Cluster) []string {
	return []string{fmt.Sprintf("cluster_namespace=%q", c.Namespace), fmt.Sprintf("cluster_name=%q", c.Name)}
}

const readyReason, inSync = "GSDNSZonesCreated", " is in sync"

// InSync reports whether a Cluster's condition says that it has all that it should have.
func InSync(c fleet.Cluster) bool {
	return strings.HasSuffix(fmt.Sprint(c.Infra.Condition(ZoneReady)["message"]), inSync)
}

// AwaitCondition waits until the condition is False for a reason, with a message that holds the texts.
// With GSDNSZonesCreated, it waits until the condition is True and tells of no problem.
func (s *Site) AwaitCondition(c fleet.Cluster, reason string, texts ...string) {
	s.T.Helper()
	if reason == readyReason {
		s.awaitCondition(c, "True", reason, append(texts, inSync))
	} else {
		s.awaitCondition(c, "False", reason, texts)
	}
}

// AwaitWarning waits until the condition is True, and its message tells of a problem with the reason and the texts.
func (s *Site) AwaitWarning(c fleet.Cluster, reason string, texts ...string) {
	s.T.Helper()
	s.awaitCondition(c, "True", readyReason, append(texts, "not in sync: "+reason+": "))
}

func (s *Site) awaitCondition(c fleet.Cluster, status, reason string, texts []string) {
	s.T.Helper()
	coredns.Eventually(s.T, func() error {
		condition := c.Infra.Condition(ZoneReady)
		if condition["status"] != status || condition["reason"] != reason || !containsAll(fmt.Sprint(condition["message"]), texts) {
			return fmt.Errorf("%s has the condition %v, want %s and %s with %q", c.Name, condition, status, reason, texts)
		}
		return nil
	})
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// Events returns a line for each Event in the first namespace.
func (s *Site) Events() string {
	var list core.EventList
	if err := s.API.List(context.Background(), &list, client.InNamespace(s.Label)); err != nil {
		s.T.Error(err)
	}
	var text strings.Builder
	for _, e := range list.Items {
		fmt.Fprintln(&text, e.InvolvedObject.Name, e.Type, e.Reason, e.Message)
	}
	return text.String()
}

// AwaitEvent waits for one whose line, "OBJECT TYPE REASON MESSAGE", holds the texts.
func (s *Site) AwaitEvent(texts ...string) {
	s.T.Helper()
	coredns.Eventually(s.T, func() error {
		events := s.Events()
		if !slices.ContainsFunc(strings.Split(events, "\n"), func(line string) bool { return containsAll(line, texts) }) {
			return fmt.Errorf("no Event has %q:\n%s", texts, events)
		}
		return nil
	})
}

// Finalizers returns those of the Cluster and of its infrastructure object.
func Finalizers(c fleet.Cluster) []string {
	return append(c.Get().GetFinalizers(), c.Infra.Get().GetFinalizers()...)
}
