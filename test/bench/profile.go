package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/command"
)

// minProfile gives 500 samples of a busy core.
const minProfile = 5 * time.Second

// profile has a turn of its own, since profiling costs CPU time. It does nothing unless the server has pprof.
func (b *bench) profile(t *scope, s *server, name string, work func(time.Duration)) {
	if s.pprof == "" {
		return
	}
	length := max(minProfile, b.duration.Truncate(time.Second))
	path := filepath.Join(b.profileDir, name+".prof")
	saved := make(chan error, 1)
	go func() {
		saved <- download(t.ctx, fmt.Sprintf("%sprofile?seconds=%.0f", s.pprof, length.Seconds()), path)
	}()
	work(length)
	t.must(<-saved)
	b.profiles = append(b.profiles, path)
}

func download(ctx context.Context, url, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return os.WriteFile(path, body, 0o644)
}

// mergeProfiles writes those of this run as one, for go build -pgo.
func (b *bench) mergeProfiles(ctx context.Context) error {
	if len(b.profiles) == 0 {
		return nil
	}
	merged := filepath.Join(b.profileDir, "default.pgo")
	progress("Merging %d profiles into %s", len(b.profiles), merged)
	args := append([]string{"tool", "pprof", "-proto", "-symbolize=none", "-output", merged}, b.profiles...)
	_, err := command.Output(exec.CommandContext(ctx, "go", args...))
	return err
}
