package kubeclient

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// ParseSelector reads a label selector that a Corefile has split into words.
func ParseSelector(words []string) (labels.Selector, error) {
	text := strings.Join(words, " ")
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a label selector such as \"tier in (web, db),team=a\": %w", text, err)
	}
	return selector, nil
}
