package coredns

import (
	"errors"
	"net"
	"os"
	"strconv"
	"sync/atomic"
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
		reservation, err := net.Listen("tcp", loopback(port+portCount))
		if err != nil {
			continue
		}
		if isFree(loopback(port)) {
			t.Cleanup(func() { reservation.Close() })
			return strconv.Itoa(port)
		}
		reservation.Close()
	}
	t.Fatal("no free port")
	return ""
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func isFree(addr string) bool {
	stream, err := net.Listen("tcp", addr)
	if err != nil {
		return false
	}
	packets, err := net.ListenPacket("udp", addr)
	if err == nil {
		err = packets.Close()
	}
	return errors.Join(err, stream.Close()) == nil
}
