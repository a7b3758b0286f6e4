// Command release builds what is shipped: the container image, and the archives of the two programs.
// The Makefile runs it, and fixes the compiler and its flags, so that a commit always gives the same bytes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"
)

// release is one version of the binary, for any platform.
type release struct {
	// version is the default tag, and part of the archive's name.
	version string
	commit  string
	// created is the time of the commit. The time of the build appears nowhere.
	created time.Time
	ldflags string
	dir     string
}

var versionForm = regexp.MustCompile(`^\d+\.\d+\.\d+\S*-fleetdns-\d\S*$`)

func main() {
	log.SetFlags(0)
	var r release
	flag.StringVar(&r.version, "version", "", "the versions of CoreDNS and fleetdns, as in 1.15.0-fleetdns-0.1.0")
	flag.StringVar(&r.commit, "commit", "", "the commit")
	flag.StringVar(&r.ldflags, "ldflags", "", "flags for the linker")
	flag.StringVar(&r.dir, "dir", "dist", "the folder to write to")
	created := flag.Int64("created", 0, "the time of the commit, in Unix seconds")
	arch := flag.String("arch", runtime.GOARCH, "the architecture, for image and dist")
	arches := flag.String("arches", "amd64 arm64", "the architectures, for push")
	platforms := flag.String("platforms", "", "each OS/ARCH for which dist packs kubectl-fleetdns")
	image := flag.String("image", "", "the image's name, for image and push")
	flag.Parse()
	r.created = time.Unix(*created, 0).UTC()

	var err error
	switch {
	case !versionForm.MatchString(r.version):
		err = fmt.Errorf("-version %q is not of the form 1.15.0-fleetdns-0.1.0", r.version)
	case flag.NArg() == 1 && flag.Arg(0) == "image":
		err = r.saveImage(*image, *arch)
	case flag.NArg() == 1 && flag.Arg(0) == "push":
		err = r.push(*image, strings.Fields(*arches))
	case flag.NArg() == 1 && flag.Arg(0) == "dist":
		err = r.saveArchives(*arch, strings.Fields(*platforms))
	default:
		err = errors.New("usage: release [FLAGS] image|push|dist")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// compile returns a program of build/ for a platform. The file stays, so that the next target need not link it again.
func (r release) compile(program, goos, arch string) ([]byte, error) {
	path := filepath.Join(r.dir, goos+"_"+arch, program)
	log.Printf("Building %s for %s/%s, which takes some minutes the first time", program, goos, arch)
	if err := goCommand(goos, arch, "build", "-ldflags="+r.ldflags, "-o", path, "./build/"+program).Run(); err != nil {
		return nil, fmt.Errorf("building for %s/%s: %w", goos, arch, err)
	}
	return os.ReadFile(path)
}

// goCommand returns the go command for a platform, which reports its errors on our standard error.
func goCommand(goos, arch string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "GOOS="+goos, "GOARCH="+arch)
	cmd.Stderr = os.Stderr
	return cmd
}

// writeFile replaces a file in one step, so that an interrupted build leaves no half of one.
func writeFile(path string, data []byte) error {
	partial := path + ".partial"
	if err := os.WriteFile(partial, data, 0o644); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	return os.Rename(partial, path)
}
