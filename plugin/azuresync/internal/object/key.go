// Package object names Kubernetes objects, also for the packages that import nothing of Kubernetes.
package object

// Key is an object's namespace and name.
type Key struct{ Namespace, Name string }

func (k Key) String() string { return k.Namespace + "/" + k.Name }

// Named is the part of an object's metadata that gives its Key.
type Named interface {
	GetNamespace() string
	GetName() string
}

// KeyOf returns an object's key.
func KeyOf(o Named) Key { return Key{Namespace: o.GetNamespace(), Name: o.GetName()} }
