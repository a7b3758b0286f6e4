package express

import (
	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func counterVec(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.NewCounterVec(prometheus.CounterOpts{Namespace: plugin.Namespace, Subsystem: pluginName, Name: name, Help: help}, labels)
}

func serverDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, pluginName, name), help, []string{"server"}, nil)
}

var (
	packetCount = counterVec("packets_total", "UDP packets that express has read.", "server")
	reusedCount = counterVec("reused_total", "Questions that were answered from a kept reply.", "server")
	shedCount   = counterVec("shed_total", "Questions that were shed because their source held too much of a full resource.", "server", "resource")

	kernelDropsDesc = serverDesc("kernel_drops_total", "Packets that the kernel dropped at express's sockets.")
	isolatedDesc    = serverDesc("isolated_sources", "Heavy sources that are kept out of the shared sockets.")
	keptDesc        = serverDesc("kept_replies", "Replies that are kept for reuse.")
	keptBytesDesc   = serverDesc("kept_bytes", "The memory that the kept replies take.")
)

func init() { prometheus.MustRegister(prometheus.CollectorFunc(collectListeners)) }

// collectListeners reads the running listeners at each scrape, so no series outlives its sockets.
func collectListeners(metrics chan<- prometheus.Metric) {
	for _, l := range listeners.All() {
		replies, bytes := l.current().replies.Usage()
		metrics <- prometheus.MustNewConstMetric(keptDesc, prometheus.GaugeValue, float64(replies), l.label)
		metrics <- prometheus.MustNewConstMetric(keptBytesDesc, prometheus.GaugeValue, float64(bytes), l.label)
		group := l.group.Load()
		if group == nil {
			continue
		}
		dropped, isolated := group.Usage()
		metrics <- prometheus.MustNewConstMetric(kernelDropsDesc, prometheus.CounterValue, float64(dropped), l.label)
		metrics <- prometheus.MustNewConstMetric(isolatedDesc, prometheus.GaugeValue, float64(isolated), l.label)
	}
}
