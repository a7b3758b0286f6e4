// Package kubeapi runs a real etcd and kube-apiserver on loopback, with RBAC on.
package kubeapi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	authorization "k8s.io/api/authorization/v1"
	rbac "k8s.io/api/rbac/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	mcscrd "sigs.k8s.io/mcs-api/config/crd"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"
	"sigs.k8s.io/yaml"
)

// Cluster is a control plane with no controllers and no nodes. It is dual stack,
// and has the ServiceImport CRD.
type Cluster struct {
	// Client may do anything.
	client.Client

	env   *envtest.Environment
	users atomic.Int32
}

// Start starts a Cluster. The servers' binaries are kept in cache.
// Flags, such as "watch-cache=false", are for kube-apiserver.
func Start(cache string, flags ...string) (*Cluster, error) {
	serviceImports := new(extensions.CustomResourceDefinition)
	if err := yaml.Unmarshal(mcscrd.ServiceImportCRD, serviceImports); err != nil {
		return nil, err
	}
	return start(cache, &envtest.Environment{CRDs: []*extensions.CustomResourceDefinition{serviceImports}}, flags...)
}

func start(cache string, env *envtest.Environment, flags ...string) (_ *Cluster, err error) {
	log.SetLogger(logr.Discard())
	if env.BinaryAssetsDirectory, err = assets(cache); err != nil {
		return nil, err
	}
	env.UseExistingCluster = new(false) // whatever the environment says
	// A server with the benchmark's large cluster is slow to do either.
	env.ControlPlaneStartTimeout, env.ControlPlaneStopTimeout = 5*time.Minute, 2*time.Minute
	env.ControlPlane.GetAPIServer().Configure().
		Set("authorization-mode", "RBAC").
		Set("service-cluster-ip-range", "10.96.0.0/16,fd00:10:96::/108").
		Set("advertise-address", "127.0.0.1").
		// Unless told so, the server waits for a minute for its watchers to leave.
		Set("shutdown-watch-termination-grace-period", "1s").
		// The reconciler refuses to publish a loopback address.
		Set("endpoint-reconciler-type", "none")
	setFlags(env.ControlPlane.GetAPIServer(), flags)
	config, err := env.Start()
	if err != nil {
		return nil, errors.Join(err, env.Stop())
	}

	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	types := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(types), mcs.Install(types)); err != nil {
		return nil, errors.Join(err, env.Stop())
	}
	admin, err := client.New(config, client.Options{Scheme: types})
	if err != nil {
		return nil, errors.Join(err, env.Stop())
	}
	return &Cluster{Client: admin, env: env}, nil
}

func setFlags(server *envtest.APIServer, flags []string) {
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		server.Configure().Set(name, value)
	}
}

// Stop stops the servers and removes their data.
func (c *Cluster) Stop() error { return c.env.Stop() }

// AdminKubeconfig returns a kubeconfig that may do anything, and names no file.
func (c *Cluster) AdminKubeconfig() []byte { return c.env.KubeConfig }

// Install adds CRDs, and waits until they are served.
func (c *Cluster) Install(crds ...*extensions.CustomResourceDefinition) error {
	if _, err := envtest.InstallCRDs(c.env.Config, envtest.CRDInstallOptions{CRDs: crds, MaxTime: time.Minute}); err != nil {
		return err
	}
	var kinds []schema.GroupVersionKind
	for _, crd := range crds {
		for _, version := range crd.Spec.Versions {
			if version.Served {
				kinds = append(kinds, schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind})
			}
		}
	}
	var filling errgroup.Group
	for _, kind := range kinds {
		filling.Go(func() error { return c.awaitCache(kind) })
	}
	return filling.Wait()
}

// awaitCache has the API server fill its cache of a kind, which it does only on demand.
// Until then it may refuse a watch, and so make the code under test list a second time.
func (c *Cluster) awaitCache(kind schema.GroupVersionKind) (err error) {
	list := new(unstructured.UnstructuredList)
	list.SetGroupVersionKind(kind)
	timedOut := wait.PollUntilContextTimeout(context.Background(), 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		err = c.List(ctx, list, &client.ListOptions{Raw: &meta.ListOptions{ResourceVersion: "0"}})
		return err == nil, nil
	})
	return errors.Join(timedOut, err)
}

