package lanes

import (
	"encoding/binary"
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/coredns/coredns/plugin/pkg/reuseport"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// position is a socket's place in the kernel's list of those that share an address.
type position = uint32

// nowhere is a position that does not exist. For such a one the kernel picks a socket by its own hash.
const nowhere position = math.MaxUint32

const (
	// networkHeader is the offset at which a program finds the IP header (SKF_NET_OFF). At 0 it finds the UDP payload.
	networkHeader = math.MaxUint32 - 0x100000 + 1
	ipv4Source    = networkHeader + 12
	ipv6Source    = networkHeader + 8

	// mixer is the multiplier of Fibonacci hashing.
	mixer = 0x9e3779b1
	// laneShift leaves the lane of a fingerprint.
	laneShift = 31 - laneBits
	// maxIsolated is for each lane. A jump cannot be much longer, and older kernels take no larger program.
	maxIsolated = 240

	// probeLen is a mark, a position and the number of a round. It is less than a DNS header,
	// so CoreDNS's own socket drops a probe in silence.
	probeLen = 4 + 4 + 2
)

// routes is where packets should go.
type routes struct {
	// probeMark starts a probe, which goes to the position that follows it.
	probeMark uint32
	lanes     [sharedLanes]route
}

// route is for the sources whose fingerprints lead to one lane.
type route struct {
	shared, twin position
	// isolated are the fingerprints that go to the twin.
	isolated []uint32
}

// fingerprint returns the 31 bits by which the program knows a source. Comparing 32 would take the kernel two instructions.
func fingerprint(source netip.Addr) (sum uint32) {
	for words := source.AsSlice(); len(words) > 0; words = words[4:] {
		sum = sum*mixer + binary.BigEndian.Uint32(words)
	}
	return sum * mixer >> 1
}

// program returns the classic BPF program that gives a packet's position.
func (r *routes) program() []bpf.Instruction {
	program := append(routeProbe(r.probeMark), loadSource()...)
	program = append(program,
		bpf.ALUOpConstant{Op: bpf.ALUOpMul, Val: mixer},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 1},
		bpf.TAX{},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: laneShift})
	for i, lane := range r.lanes {
		count := len(lane.isolated)
		program = append(program, bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(i), SkipTrue: uint8(count + 3)}, bpf.TXA{})
		for n, source := range lane.isolated {
			program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: source, SkipTrue: uint8(count - n)})
		}
		program = append(program, bpf.RetConstant{Val: lane.shared}, bpf.RetConstant{Val: lane.twin})
	}
	return append(program, bpf.RetConstant{Val: nowhere})
}

func routeProbe(mark uint32) []bpf.Instruction {
	return []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtLen},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: probeLen, SkipTrue: 4},
		bpf.LoadAbsolute{Off: 0, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: mark, SkipTrue: 2},
		bpf.LoadAbsolute{Off: 4, Size: 4},
		bpf.RetA{},
	}
}

// loadSource looks at the packet's own IP version, since a dual-stack socket gets both.
func loadSource() []bpf.Instruction {
	ipv6 := []bpf.Instruction{bpf.LoadAbsolute{Off: ipv6Source, Size: 4}}
	for word := uint32(1); word < 4; word++ {
		ipv6 = append(ipv6,
			bpf.ALUOpConstant{Op: bpf.ALUOpMul, Val: mixer},
			bpf.TAX{},
			bpf.LoadAbsolute{Off: ipv6Source + 4*word, Size: 4},
			bpf.ALUOpX{Op: bpf.ALUOpAdd})
	}
	return append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: networkHeader, Size: 1},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: 4, SkipTrue: 2},
		bpf.LoadAbsolute{Off: ipv4Source, Size: 4},
		bpf.Jump{Skip: uint32(len(ipv6))},
	}, ipv6...)
}

func appendProbe(probe []byte, mark uint32, to position, round uint16) []byte {
	be := binary.BigEndian
	return be.AppendUint16(be.AppendUint32(be.AppendUint32(probe, mark), to), round)
}

// attach gives the program to all sockets on the address of this one.
func (r *routes) attach(socket syscall.RawConn) error {
	assembled, err := bpf.Assemble(r.program())
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(assembled))
	for i, instruction := range assembled {
		filter[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	return os.NewSyscallError("SO_ATTACH_REUSEPORT_CBPF", control(socket, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	}))
}

var errIgnored = errors.New("the kernel accepts the program that steers packets and ignores it, as gVisor does")

// isIgnored tries a program on two sockets of its own. It sends each a probe from the same port, and a kernel that
// goes by its own hash gives both to one of them. It reports false if anything else fails.
func isIgnored(attach func(syscall.RawConn) error) bool {
	// With SO_REUSEPORT, the kernel might pick a port that others are sharing.
	unshared, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil || unshared.Close() != nil {
		return false
	}
	var pair [2]*net.UDPConn
	for i := range pair {
		conn, err := reuseport.ListenPacket("udp", unshared.LocalAddr().String())
		if err != nil {
			return false
		}
		defer conn.Close()
		pair[i] = conn.(*net.UDPConn)
	}
	if raw, err := pair[0].SyscallConn(); err != nil || attach(raw) != nil {
		return false
	}

	arrivals := make(chan int, 2*len(pair))
	for i, conn := range pair {
		_, _ = pair[0].WriteTo(appendProbe(nil, 0, position(i), 0), conn.LocalAddr()) // it then does not arrive
		go func() {
			for range pair {
				if _, err := conn.Read(make([]byte, probeLen)); err == nil {
					arrivals <- i
				}
			}
		}()
	}
	return await(func() bool { return len(arrivals) >= len(pair) }, time.Second) && <-arrivals == <-arrivals //nolint:staticcheck // these are two values
}
