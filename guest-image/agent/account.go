package main

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
)

type account struct {
	name, home, shell string
	credential        syscall.Credential
}

// findAccount reads /etc/passwd and /etc/group itself, since a static program has no NSS.
func findAccount(name string) (*account, error) {
	for _, fields := range readTable("/etc/passwd", 7) {
		if fields[0] == name {
			credential := syscall.Credential{Uid: parseID(fields[2]), Gid: parseID(fields[3]), Groups: groupsOf(name)}
			return &account{name, fields[5], fields[6], credential}, nil
		}
	}
	if name == "root" {
		return &account{name: name, home: "/", shell: "/bin/sh"}, nil
	}
	return nil, failure{fmt.Sprintf("there is no user %q", name), fs.ErrInvalid}
}

func groupsOf(name string) (groups []uint32) {
	for _, fields := range readTable("/etc/group", 4) {
		if strings.Contains(","+fields[3]+",", ","+name+",") {
			groups = append(groups, parseID(fields[2]))
		}
	}
	return groups
}

func readTable(path string, columns int) (rows [][]string) {
	text, _ := os.ReadFile(path)
	for _, line := range strings.Split(string(text), "\n") {
		if fields := strings.Split(line, ":"); len(fields) == columns {
			rows = append(rows, fields)
		}
	}
	return rows
}

func parseID(text string) uint32 {
	const nobody = 65534
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return nobody
	}
	return uint32(id)
}
