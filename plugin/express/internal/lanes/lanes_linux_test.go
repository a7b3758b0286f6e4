package lanes

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/pkg/reuseport"
	"golang.org/x/sys/unix"
)

// echo answers each packet with the number of its lane.
type echo struct {
	group atomic.Pointer[Group]
	// gate holds up each batch while it is locked.
	gate    sync.RWMutex
	dropped atomic.Int64
	// delay is what each batch takes.
	delay time.Duration
}

func (e *echo) Serve(packets []Packet, replies *Replies) {
	e.gate.RLock()
	defer e.gate.RUnlock()
	time.Sleep(e.delay)
	for _, packet := range packets {
		number := byte(slices.Index(e.group.Load().lanes, packet.From.lane))
		if string(packet.Data) == "later" {
			go packet.From.Send([]byte{number})
			continue
		}
		replies.Buffer = append(replies.Buffer, number)
		replies.Commit(packet.From)
	}
}

func (*echo) Shed(*Packet) {}

func (e *echo) Overflowed(dropped int, _ []Packet) { e.dropped.Add(int64(dropped)) }

// stockSocket is the reply of a socket that stands for CoreDNS's own.
const stockSocket = 200

func listenAsStock(t *testing.T, address string) net.PacketConn {
	t.Helper()
	conn, err := reuseport.ListenPacket("udp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buffer := make([]byte, 512); ; {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			if n != probeLen {
				_, _ = conn.WriteTo([]byte{stockSocket}, from) // the client then fails
			}
		}
	}()
	return conn
}

// unusedAddress takes a port without SO_REUSEPORT, with which the kernel might pick one that another test has.
func unusedAddress(t *testing.T, host string) (address string, port int) {
	t.Helper()
	conn, err := net.ListenPacket("udp", ":0")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	port = conn.LocalAddr().(*net.UDPAddr).Port
	return net.JoinHostPort(host, fmt.Sprint(port)), port
}

func open(t *testing.T, address string) (e *echo, retire func()) {
	t.Helper()
	e = new(echo)
	return e, e.open(t, address)
}

func (e *echo) open(t *testing.T, address string) (retire func()) {
	t.Helper()
	// No batch is served before the group is known.
	e.gate.Lock()
	defer e.gate.Unlock()
	group, err := Open(address, e, func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	e.group.Store(group)
	retire = sync.OnceFunc(group.Retire)
	t.Cleanup(func() { retire(); group.Close() })
	return retire
}

// client is connected, so it takes a reply only from the address that it asked.
type client struct {
	*net.UDPConn
	t *testing.T
}

func dial(t *testing.T, from, to string, port int) client {
	t.Helper()
	conn, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(from)}, &net.UDPAddr{IP: net.ParseIP(to), Port: port})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return client{conn, t}
}

func (c client) send(text string) {
	c.t.Helper()
	if _, err := c.Write([]byte(text)); err != nil {
		c.t.Fatal(err)
	}
}

func (c client) receive() int {
	c.t.Helper()
	reply := make([]byte, 1)
	_ = c.SetReadDeadline(time.Now().Add(time.Minute)) // it is open
	if _, err := c.Read(reply); err != nil {
		c.t.Fatal(err)
	}
	return int(reply[0])
}

func (c client) lane() int {
	c.t.Helper()
	c.send("now")
	return c.receive()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if !await(holds, time.Minute) {
		t.Fatalf("still waiting for %s", what)
	}
}

// hashedLane is where the program sends a source that is not isolated, once all lanes have been found.
func hashedLane(source string) int {
	return int(fingerprint(netip.MustParseAddr(source)) >> laneShift)
}

// awaitSteering waits until 32 sources, on new ports, are all in their lanes. Each packet meanwhile must be answered.
func awaitSteering(t *testing.T, port int) {
	t.Helper()
	eventually(t, "the program", func() bool {
		for n := range 32 {
			source := fmt.Sprint("127.0.1.", n+1)
			c := dial(t, source, "127.0.0.1", port)
			lane := c.lane()
			if c.Close(); lane != hashedLane(source) {
				return false
			}
		}
		return true
	})
}

