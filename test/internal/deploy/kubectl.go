package deploy

import "testing"

// Kubectl returns the path of kubectl: the one on PATH, or else conda-forge's, which it fetches into cache.
func Kubectl(t testing.TB, cache string) string {
	t.Helper()
	return tool(t, cache, "kubectl", "kubernetes-client", "1.34.3")
}
