package kubeapi

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"testing"
)

// FreezeEtcd makes etcd answer nothing until thaw is called. kube-apiserver runs on.
func (c *Cluster) FreezeEtcd(t testing.TB) (thaw func()) {
	t.Helper()
	c.signalEtcd(t, syscall.SIGSTOP)
	thaw = sync.OnceFunc(func() { c.signalEtcd(t, syscall.SIGCONT) })
	t.Cleanup(thaw)
	return thaw
}

func (c *Cluster) signalEtcd(t testing.TB, s syscall.Signal) {
	t.Helper()
	signal(t, "--data-dir="+c.env.ControlPlane.Etcd.DataDir, s)
}

// Backup is a copy of etcd's data.
type Backup struct{ dir string }

// BackUp copies etcd's data, and then lets its revision grow as it would in the time after a backup.
func (c *Cluster) BackUp(t testing.TB) Backup {
	t.Helper()
	backup := Backup{t.TempDir()}
	thaw := c.FreezeEtcd(t)
	if err := os.CopyFS(backup.dir, os.DirFS(c.env.ControlPlane.Etcd.DataDir)); err != nil {
		t.Fatal(err)
	}
	thaw()

	// A node's Lease alone makes this many writes in under an hour.
	const laterWrites = 300
	for range laterWrites {
		c.askEtcd(t, "put", map[string]any{"key": []byte("/after-backup")})
	}
	return backup
}

// Restore uses up a backup. It takes etcd's revision back too. An API server
// with a watch cache keeps what is lost, unless this goes between Kill and Restart.
func (c *Cluster) Restore(t testing.TB, backup Backup) {
	t.Helper()
	etcd := c.env.ControlPlane.Etcd
	lost := etcd.DataDir
	if err := errors.Join(etcd.Stop(), os.RemoveAll(lost)); err != nil {
		t.Fatal(err)
	}
	etcd.DataDir = backup.dir
	if err := etcd.Start(); err != nil {
		t.Fatal(err)
	}
}
