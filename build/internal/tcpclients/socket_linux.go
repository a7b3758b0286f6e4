package tcpclients

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// inspect returns the zero state for a connection that is closed, or that proxyproto has wrapped.
func inspect(bare net.Conn) (state socketState) {
	tcp, isTCP := bare.(*net.TCPConn)
	if !isTCP {
		return state
	}
	raw, _ := tcp.SyscallConn() // it fails only for a nil connection
	_ = raw.Control(func(fd uintptr) {
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			state = socketState{
				received:  info.Bytes_received,
				silentFor: time.Duration(info.Last_data_recv) * time.Millisecond,
				hungUp:    info.State != unix.BPF_TCP_ESTABLISHED,
			}
		}
	})
	return state
}
