package express

import (
	"slices"

	"github.com/coredns/caddy/caddyfile"
)

// A reply is reused only if clusterrecords or seqforward gave it. So a directive is safe unless it can change such
// a reply by the client or the time, can answer a common question ahead of those two, or must see each question.
var safeDirectives = []string{
	// These do not touch questions.
	"bind", "debug", "health", "multisocket", "pprof", "ready", "reload", "root", "timeouts",
	// These act alike on equal questions, and keep no record of them.
	"any", "bufsize", "cancel", "chaos", "errors", "header", "k8s_external", "loop", "metadata", "minimal", "nsid", "shed", "transfer",
	// These come after clusterrecords. Of a reply that they give, no plugin states a basis.
	"auto", "azuresync", "file", "forward", "grpc", "kubernetes", "secondary", "whoami",
	// What these do is done again for each reused reply.
	"cache", "clusterrecords", "loadbalance", "prometheus", "seqforward", pluginName,
}

// obstacles are the common directives that rule reuse out, each with its reason.
var obstacles = map[string]string{
	"log":      "must see each question",
	"dnstap":   "must see each question",
	"trace":    "must see each question",
	"acl":      "can answer by the client's address",
	"autopath": "answers by the client's address",
	"view":     "can pick the server block by the client's address",
	"rewrite":  "can change a question or its reply",
	"template": "can answer by the client's address",
	"hosts":    "can take over a name when its file changes",
}

func isKnown(directive string) bool {
	return obstacles[directive] != "" || slices.Contains(safeDirectives, directive)
}

// whyNoReuse returns the rest of a sentence about a directive, or "" if it is safe.
func whyNoReuse(directive string, tokens []caddyfile.Token) string {
	switch {
	case !isKnown(directive):
		return "is not known to be safe for it"
	case directive == "loadbalance" && (hasWord(tokens, "weighted") || hasWord(tokens, "prefer")):
		return "does more than shuffle"
	case directive == "k8s_external" && hasWord(tokens, "fallthrough"):
		return "can take over a name that it has passed on before"
	}
	return obstacles[directive]
}

func hasWord(tokens []caddyfile.Token, word string) bool {
	return slices.ContainsFunc(tokens, func(token caddyfile.Token) bool { return token.Text == word })
}
