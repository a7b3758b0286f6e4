// Package filelock lets test packages, which run as separate processes, take turns at building or fetching a program.
package filelock

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Do runs work while no other process holds the lock of that name in dir.
func Do(dir, name string, work func() error) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(dir, name+".lock"))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return work()
}
