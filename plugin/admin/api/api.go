// Package api is the JSON that the admin plugin serves and kubectl-fleetdns reads.
//
// A request's Host must be a loopback address or localhost, and a POST's Content-Type application/json.
// Any status but 200 comes with one line of plain text. Names are in lower case, fully qualified,
// and escaped as in a zone file.
package api

import (
	"fmt"
	"slices"
	"time"
)

// DefaultAddress is where the stanza listens if it names no address.
const DefaultAddress = "127.0.0.1:9155"

// The paths, each with its method, and the types of its request and its response.
const (
	StatusPath  = "/status"  // GET: Status
	TopPath     = "/top"     // GET: Top
	ExplainPath = "/explain" // POST: Question, Explanation
	FlushPath   = "/flush"   // POST: Flush, Flushed
)

// Status is how one replica stands.
type Status struct {
	Version string `json:"version"`
	// Corefile is the start of the SHA-256 of the one that is running, with its imports.
	Corefile string `json:"corefile"`
	// Problems has a sentence for each thing that is wrong, including those that the fields below show.
	Problems []string `json:"problems"`
	// Notes has a sentence for each kind of reply that the Corefile keeps from being reused.
	Notes []string `json:"notes,omitempty"`

	Records         []Records  `json:"records"`
	Upstreams       []Upstream `json:"upstreams"`
	LastMinute      Counts     `json:"lastMinute"`
	FailingClusters []Cluster  `json:"failingClusters"`

	// Search is the server's own search path. Under dnsPolicy Default that is its node's, with which the kubelet ends each pod's.
	Search []string `json:"search,omitempty"`
}

// Problemf adds a problem, unless another stanza has had the same.
func (s *Status) Problemf(format string, args ...any) {
	if problem := fmt.Sprintf(format, args...); !slices.Contains(s.Problems, problem) {
		s.Problems = append(s.Problems, problem)
	}
}

// Millis returns a duration as the fields have it.
func Millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Records is a clusterrecords stanza.
type Records struct {
	// Zone is the first that is not a reverse zone, such as "cluster.local.".
	Zone   string `json:"zone"`
	Synced bool   `json:"synced"`
	// AgeSeconds is how long ago the data was last known to be current. It is 0 while changes are arriving.
	AgeSeconds     float64  `json:"ageSeconds"`
	Services       int      `json:"services"`
	EndpointSlices int      `json:"endpointSlices"`
	Snapshot       Snapshot `json:"snapshot"`
}

// Snapshot is the state of a stanza's snapshot file.
type Snapshot string

// The states.
const (
	SnapshotOff     Snapshot = "off"
	SnapshotKept    Snapshot = "kept"
	SnapshotFailing Snapshot = "failing"
	SnapshotServing Snapshot = "serving"
)

// Upstream is one of a seqforward stanza's. Those of a stanza are listed in order.
type Upstream struct {
	// Zone is that of the names which the stanza forwards.
	Zone    string `json:"zone"`
	Address string `json:"address"`
	// State is up, down or failing.
	State string `json:"state"`
	// RoundTripMillis is a moving average. It is 0 until the upstream has replied to a client's question.
	RoundTripMillis float64 `json:"roundTripMillis"`
}

// Counts are of clients' questions. Stale and Shed are exact, and the others are estimates under load.
type Counts struct {
	// Seconds is the time that they cover: 50 to 60, or less after a start.
	Seconds   float64 `json:"seconds"`
	Questions int     `json:"questions"`
	Reused    int     `json:"reused"`
	Denied    int     `json:"denied"`
	Failed    int     `json:"failed"`
	Stale     int     `json:"stale"`
	Shed      int     `json:"shed"`
}

// Cluster is one whose records azuresync cannot keep. Only the replica that writes knows of any.
type Cluster struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Reason    string `json:"reason"`
}

// Top is one replica's traffic. Each list has the 50 largest rows, the largest first. Replicas' rows add up by Name.
type Top struct {
	Counts
	// A row of Clients has an IP address as its Name.
	Clients []Row `json:"clients"`
	// A row of the other lists is the names that differ only in their first label, and has a Name such as "*.example.org.".
	Names []Row `json:"names"`
	// Denials got NXDOMAIN. Failures got any other error, or were shed. Slow ones took 100 ms or more.
	Denials  []Row `json:"denials"`
	Failures []Row `json:"failures"`
	Slow     []Row `json:"slow"`
}

// Tally is how many questions a client or a name has had.
type Tally struct {
	Name      string `json:"name"`
	Questions int    `json:"questions"`
}

// Row is a client, or a group of names.
type Row struct {
	Tally
	// Names are its three commonest. If the first has all of a group's questions, the group is just that name.
	// In a client's row, several names that differ only in their first label are one entry that starts with "*.".
	Names []Tally `json:"names"`
	// Clients are a group's three heaviest.
	Clients       []Tally `json:"clients,omitempty"`
	SlowestMillis float64 `json:"slowestMillis"`
}

// Question is asked of the whole server, as a client's would be. No search path is applied.
type Question struct {
	Name string `json:"name"`
	// Type is such as AAAA. The default is A.
	Type string `json:"type,omitempty"`
	// Client is the IP address that plugins such as acl and view see. The default is 127.0.0.1.
	Client string `json:"client,omitempty"`
}

// Explanation is the answer to a Question, and why.
type Explanation struct {
	// Rcode is such as NXDOMAIN. It is empty if the server sends no reply.
	Rcode string `json:"rcode"`
	// Records are the answer section, a line of a zone file each.
	Records []string `json:"records"`
	Millis  float64  `json:"millis"`
	// Reasons has a sentence for each step, such as a rewrite, an alias and its target.
	Reasons []string `json:"reasons"`
}

// Flush names what to forget.
type Flush struct {
	Name string `json:"name"`
	// Zone adds all names below it.
	Zone bool `json:"zone,omitempty"`
}

// Flushed is the outcome of a Flush.
type Flushed struct {
	// Replies is how many were dropped from the store. The reused replies that rested on them are gone too.
	Replies int `json:"replies"`
	// Notes has a sentence for each cache that cannot be flushed.
	Notes []string `json:"notes,omitempty"`
}
