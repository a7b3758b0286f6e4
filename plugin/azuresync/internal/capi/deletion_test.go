package capi

import (
	"fmt"
	"testing"
)

func TestHook(t *testing.T) {
	const (
		held     = "finalizers: [" + clusterFinalizer + "]"
		topology = "topology: {version: v1.34.0}"
		waiting  = `conditions: [{type: Deleting, status: "True", reason: WaitingForBeforeDeleteHook}]`
	)
	for _, test := range []struct {
		metadata, spec, status string
		want                   Hook
	}{
		{held, "", "", NoHook},
		{held, topology, "", HookUndecided},
		{held, topology, `conditions: [{type: Deleting, status: "False", reason: NotDeleting}]`, HookUndecided},
		{held, topology, waiting, HookBlocks},
		{held, topology, "v1beta2: {" + waiting + "}", HookBlocks},
		{held + ", annotations: {" + okToDeleteAnnotation + `: ""}`, topology, waiting, HookPassed},
		{held, topology, `conditions: [{type: Deleting, status: "True", reason: WaitingForWorkersDeletion}]`, HookPassed},
		{"", topology, "", HookPassed},
	} {
		text := fmt.Sprintf("{apiVersion: cluster.x-k8s.io/v1, kind: Cluster, metadata: {%s}, spec: {%s}, status: {%s}}", test.metadata, test.spec, test.status)
		if got := parseCluster(decode(t, text)).Hook; got != test.want {
			t.Errorf("%s: got %d, want %d", text, got, test.want)
		}
	}
}
