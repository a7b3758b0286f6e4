package main

import (
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// push publishes the architectures under one tag.
func (r release) push(imageName string, arches []string) error {
	if imageName == "" {
		return errors.New("say where to push: make push IMAGE=REGISTRY/coredns[:TAG]")
	}
	if len(arches) == 0 {
		return errors.New("ARCHES is empty: name amd64, arm64 or both")
	}
	tag, err := r.parseName(imageName)
	if err != nil {
		return err
	}
	// Building takes minutes, so learn of a refusal first.
	if err := remote.CheckPushPermission(tag, authn.DefaultKeychain, remote.DefaultTransport); err != nil {
		return fmt.Errorf("cannot push to %s: %w", tag.Context(), err)
	}

	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, arch := range arches {
		image, err := r.image(arch)
		if err != nil {
			return err
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag.Name(), err)
	}
	fmt.Printf("%s@%s\n", tag.Name(), digest)
	return nil
}

// parseName reads REGISTRY/REPOSITORY[:TAG]. No registry is assumed, lest a slip publish the image.
func (r release) parseName(text string) (name.Tag, error) {
	if strings.Contains(text, "://") {
		return name.Tag{}, fmt.Errorf("IMAGE=%s: leave out the scheme", text)
	}
	if strings.Contains(text, "@") {
		return name.Tag{}, fmt.Errorf("IMAGE=%s: give a tag or none, since the digest follows from the image", text)
	}
	tag, err := name.NewTag(text, name.WithDefaultRegistry(""), name.WithDefaultTag(r.version))
	if err != nil {
		return name.Tag{}, fmt.Errorf("IMAGE=%s is not of the form REGISTRY/coredns[:TAG], where REGISTRY is a host: %w", text, err)
	}
	if tag.RegistryStr() == "" {
		return name.Tag{}, fmt.Errorf("IMAGE=%s does not start with a registry's host", text)
	}
	if coreDNS, _, _ := strings.Cut(r.version, "-"); !strings.HasPrefix(strings.TrimPrefix(tag.TagStr(), "v"), coreDNS) {
		log.Printf("Warning: kubeadm reads the CoreDNS version from the tag, and %q does not start with %s", tag.TagStr(), coreDNS)
	}
	return tag, nil
}
