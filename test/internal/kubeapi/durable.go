package kubeapi

import (
	"errors"
	"os"

	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Durable is a Cluster whose data outlives it, and whose API server can be restarted. It has no CRDs.
type Durable struct {
	*Cluster
	certificates string
}

// StartDurable starts a Cluster with etcd's data in a folder, which is empty or was left by another Durable.
func StartDurable(cache, data, serviceRange string) (*Durable, error) {
	// In a folder of envtest's own, the certificates would not survive a restart.
	certificates, err := os.MkdirTemp("", "kube-apiserver-")
	if err != nil {
		return nil, err
	}
	env := new(envtest.Environment)
	env.ControlPlane.Etcd = &envtest.Etcd{DataDir: data}
	env.ControlPlane.GetAPIServer().CertDir = certificates
	cluster, err := start(cache, env, "service-cluster-ip-range="+serviceRange)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(certificates))
	}
	return &Durable{cluster, certificates}, nil
}

// RestartAPIServer stops the API server, and returns when a new one is healthy at the same address. etcd keeps running.
func (d *Durable) RestartAPIServer() error {
	if err := d.stopAPIServer(); err != nil {
		return err
	}
	return d.env.ControlPlane.GetAPIServer().Start()
}

// Stop stops the servers, and leaves etcd's data.
func (d *Durable) Stop() error {
	return errors.Join(d.stopAPIServer(), d.Cluster.Stop(), os.RemoveAll(d.certificates))
}

// stopAPIServer takes it for no failure that envtest has to kill a slow one, since it holds no data.
func (d *Durable) stopAPIServer() error {
	server := d.env.ControlPlane.GetAPIServer()
	if server.Stop() == nil {
		return nil
	}
	return server.Stop() // this waits for the killed process to end
}