func TestEachKindOfAddress(t *testing.T) {
	for host, pairs := range map[string][][2]string{
		"127.0.0.1": {{"127.0.0.9", "127.0.0.1"}},
		"::1":       {{"::1", "::1"}},
		"":          {{"127.0.0.9", "127.0.0.1"}, {"127.0.0.9", "127.0.0.2"}, {"::1", "::1"}},
	} {
		address, port := unusedAddress(t, host)
		listenAsStock(t, address)
		open(t, address)
		if host != "::1" {
			awaitSteering(t, port)
		}
		for _, pair := range pairs {
			eventually(t, fmt.Sprint(pair, " to be steered"), func() bool {
				c := dial(t, pair[0], pair[1], port)
				c.send("later")
				return c.receive() == hashedLane(pair[0]) && c.lane() == hashedLane(pair[0])
			})
		}
	}
}

func TestLanesAreFoundAgainWhenOtherSocketsClose(t *testing.T) {
	address, port := unusedAddress(t, "127.0.0.1")
	var others []net.PacketConn
	for range 2 * BatchSize {
		others = append(others, listenAsStock(t, address))
	}
	e, _ := open(t, address)
	awaitSteering(t, port)
	for _, other := range others[:5] {
		other.Close()
	}
	e.group.Load().Relocate()
	awaitSteering(t, port)
}

func TestAFloodIsIsolatedAndCounted(t *testing.T) {
	for _, size := range []int{40, 8 << 10, 60 << 10} {
		t.Run(fmt.Sprint(size, " bytes"), func(t *testing.T) { testFlood(t, strings.Repeat("x", size)) })
	}
}

func testFlood(t *testing.T, packet string) {
	address, port := unusedAddress(t, "127.0.0.1")
	listenAsStock(t, address)
	e, _ := open(t, address)
	awaitSteering(t, port)

	const flooder = "127.0.2.1"
	neighbour := ""
	for n := 2; neighbour == "" || hashedLane(neighbour) != hashedLane(flooder); n++ {
		neighbour = fmt.Sprint("127.0.2.", n)
	}
	flood, quiet := dial(t, flooder, "127.0.0.1", port), dial(t, neighbour, "127.0.0.1", port)
	overflow := func(meanwhile func()) {
		e.gate.Lock()
		defer e.gate.Unlock()
		for range 3000 {
			flood.send(packet)
		}
		meanwhile()
	}

	overflow(func() {})
	eventually(t, "the flooder's isolation", func() bool {
		dropped, isolated := e.group.Load().Usage()
		return isolated == 1 && dropped > 0 && e.dropped.Load() > 0
	})
	eventually(t, "the shared lane to be empty", func() bool { return e.group.Load().lanes[hashedLane(flooder)].isEmpty() })
	overflow(func() { quiet.send("now") })
	if lane := quiet.receive(); lane != hashedLane(neighbour) {
		t.Errorf("the neighbour is in lane %d", lane)
	}
}

func TestACrowdIsIsolatedAndNobodyElse(t *testing.T) {
	address, port := unusedAddress(t, "127.0.0.1")
	listenAsStock(t, address)
	e := &echo{delay: 5 * time.Millisecond}
	e.open(t, address)
	awaitSteering(t, port)
	var crowd []client
	for n := range 400 {
		crowd = append(crowd, dial(t, fmt.Sprintf("127.1.%d.%d", n/200, 1+n%200), "127.0.0.1", port))
	}
	flood := func() {
		for range 20 {
			for _, c := range crowd {
				c.send("now")
			}
		}
	}
	eventually(t, "the crowd's isolation", func() bool {
		flood()
		_, isolated := e.group.Load().Usage()
		return isolated == len(crowd)
	})

	awaitSteering(t, port)
	quiet := dial(t, "127.0.0.9", "127.0.0.1", port)
	e.gate.Lock()
	flood()
	quiet.send("now")
	e.gate.Unlock()
	if lane := quiet.receive(); lane != hashedLane("127.0.0.9") {
		t.Errorf("the quiet client is in lane %d", lane)
	}
}

