//go:build linux

// Command node turns a set of new namespaces into a machine that is ready for kubeadm, and takes the place of
// its init system. The first node also has etcd, the registry and the resolver. Package cluster starts it.
package main

import (
	"flag"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

// daemons gives the shell command for each. The kubelet's fails until kubeadm has written its files, as it does under systemd.
var daemons = map[string]string{
	"containerd": "exec containerd",
	"kubelet": `. /var/lib/kubelet/kubeadm-flags.env && echo $$ > /run/kubelet.pid &&
		exec kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
			--bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS`,
}

func main() {
	state := flag.String("state", "", "the folder for all that the node writes")
	outside := flag.String("outside", "", "the machine's mount namespace")
	index := flag.Int("index", 0, "which node this is, from 0")
	keep := flag.Bool("keep", false, "go on after the standard input has ended")
	flag.Parse()
	if own, err := os.Readlink("/proc/self/ns/mnt"); err != nil || *outside == "" || own == *outside {
		log.Fatal("This would replace the machine's own mounts and network. Use make test-cluster.")
	}

	mountFilesystems(*state)
	mountCgroups()
	shieldSysctls()
	shareMounts()
	place := cluster.PlaceOf(*index)
	setUpNetwork(place)
	writeConfiguration(place)
	if *index == 0 {
		serveRegistry()
		serveOutsideNames()
		go keepRunning("etcd", "exec etcd --data-dir /var/lib/etcd")
	}
	for name, command := range daemons {
		go keepRunning(name, command)
	}
	writeFile(filepath.Join(*state, "booted"), "")

	if *keep {
		select {}
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func keepRunning(name, command string) {
	output, err := os.Create("/var/log/" + name + ".log")
	check("making a log", err)
	for {
		cmd := exec.Command("sh", "-c", command)
		cmd.Stdout, cmd.Stderr = output, output
		_ = cmd.Run() // Its log says why it ended.
		time.Sleep(time.Second)
	}
}

func writeFile(path, text string) {
	check("making a folder", os.MkdirAll(filepath.Dir(path), 0o755))
	check("writing a file", os.WriteFile(path, []byte(text), 0o644))
}

// check ends the node, which is of no use with a part missing.
func check(doing string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", doing, err)
	}
}
