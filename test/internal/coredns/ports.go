package coredns

import (
	"errors"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
)

// Ports come from below the ephemeral range, so that no client's socket takes one between its
// choice and its use. None may be given twice: CoreDNS sets SO_REUSEPORT, and would share it in silence.
const firstPort, portCount = 12000, 10000

var portsTried atomic.Int32

// FreePort returns a port that is free on 127.0.0.1 for both UDP and TCP, and is the test's own until it ends.
func FreePort(t testing.TB) string {
	t.Helper()
	for range portCount {
		port := firstPort + (os.Getpid()*1009+int(portsTried.Add(1)))%portCount
		// Test packages run side by side, so each reserves a port by listening on the one portCount above it.
		reservation, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port+portCount))
		if err != nil {
			continue
		}
		if isFree(port) {
			t.Cleanup(func() { reservation.Close() })
			return strconv.Itoa(port)
		}
		reservation.Close()
	}
	t.Fatal("no free port")
	return ""
}

// isFree lets no process start meanwhile. A child has copies of all sockets until it execs, and would keep the port in use.
// It does without package net, which takes the same lock on some systems.
func isFree(port int) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return canBind(syscall.SOCK_STREAM, port) && canBind(syscall.SOCK_DGRAM, port)
}

func canBind(socketType, port int) bool {
	fd, err := syscall.Socket(syscall.AF_INET, socketType, 0)
	if err != nil {
		return false
	}
	err = syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
	return errors.Join(err, syscall.Close(fd)) == nil
}