// Permit allows verbs on resources of an API group.
func Permit(group string, verbs []string, resources ...string) rbac.PolicyRule {
	return rbac.PolicyRule{APIGroups: []string{group}, Verbs: verbs, Resources: resources}
}

// ListWatch are the only verbs in stock CoreDNS's role.
var ListWatch = []string{"list", "watch"}

// StockRole is what distributions grant CoreDNS.
var StockRole = []rbac.PolicyRule{
	Permit("", ListWatch, "endpoints", "services", "pods", "namespaces"),
	Permit("discovery.k8s.io", ListWatch, "endpointslices"),
}

// MulticlusterRole is StockRole with what the multicluster option needs.
var MulticlusterRole = append([]rbac.PolicyRule{Permit(mcs.GroupName, ListWatch, "serviceimports")}, StockRole...)

// User is an identity with a client certificate.
type User struct {
	Config *rest.Config
	// Kubeconfig is the path of a file.
	Kubeconfig string

	cluster *Cluster
	name    string
}

// NewUser returns a user who may do only what the rules allow.
func (c *Cluster) NewUser(t testing.TB, rules ...rbac.PolicyRule) *User {
	t.Helper()
	name := fmt.Sprint("user-", c.users.Add(1))
	added, err := c.env.AddUser(envtest.User{Name: name}, nil)
	if err != nil {
		t.Fatal(err)
	}
	u := &User{Config: added.Config(), Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), cluster: c, name: name}
	kubeconfig, err := added.KubeConfig()
	if err := errors.Join(err, os.WriteFile(u.Kubeconfig, kubeconfig, 0o600)); err != nil {
		t.Fatal(err)
	}
	u.Grant(t, rules...)
	return u
}

// Grant adds to what the user may do, and waits until the API server knows.
func (u *User) Grant(t testing.TB, rules ...rbac.PolicyRule) {
	t.Helper()
	role := &rbac.ClusterRole{ObjectMeta: meta.ObjectMeta{GenerateName: u.name + "-"}, Rules: rules}
	u.cluster.MustCreate(t, role)
	u.cluster.MustCreate(t, &rbac.ClusterRoleBinding{
		ObjectMeta: meta.ObjectMeta{Name: role.Name},
		RoleRef:    rbac.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbac.Subject{{Kind: "User", Name: u.name}},
	})

	last := rules[len(rules)-1]
	err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		review := &authorization.SubjectAccessReview{Spec: authorization.SubjectAccessReviewSpec{
			User:               u.name,
			ResourceAttributes: &authorization.ResourceAttributes{Group: last.APIGroups[0], Resource: last.Resources[0], Verb: last.Verbs[0]},
		}}
		err := u.cluster.Create(ctx, review)
		return review.Status.Allowed, err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// MustCreate creates the objects, and fills in what the API server sets.
func (c *Cluster) MustCreate(t testing.TB, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		if err := c.Create(t.Context(), object); err != nil {
			t.Fatal(err)
		}
	}
}

// MustUpdate stores an object that was created and then changed.
func (c *Cluster) MustUpdate(t testing.TB, object client.Object) {
	t.Helper()
	if err := c.Update(t.Context(), object); err != nil {
		t.Fatal(err)
	}
}

// MustUpdateStatus is MustUpdate for the status.
func (c *Cluster) MustUpdateStatus(t testing.TB, object client.Object) {
	t.Helper()
	if err := c.Status().Update(t.Context(), object); err != nil {
		t.Fatal(err)
	}
}

// MustDelete deletes an object.
func (c *Cluster) MustDelete(t testing.TB, object client.Object) {
	t.Helper()
	if err := c.Delete(t.Context(), object); err != nil {
		t.Fatal(err)
	}
}
