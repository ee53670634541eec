package main

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"unsafe"
)

type windowSize struct {
	Rows, Columns uint16
	_             [2]uint16
}

// openTerminal returns the process's end of a new terminal, once for each standard stream.
func (p *process) openTerminal(owner *account, size windowSize) (theirs []*os.File, err error) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	var number, unlocked uint32
	control(master, syscall.TIOCSPTLCK, unsafe.Pointer(&unlocked))
	control(master, syscall.TIOCGPTN, unsafe.Pointer(&number))
	control(master, syscall.TIOCSWINSZ, unsafe.Pointer(&size))
	slave, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		master.Close()
		return nil, err
	}
	slave.Chown(int(owner.credential.Uid), -1)
	p.input.file, p.input.terminal = master, true
	p.sources = []source{{frameStdout, master}}
	return []*os.File{slave, slave, slave}, nil
}

func resizeTerminal(c *call, request struct {
	ID  string
	Pty windowSize
}) error {
	p, err := findProcess(request.ID)
	if err != nil {
		return err
	}
	if !p.input.terminal {
		return failure{fmt.Sprintf("process %q has no terminal", p.id), fs.ErrInvalid}
	}
	control(p.input.file, syscall.TIOCSWINSZ, unsafe.Pointer(&request.Pty))
	return c.reply(empty{})
}

// control avoids File.Fd, which would make the file blocking and so deaf to deadlines.
func control(file *os.File, request uintptr, argument unsafe.Pointer) {
	if raw, err := file.SyscallConn(); err == nil {
		raw.Control(func(fd uintptr) { ioctl(fd, request, argument) })
	}
}
