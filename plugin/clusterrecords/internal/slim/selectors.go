package slim

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// Selectors are the labels and namespace_labels options. Nil selects everything.
type Selectors struct {
	Objects, Namespaces labels.Selector
}

// For returns the selector that objects of a kind must match to enter the index.
func (s Selectors) For(kind index.Kind) labels.Selector {
	selector := s.Objects
	switch kind {
	case index.Namespaces:
		selector = s.Namespaces
	case index.Imports:
		// An import is made by a controller, which need not copy the Service's labels.
		selector = nil
	default:
	}
	if selector == nil {
		selector = labels.Everything()
	}
	if kind == index.ImportSlices {
		// This cannot fail: the key is a valid constant.
		imported, _ := labels.NewRequirement(mcs.LabelServiceName, selection.Exists, nil)
		selector = selector.Add(*imported)
	}
	return selector
}

// String is equal for equal selectors.
func (s Selectors) String() string {
	return s.For(index.Services).String() + ";" + s.For(index.Namespaces).String()
}
