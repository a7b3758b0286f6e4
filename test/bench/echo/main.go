//go:build linux

// Command echo is the benchmark's floor. It sends each UDP packet back as a response, in batches,
// from one thread that blocks in the kernel. No server on UDP sockets can do less for an answer.
package main

import (
	"log"
	"net/netip"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const batchSize, packetSize = 64, 512

// message is the kernel's struct mmsghdr.
type message struct {
	unix.Msghdr
	length uint32
}

// main reads its address from the file "conf".
func main() {
	address, err := os.ReadFile("conf")
	if err != nil {
		log.Fatal(err)
	}
	local := netip.MustParseAddrPort(strings.TrimSpace(string(address)))
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrInet4{Addr: local.Addr().As4(), Port: int(local.Port())})
	}
	if err != nil {
		log.Fatal(err)
	}
	serve(uintptr(fd))
}

var (
	messages [batchSize]message
	vectors  [batchSize]unix.Iovec
	peers    [batchSize]unix.RawSockaddrInet4
	packets  [batchSize][packetSize]byte
)

func serve(fd uintptr) {
	const responseBit = 0x80
	for i := range messages {
		vectors[i].Base = &packets[i][0]
		vectors[i].SetLen(packetSize)
		messages[i].Msghdr = unix.Msghdr{Name: (*byte)(unsafe.Pointer(&peers[i])), Namelen: unix.SizeofSockaddrInet4, Iov: &vectors[i], Iovlen: 1}
	}
	for {
		count, _, errno := unix.RawSyscall6(unix.SYS_RECVMMSG, fd, uintptr(unsafe.Pointer(&messages)), batchSize, unix.MSG_WAITFORONE, 0, 0)
		if errno != 0 {
			continue // a signal of Go's runtime
		}
		for i := range count {
			packets[i][2] |= responseBit
			vectors[i].SetLen(int(messages[i].length))
		}
		_, _, _ = unix.RawSyscall6(unix.SYS_SENDMMSG, fd, uintptr(unsafe.Pointer(&messages)), count, 0, 0, 0) // dnsperf reports a loss
		for i := range count {
			vectors[i].SetLen(packetSize)
		}
	}
}
