package main

import (
	"log"
	"os"
	"strings"
	"testing"
)

func TestParseName(t *testing.T) {
	r := release{version: "1.15.0-fleetdns-0.1.0"}
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	for _, c := range []struct {
		text, want, fault string
		warns             bool
	}{
		{text: defaultName, want: defaultName + ":1.15.0-fleetdns-0.1.0"},
		{text: "127.0.0.1:5000/coredns", want: "127.0.0.1:5000/coredns:1.15.0-fleetdns-0.1.0"},
		{text: "[::1]:5000/a/coredns:v1.15.0", want: "[::1]:5000/a/coredns:v1.15.0"},
		{text: "localhost/coredns:1.15.0-mine", want: "localhost/coredns:1.15.0-mine"},
		{text: "localhost/coredns:latest", want: "localhost/coredns:latest", warns: true},
		{text: "coredns", fault: "does not start with a registry's host"},
		{text: "team/coredns:1.15.0", fault: "does not start with a registry's host"},
		{text: "REGISTRY/coredns", fault: "where REGISTRY is a host"},
		{text: "https://localhost/coredns", fault: "leave out the scheme"},
		{text: "localhost/coredns:", fault: "is not of the form"},
		{text: "localhost/coredns:1.15.0+a", fault: "is not of the form"},
		{text: "localhost/coredns@sha256:" + strings.Repeat("0", 64), fault: "give a tag or none"},
	} {
		var logged strings.Builder
		log.SetOutput(&logged)
		tag, err := r.parseName(c.text)
		switch {
		case c.fault != "":
			if err == nil || !strings.Contains(err.Error(), c.fault) {
				t.Errorf("%s: got %s and error %v, want %q", c.text, tag.Name(), err, c.fault)
			}
		case err != nil || tag.Name() != c.want:
			t.Errorf("%s: got %s and error %v, want %s", c.text, tag.Name(), err, c.want)
		case strings.Contains(logged.String(), "kubeadm") != c.warns:
			t.Errorf("%s: logged %q", c.text, &logged)
		}
	}
}
