package mmsg

import (
	"errors"
	"net"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func batchOf(data ...[]byte) []Message {
	messages := make([]Message, len(data))
	for i := range data {
		messages[i].SetData(new(unix.Iovec), data[i])
	}
	return messages
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRefusedDatagramDoesNotHoldUpItsBatch(t *testing.T) {
	must(t, Check())
	server, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer server.Close()
	client, err := net.DialUDP("udp", nil, server.LocalAddr().(*net.UDPAddr))
	must(t, err)
	defer client.Close()
	out, err := client.SyscallConn()
	must(t, err)
	in, err := server.SyscallConn()
	must(t, err)

	var refused []int
	sender := Sender{Refused: func(i int, err error) {
		if refused = append(refused, i); !errors.Is(err, unix.EMSGSIZE) {
			t.Errorf("message %d was refused with %v", i, err)
		}
	}}
	must(t, sender.Send(out, batchOf([]byte("first"), make([]byte, 1<<16), []byte("last"))))
	if !slices.Equal(refused, []int{1}) {
		t.Fatalf("the messages %v were refused, want only the long one", refused)
	}

	var got []string
	buffers := [][]byte{make([]byte, 16), make([]byte, 16)}
	must(t, in.Read(func(fd uintptr) (done bool) {
		messages := batchOf(buffers...)
		count, _ := Receive(fd, messages, 0)
		for i := range count {
			got = append(got, string(buffers[i][:messages[i].Length]))
		}
		return len(got) >= 2
	}))
	if want := []string{"first", "last"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