func TestLanesAreFoundDuringAFloodFromManyPorts(t *testing.T) {
	address, port := unusedAddress(t, "127.0.0.1")
	listenAsStock(t, address)
	var flooders []client
	for range 100 {
		flooders = append(flooders, dial(t, "127.0.2.1", "127.0.0.1", port))
	}
	var over atomic.Bool
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer over.Store(true)
	flooding.Go(func() {
		for i := 0; !over.Load(); i++ {
			_, _ = flooders[i%len(flooders)].Write([]byte("now")) // most are dropped anyway
		}
	})

	e := &echo{delay: time.Millisecond}
	e.open(t, address)
	eventually(t, "the flooder's isolation", func() bool {
		_, isolated := e.group.Load().Usage()
		return isolated == 1
	})
}

func TestRetiringLosesNothing(t *testing.T) {
	for _, host := range []string{"127.0.0.1", ""} {
		address, port := unusedAddress(t, host)
		listenAsStock(t, address)
		e, retire := open(t, address)
		awaitSteering(t, port)

		const queued = 100
		c := dial(t, "127.0.0.9", "127.0.0.1", port)
		e.gate.Lock()
		for range queued {
			c.send("now")
		}
		var retiring sync.WaitGroup
		retiring.Go(retire)
		e.gate.Unlock()
		for range queued {
			c.receive()
		}
		retiring.Wait()
		for range 50 {
			if lane := dial(t, "127.0.0.9", "127.0.0.1", port).lane(); lane != stockSocket {
				t.Fatalf("lane %d still gets packets", lane)
			}
		}
	}
}

func TestOpenFailsOnAnAddressThatIsNotShared(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := Open(conn.LocalAddr().String(), new(echo), nil); err == nil {
		t.Error("no error")
	}
}

func TestIsolationIsBoundedAndEnds(t *testing.T) {
	address, _ := unusedAddress(t, "127.0.0.1")
	l, err := openLane(address, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer l.conn.Close()
	s, start := newSteering(nil), time.Now()
	s.lanes, s.positions = []*lane{l}, [laneCount]position{}
	expect := func(want int32) {
		t.Helper()
		if err := s.attach(); err != nil || s.isolatedCount.Load() != want {
			t.Errorf("%d sources are isolated, want %d: %v", s.isolatedCount.Load(), want, err)
		}
	}

	for n := range 2 * sharedLanes * maxIsolated {
		s.prolong(packetFrom(n).From.Addr.Addr(), start)
	}
	expect(sharedLanes * maxIsolated)
	s.prolong(packetFrom(7).From.Addr.Addr(), start.Add(isolationLasts))
	s.expire(start.Add(isolationLasts + time.Second))
	expect(1)
}

func TestAKernelThatIgnoresTheProgramIsNoticed(t *testing.T) {
	eventually(t, "the notice", func() bool { return isIgnored(func(syscall.RawConn) error { return nil }) })
	if isIgnored(new(routes).attach) {
		t.Error("this kernel seems to ignore the program")
	}
}

func TestTheReceiveBufferOnlyGrows(t *testing.T) {
	for _, usual := range []int{receiveBuffer / 8, 4 * receiveBuffer} {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(fd)
		// This stands for the node's default. The kernel may grant less.
		setErr := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, usual)
		before, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		growErr := growReceiveBuffer(fd)
		after, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		if setErr != nil || growErr != nil || after < before || (after > before) != (usual < receiveBuffer) {
			t.Errorf("a buffer of %d bytes has become %d: %v, %v", before, after, setErr, growErr)
		}
	}
}

func (l *lane) isEmpty() (empty bool) {
	_ = control(l.raw, func(fd int) error { // a closed one is not empty
		waiting, err := unix.IoctlGetInt(fd, unix.SIOCINQ)
		empty = err == nil && waiting == 0
		return nil
	})
	return empty
}
