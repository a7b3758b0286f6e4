package lanes

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sockaddr holds the kernel's sockaddr_in6, or its shorter sockaddr_in.
type sockaddr unix.RawSockaddrInet6

const sockaddrLen = unix.SizeofSockaddrInet6

func (s *sockaddr) ipv4() *unix.RawSockaddrInet4 { return (*unix.RawSockaddrInet4)(unsafe.Pointer(s)) }

// port is in the same place in both families, in the network's byte order.
func (s *sockaddr) port() []byte { return (*[2]byte)(unsafe.Pointer(&s.Port))[:] }

func (s *sockaddr) get() (addr netip.AddrPort, scope uint32) {
	port := binary.BigEndian.Uint16(s.port())
	if s.Family == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4(s.ipv4().Addr), port), 0
	}
	return netip.AddrPortFrom(netip.AddrFrom16(s.Addr).Unmap(), port), s.Scope_id
}

// set returns the length of the address.
func (s *sockaddr) set(to Peer, ipv6 bool) (length int) {
	if ipv6 {
		*s = sockaddr{Family: unix.AF_INET6, Addr: to.Addr.Addr().As16(), Scope_id: to.scope}
		length = unix.SizeofSockaddrInet6
	} else {
		*s.ipv4() = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: to.Addr.Addr().As4()}
		length = unix.SizeofSockaddrInet4
	}
	binary.BigEndian.PutUint16(s.port(), to.Addr.Port())
	return length
}

// localAddress returns an IPv6 address for a socket of that family, even if it is bound to an IPv4 one.
func localAddress(fd int) (addr netip.AddrPort, scope uint32, err error) {
	local, err := unix.Getsockname(fd)
	switch local := local.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(local.Addr), uint16(local.Port)), 0, nil
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(local.Addr), uint16(local.Port)), local.ZoneId, nil
	}
	return netip.AddrPort{}, 0, err
}

func connect(fd int, to Peer) error {
	addr, port := to.Addr.Addr(), int(to.Addr.Port())
	if to.lane.ipv6 {
		return unix.Connect(fd, &unix.SockaddrInet6{Addr: addr.As16(), Port: port, ZoneId: to.scope})
	}
	return unix.Connect(fd, &unix.SockaddrInet4{Addr: addr.As4(), Port: port})
}

// packetInfo is a control message that holds the kernel's in6_pktinfo, or its shorter in_pktinfo.
// An IPv6 socket uses the first for IPv4 packets too, with a mapped address.
type packetInfo struct {
	header unix.Cmsghdr
	ipv6   unix.Inet6Pktinfo
}

const packetInfoLen = int(unsafe.Sizeof(packetInfo{}))

func (p *packetInfo) ipv4() *unix.Inet4Pktinfo { return (*unix.Inet4Pktinfo)(unsafe.Pointer(&p.ipv6)) }

// askForDestinations has the kernel add a packetInfo to each packet.
func askForDestinations(fd int, ipv6 bool) error {
	if ipv6 {
		return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
}

func (p *packetInfo) destination() netip.Addr {
	if p.header.Level == unix.IPPROTO_IP {
		return netip.AddrFrom4(p.ipv4().Addr)
	}
	return netip.AddrFrom16(p.ipv6.Addr)
}

// setSource returns the length of the message, which is 0 if the kernel is to choose the source.
func (p *packetInfo) setSource(source netip.Addr, ipv6 bool) (length int) {
	switch {
	case !source.IsValid():
		return 0
	case ipv6:
		*p = packetInfo{header: unix.Cmsghdr{Level: unix.IPPROTO_IPV6, Type: unix.IPV6_PKTINFO}, ipv6: unix.Inet6Pktinfo{Addr: source.As16()}}
		length = unix.CmsgLen(unix.SizeofInet6Pktinfo)
	default:
		*p = packetInfo{header: unix.Cmsghdr{Level: unix.IPPROTO_IP, Type: unix.IP_PKTINFO}}
		p.ipv4().Spec_dst = source.As4()
		length = unix.CmsgLen(unix.SizeofInet4Pktinfo)
	}
	p.header.SetLen(length)
	return length
}

func growReceiveBuffer(fd int) error {
	if granted, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF); err != nil || granted >= 2*receiveBuffer {
		return err
	}
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBuffer)
}

// dropCount widens the kernel's count of a socket's drops, which has 32 bits.
type dropCount struct {
	mu    sync.Mutex // guards total
	total uint64
}

func (l *lane) drops() uint64 {
	drops, _ := l.usage()
	return drops
}

// usage returns how many packets the kernel has dropped at this socket, and whether over a third of its queue is in use.
func (l *lane) usage() (drops uint64, filling bool) {
	l.dropped.mu.Lock()
	defer l.dropped.mu.Unlock()
	// A kernel before 4.12 does not say. The count then stays at 0, and the queue counts as filling.
	filling = true
	_ = control(l.raw, func(fd int) error {
		var info [unix.SK_MEMINFO_VARS]uint32
		size := uint32(unsafe.Sizeof(info))
		_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			return errno
		}
		l.dropped.total += uint64(info[unix.SK_MEMINFO_DROPS] - uint32(l.dropped.total))
		filling = info[unix.SK_MEMINFO_RMEM_ALLOC] > info[unix.SK_MEMINFO_RCVBUF]/3
		return nil
	})
	return l.dropped.total, filling
}
