//go:build !linux

package tcpclients

import "net"

func inspect(net.Conn) socketState { return socketState{} }
