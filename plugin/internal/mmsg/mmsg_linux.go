// Package mmsg reads and writes batches of datagrams, with Linux's recvmmsg and sendmmsg.
//
// The batch calls of golang.org/x/net allocate for each packet, which costs as much as a reused reply does.
// They also tell Go's scheduler of each call. That wakes its monitor thread, which costs more than the call,
// and a socket that never blocks has no need of it.
package mmsg

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Message is the kernel's struct mmsghdr.
type Message struct {
	unix.Msghdr
	// Length is how many bytes the kernel has received.
	Length uint32
}

// SetData points the message at its data, by way of vector.
func (m *Message) SetData(vector *unix.Iovec, data []byte) {
	vector.Base = unsafe.SliceData(data)
	vector.SetLen(len(data))
	m.Iov = vector
	m.SetIovlen(1)
}

// Check returns an error if the kernel lacks the calls, or a seccomp profile forbids them.
func Check() error {
	const noSocket = ^uintptr(0)
	for name, trap := range map[string]uintptr{"recvmmsg": unix.SYS_RECVMMSG, "sendmmsg": unix.SYS_SENDMMSG} {
		if _, errno := call(trap, noSocket, nil, 0); errno != unix.EBADF {
			return os.NewSyscallError(name, errno)
		}
	}
	return nil
}

func call(trap, fd uintptr, messages []Message, flags uintptr) (int, unix.Errno) {
	count, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(messages))), uintptr(len(messages)), flags, 0, 0)
	return int(count), errno
}

// Receive fills messages with the datagrams that are waiting, and returns how many there were.
func Receive(fd uintptr, messages []Message, flags uintptr) (int, unix.Errno) {
	return call(unix.SYS_RECVMMSG, fd, messages, flags)
}

// ReceiveAndWakeMonitor is Receive for a goroutine that keeps its processor busy.
// Only Go's monitor thread then looks for packets on other sockets.
func ReceiveAndWakeMonitor(fd uintptr, messages []Message, flags uintptr) (int, unix.Errno) {
	count, _, errno := unix.Syscall6(unix.SYS_RECVMMSG, fd, uintptr(unsafe.Pointer(unsafe.SliceData(messages))), uintptr(len(messages)), flags, 0, 0)
	return int(count), errno
}

// Sender sends one batch at a time. It must not be copied after its first use.
type Sender struct {
	// Refused, if it is set, hears of each message that the kernel does not take.
	Refused func(i int, err error)

	messages []Message
	next     int
	// write is s.writeRest, which is kept so that it is allocated once.
	write func(fd uintptr) bool
}

// Send waits while the socket's buffer is full. It fails only if the socket has been closed.
func (s *Sender) Send(socket syscall.RawConn, messages []Message) error {
	if s.write == nil {
		s.write = s.writeRest
	}
	s.messages, s.next = messages, 0
	return socket.Write(s.write)
}

func (s *Sender) writeRest(fd uintptr) (done bool) {
	for s.next < len(s.messages) {
		switch count, errno := call(unix.SYS_SENDMMSG, fd, s.messages[s.next:], 0); errno {
		case 0:
			s.next += count
		case unix.EAGAIN:
			return false
		default:
			// One datagram that cannot be sent must not hold up the others.
			if s.Refused != nil {
				s.Refused(s.next, os.NewSyscallError("write", errno))
			}
			s.next++
		}
	}
	return true
}
