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
// choice and its use. None is given twice: CoreDNS sets SO_REUSEPORT, and would share it in silence.
const firstPort, portCount = 12000, 20000

var portsGiven atomic.Int32

// FreePort returns a port that is free on 127.0.0.1 for both UDP and TCP.
func FreePort(t testing.TB) string {
	t.Helper()
	for n := portsGiven.Add(1); n < portCount; n = portsGiven.Add(1) {
		// Test runs that overlap start far apart.
		port := strconv.Itoa(firstPort + (os.Getpid()*1009+int(n))%portCount)
		if isFree("127.0.0.1:" + port) {
			return port
		}
	}
	t.Fatal("no free port")
	return ""
}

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
