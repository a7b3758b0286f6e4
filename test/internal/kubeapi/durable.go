package kubeapi

import (
	"errors"
	"os"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Durable is a Cluster whose data outlives it, and whose API server can be restarted. It has no CRDs.
type Durable struct {
	*Cluster
	certificates string
}

// StartDurable starts a Cluster with etcd's data in a folder, which is empty or was left by another Durable.
func StartDurable(cache, data, serviceRange string) (*Durable, error) {
	log.SetLogger(logr.Discard())
	dir, err := assets(cache)
	if err != nil {
		return nil, err
	}
	// In a folder of envtest's own, the certificates would not survive a restart.
	certificates, err := os.MkdirTemp("", "kube-apiserver-")
	if err != nil {
		return nil, err
	}
	env := &envtest.Environment{BinaryAssetsDirectory: dir, UseExistingCluster: new(false), ControlPlaneStartTimeout: 5 * time.Minute}
	env.ControlPlane.Etcd = &envtest.Etcd{DataDir: data}
	server := env.ControlPlane.GetAPIServer()
	server.CertDir = certificates
	// Unless told so, the server waits for a minute for its watchers to leave.
	server.Configure().Set("shutdown-watch-termination-grace-period", "1s").
		Set("service-cluster-ip-range", serviceRange).Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")

	d := &Durable{&Cluster{env: env}, certificates}
	config, err := env.Start()
	if err == nil {
		config.QPS = -1
		d.Client, err = client.New(config, client.Options{})
	}
	if err != nil {
		return nil, errors.Join(err, d.Stop())
	}
	return d, nil
}

// RestartAPIServer stops the API server, and returns when a new one is healthy at the same address. etcd keeps running.
func (d *Durable) RestartAPIServer() error {
	server := d.env.ControlPlane.GetAPIServer()
	if err := server.Stop(); err != nil {
		return err
	}
	return server.Start()
}

// Stop stops the servers, and leaves etcd's data.
func (d *Durable) Stop() error { return errors.Join(d.Cluster.Stop(), os.RemoveAll(d.certificates)) }
