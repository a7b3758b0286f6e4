package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // as in kubectl
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

var errNoCluster = errors.New("no kubeconfig names a cluster")

// cluster is the API server. A command that is given addresses may not need one.
type cluster struct {
	config *rest.Config
	client *rest.RESTClient
	// err says why there is no client.
	err error
	// namespace is that of -n, or empty for all. The context's own is seldom where DNS runs.
	namespace string
	// timeout bounds each request, to the API server or to a DNS server.
	timeout time.Duration
}

func newCluster(loader clientcmd.ClientConfig, namespace string, timeout time.Duration) *cluster {
	c := &cluster{namespace: namespace, timeout: timeout}
	if c.config, c.err = loader.ClientConfig(); clientcmd.IsEmptyConfig(c.err) {
		c.err = errNoCluster
	}
	// The clientset would link every API group.
	scheme := runtime.NewScheme()
	if c.err = errors.Join(c.err, core.AddToScheme(scheme), discovery.AddToScheme(scheme)); c.err != nil {
		return c
	}
	c.config.APIPath, c.config.GroupVersion = "/api", &core.SchemeGroupVersion
	c.config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	c.config.ContentType, c.config.Timeout, c.config.QPS = runtime.ContentTypeProtobuf, timeout, -1
	c.client, c.err = rest.RESTClientFor(c.config)
	return c
}

// list returns the objects at a path of the API.
func list[T runtime.Object](ctx context.Context, c *cluster, path string, options meta.ListOptions) (items []T, err error) {
	if c.err != nil {
		return nil, c.err
	}
	pages := pager.New(func(ctx context.Context, options meta.ListOptions) (runtime.Object, error) {
		return c.client.Get().AbsPath(path).SpecificallyVersionedParams(&options, meta.ParameterCodec, meta.SchemeGroupVersion).Do(ctx).Get()
	})
	err = pages.EachListItem(ctx, options, func(object runtime.Object) error {
		item, ok := object.(T)
		if !ok {
			return fmt.Errorf("%s has a %T", path, object)
		}
		items = append(items, item)
		return nil
	})
	return items, err
}

// pods returns the pods that have not ended, from the API server's cache, which spares etcd a scan.
func (c *cluster) pods(ctx context.Context, namespace, labels string, fields ...string) ([]*core.Pod, error) {
	path := "/api/v1/pods"
	if namespace != "" {
		path = "/api/v1/namespaces/" + namespace + "/pods"
	}
	fields = append(fields, "status.phase!=Succeeded", "status.phase!=Failed")
	return list[*core.Pod](ctx, c, path, meta.ListOptions{LabelSelector: labels, FieldSelector: strings.Join(fields, ","), ResourceVersion: "0"})
}

// pod returns the pod NAMESPACE/POD. It lists, so that one verb is enough for all commands.
func (c *cluster) pod(ctx context.Context, fullName string) (*core.Pod, error) {
	namespace, name, _ := strings.Cut(fullName, "/")
	if namespace == "" || name == "" {
		return nil, fmt.Errorf("%q is not NAMESPACE/POD", fullName)
	}
	pods, err := c.pods(ctx, namespace, "", "metadata.name="+name)
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("the pod %s does not exist, or has ended", fullName)
	}
	return pods[0], nil
}

func podName(pod *core.Pod) string { return pod.Namespace + "/" + pod.Name }

// forward connects to a port on a pod's loopback. Each connection has a tunnel of its own, since one's error ends a tunnel.
// client-go's dialers take no context, so all happens behind a pipe, whose deadlines then cover the dialling too.
func (c *cluster) forward(pod *core.Pod, port int) net.Conn {
	near, far := net.Pipe()
	conn := &forwarded{Conn: near}
	go func() {
		if err := c.tunnel(pod, port, far); err != nil {
			conn.cause.Store(&err)
		}
		far.Close()
	}()
	return conn
}

// forwarded reports why its tunnel failed, in place of a bare end of the pipe.
type forwarded struct {
	net.Conn
	cause atomic.Pointer[error]
}

func (f *forwarded) Read(p []byte) (int, error)  { return f.explain(f.Conn.Read(p)) }
func (f *forwarded) Write(p []byte) (int, error) { return f.explain(f.Conn.Write(p)) }

func (f *forwarded) explain(n int, err error) (int, error) {
	if cause := f.cause.Load(); err != nil && cause != nil {
		return n, *cause
	}
	return n, err
}

// tunnel joins a connection to a pod's port, until either ends.
func (c *cluster) tunnel(pod *core.Pod, port int, conn net.Conn) error {
	url := c.client.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").Timeout(0).URL()
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, c.config)
	if err != nil {
		return err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return err
	}
	fallback := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	tunnel, _, err := portforward.NewFallbackDialerForStreaming(websocket, fallback, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return err
	}
	defer tunnel.Close()

	streams := map[string]httpstream.Stream{}
	for _, kind := range []string{core.StreamTypeError, core.StreamTypeData} {
		header := http.Header{}
		header.Set(core.StreamType, kind)
		header.Set(core.PortHeader, strconv.Itoa(port))
		header.Set(core.PortForwardRequestIDHeader, "0")
		if streams[kind], err = tunnel.CreateStream(header); err != nil {
			return err
		}
	}
	go func() {
		_, _ = io.Copy(streams[core.StreamTypeData], conn)
		tunnel.Close()
	}()
	var replies sync.WaitGroup
	defer replies.Wait()
	replies.Go(func() { _, _ = io.Copy(conn, streams[core.StreamTypeData]) })
	if message, _ := io.ReadAll(io.LimitReader(streams[core.StreamTypeError], 4096)); len(message) > 0 {
		tunnel.Close()
		return errors.New(string(message))
	}
	return nil
}
