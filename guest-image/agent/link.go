package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
	"unsafe"
)

// The link to the host. The kernel hands us its command line's `outkey_*` words as variables.
type link struct {
	guest, gateway net.IP
	port           int
}

// The kernel's struct ifreq and struct rtentry, on 64-bit machines.
type interfaceRequest struct {
	name  [16]byte
	value [24]byte
}

type routeEntry struct {
	_                          uint64
	destination, gateway, mask syscall.RawSockaddrInet4
	flags                      uint16
	_                          [62]byte
}

func readLink() (link, error) {
	l := link{guest: net.ParseIP(os.Getenv("outkey_guest")).To4(), gateway: net.ParseIP(os.Getenv("outkey_gateway")).To4()}
	l.port, _ = strconv.Atoi(os.Getenv("outkey_port"))
	if l.guest == nil || l.gateway == nil || l.port == 0 {
		return l, errors.New("the kernel command line lacks outkey_guest, outkey_gateway or outkey_port")
	}
	return l, nil
}

func raiseLink() (link, error) {
	l, err := readLink()
	if err != nil {
		return l, err
	}
	os.WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", []byte("1"), 0)
	// Each restore meets a new host stack, whose first packets an old TIME_WAIT entry would refuse.
	os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0)

	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return l, err
	}
	defer syscall.Close(socket)

	up := []byte{syscall.IFF_UP}
	anywhere := address(net.IPv4zero.To4())
	route := routeEntry{destination: anywhere, mask: anywhere, gateway: address(l.gateway), flags: syscall.RTF_UP | syscall.RTF_GATEWAY}
	for _, step := range []struct {
		request  uintptr
		argument unsafe.Pointer
	}{
		{syscall.SIOCSIFFLAGS, onInterface("lo", up)},
		{syscall.SIOCSIFADDR, onInterface("eth0", addressBytes(l.guest))},
		{syscall.SIOCSIFNETMASK, onInterface("eth0", addressBytes(net.CIDRMask(30, 32)))},
		{syscall.SIOCSIFFLAGS, onInterface("eth0", up)},
		{syscall.SIOCADDRT, unsafe.Pointer(&route)},
	} {
		if err := ioctl(uintptr(socket), step.request, step.argument); err != nil {
			return l, fmt.Errorf("network ioctl %#x: %w", step.request, err)
		}
	}
	l.writeResolver()
	return l, nil
}

func (l link) writeResolver() {
	// A full disk must not keep the guest from starting.
	os.Remove("/etc/resolv.conf")
	// The options let a lookup wait out a restart of the daemon.
	os.WriteFile("/etc/resolv.conf", []byte("nameserver "+l.gateway.String()+"\noptions timeout:10 attempts:3\n"), 0o644)
}

func address(ip []byte) syscall.RawSockaddrInet4 {
	return syscall.RawSockaddrInet4{Family: syscall.AF_INET, Addr: *(*[4]byte)(ip)}
}

func addressBytes(ip []byte) []byte {
	return append([]byte{syscall.AF_INET, 0, 0, 0}, ip...)
}

func onInterface(name string, value []byte) unsafe.Pointer {
	request := new(interfaceRequest)
	copy(request.name[:], name)
	copy(request.value[:], value)
	return unsafe.Pointer(request)
}

func ioctl(fd, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, fd, request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
