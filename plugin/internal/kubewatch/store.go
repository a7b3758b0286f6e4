package kubewatch

import (
	"fmt"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// Store is what a Reflector writes to, with no queue or cache between. Objects have the type of Resource.Item.
type Store[T any] interface {
	// Parse returns what is kept of a listed object. Only that is held until the list is whole.
	Parse(meta.Object) T
	// Replace is given a whole list.
	Replace([]T)
	// Put and Delete are given the changes that follow it.
	Put(meta.Object)
	Delete(meta.Object)
}

// reflectorStore is a Store as client-go's reflector needs it.
type reflectorStore interface {
	cache.TransformingStore
	cache.ResourceVersionUpdater
	parse(object any) (runtime.Object, error)
}

type storeAdapter[T any] struct {
	store     Store[T]
	reflector *Reflector
}

// listItem carries a parsed object through the reflector, which takes only runtime.Objects.
type listItem[T any] struct{ parsed T }

func (*listItem[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (i *listItem[T]) DeepCopyObject() runtime.Object { return i } // it never changes

func (s storeAdapter[T]) parse(object any) (runtime.Object, error) {
	whole, ok := object.(meta.Object)
	if !ok {
		return nil, fmt.Errorf("a %T is not a Kubernetes object", object)
	}
	return &listItem[T]{s.store.Parse(whole)}, nil
}

// Transformer has the reflector parse each object of a streamed list as it arrives.
func (s storeAdapter[T]) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.parse(object) }
}

func (s storeAdapter[T]) Replace(items []any, resourceVersion string) error {
	parsed := make([]T, len(items))
	for i, item := range items {
		parsed[i] = item.(*listItem[T]).parsed
	}
	s.store.Replace(parsed)
	s.reflector.listed(resourceVersion)
	return nil
}

func (s storeAdapter[T]) Add(object any) error { return s.Update(object) }

// Update, like Delete, is given only objects whose type the reflector has checked.
func (s storeAdapter[T]) Update(object any) error {
	s.store.Put(object.(meta.Object))
	return nil
}

func (s storeAdapter[T]) Delete(object any) error {
	s.store.Delete(object.(meta.Object))
	return nil
}

// UpdateResourceVersion follows each change and bookmark.
func (s storeAdapter[T]) UpdateResourceVersion(resourceVersion string) {
	s.reflector.version.advance(parseVersion(resourceVersion))
}

func (storeAdapter[T]) Resync() error { return nil }
