//go:build !linux

package transport

type sender struct{}

func (s *socket) receive(bool) error { return s.receiveOne() }

func (o *outbox) send() { o.sendEach() }
