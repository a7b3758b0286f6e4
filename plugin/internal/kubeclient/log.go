package kubeclient

import (
	"context"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/go-logr/logr/funcr"
	"k8s.io/klog/v2"
)

// Quiet returns a context in which client-go logs only at CoreDNS's debug level.
// The plugins report failures themselves, once and in plain words.
func Quiet(ctx context.Context, log clog.P) context.Context {
	return klog.NewContext(ctx, funcr.New(func(_, line string) { log.Debug(line) }, funcr.Options{}))
}
