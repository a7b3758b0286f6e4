package lanes

import (
	"encoding/binary"
	"math"
	"net/netip"

	"golang.org/x/net/bpf"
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
)

// routes is where packets should go.
type routes struct {
	// probeMark starts a probe, which goes to the position that follows it.
	probeMark uint32
	// isolated has the positions of some sources, by their fingerprints.
	isolated map[uint32]position
	// shared are the positions for all other sources.
	shared []position
}

// fingerprint returns the 32 bits by which the program knows a source.
func fingerprint(source netip.Addr) (sum uint32) {
	for words := source.AsSlice(); len(words) > 0; words = words[4:] {
		sum = sum*mixer + binary.BigEndian.Uint32(words)
	}
	return sum
}

// program returns the classic BPF program that gives a packet's position.
func (r routes) program() []bpf.Instruction {
	program := append(routeProbe(r.probeMark), loadFingerprint()...)
	for source, to := range r.isolated {
		program = append(program, returnIf(source, to)...)
	}
	if len(r.shared) > 0 {
		program = append(program,
			bpf.ALUOpConstant{Op: bpf.ALUOpMul, Val: mixer},
			bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 16},
			bpf.ALUOpConstant{Op: bpf.ALUOpMod, Val: uint32(len(r.shared))})
		for i, to := range r.shared {
			program = append(program, returnIf(uint32(i), to)...)
		}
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

// loadFingerprint looks at the packet's own IP version, since a dual-stack socket gets both.
func loadFingerprint() []bpf.Instruction {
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

func returnIf(value uint32, to position) []bpf.Instruction {
	return []bpf.Instruction{bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: value, SkipTrue: 1}, bpf.RetConstant{Val: to}}
}

// probeLen is a mark, a position and the number of a round. It is less than a DNS header,
// so CoreDNS's own socket drops a probe in silence.
const probeLen = 4 + 4 + 2
