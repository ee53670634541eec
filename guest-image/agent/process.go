package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	defaultPath       = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	environmentFolder = "/etc/outkey/env"
	// A template can name the folder in which its commands start.
	startFolderVariable = "OUTKEY_WORKDIR"
	exitCannotExecute   = 126
	exitNotFound        = 127
)

type process struct {
	id, command string
	label       string // the host's, which only it reads
	pid         int
	unlisted    bool
	reaped      bool   // under the table's lock
	memoryKills string // as at its start
	outOfMemory bool   // set before its output is closed
	input       input
	output      *output
	sources     []source
	pumps       sync.WaitGroup
}

type startRequest struct {
	ID, User, Cwd     string
	Label             string
	Command           []string
	Env               map[string]string
	Pty               *windowSize
	Stdin, Background bool
	Unlisted          bool
	KillAfterMs       int64
}

// startProcess starts an id once, so that the host may ask again when a reply was lost.
func startProcess(c *call, request startRequest) error {
	table.Lock()
	p, err := lookUp(request.ID), error(nil)
	if p == nil {
		forgetOldProcesses()
		if p, err = spawn(request); err == nil {
			table.processes = append(table.processes, p)
		}
	}
	table.Unlock()
	if err != nil {
		return err
	}
	return c.reply(map[string]int{"pid": p.pid})
}

func spawn(request startRequest) (*process, error) {
	user, err := findAccount(request.User)
	if err != nil {
		return nil, err
	}
	env := user.environment(request.Env)
	directory := user.resolve(request.Cwd)
	if start := env[startFolderVariable]; start != "" && !filepath.IsAbs(request.Cwd) {
		directory = filepath.Join(user.resolve(start), request.Cwd)
	}
	if info, err := os.Stat(directory); err != nil || !info.IsDir() {
		return nil, failure{fmt.Sprintf("there is no folder %q to run in", directory), fs.ErrInvalid}
	}
	p := &process{id: request.ID, command: strings.Join(request.Command, " "), output: newOutput(keptOutput, request.Background)}
	p.unlisted, p.label = request.Unlisted, request.Label
	attributes := &syscall.SysProcAttr{Setsid: true, Setctty: request.Pty != nil, Credential: &user.credential}
	var files []*os.File
	if request.Pty != nil {
		files, err = p.openTerminal(user, *request.Pty)
	} else {
		files, err = p.openPipes(user)
	}
	if err != nil {
		return nil, err
	}
	defer closeAll(files)
	if !request.Stdin && request.Pty == nil {
		p.input.close()
	}
	p.startPumps()

	p.memoryKills = memoryKills()
	p.pid, err = syscall.ForkExec(findProgram(request.Command[0], env["PATH"]), request.Command, &syscall.ProcAttr{
		Dir:   directory,
		Env:   flatten(env),
		Files: []uintptr{files[0].Fd(), files[1].Fd(), files[2].Fd()},
		Sys:   attributes,
	})
	if err != nil {
		p.failToStart(request.Command[0], err)
	}
	if request.KillAfterMs > 0 {
		time.AfterFunc(time.Duration(request.KillAfterMs)*time.Millisecond, killerOf(p.id))
	}
	wakeMemoryGuard()
	return p, nil
}

// failToStart ends the process as a shell would: with a line on stderr, and 126 or 127.
func (p *process) failToStart(program string, cause error) {
	code, reason := exitCannotExecute, cause.Error()
	if errors.Is(cause, fs.ErrNotExist) {
		code, reason = exitNotFound, "command not found"
	}
	p.reaped = true
	p.output.write(frameStderr, []byte(program+": "+reason+"\n"))
	go p.finish(code)
}

func signalProcess(c *call, request struct {
	ID     string
	Signal syscall.Signal
}) error {
	p, err := findProcess(request.ID)
	if err != nil {
		return err
	}
	p.signal(request.Signal)
	return c.reply(empty{})
}

// killerOf holds only the id, so that a long timer keeps no ended process's output.
func killerOf(id string) func() {
	return func() {
		if p, err := findProcess(id); err == nil {
			p.signal(syscall.SIGKILL)
		}
	}
}

// signal reaches the whole group, as a terminal does. Once reaped, the number may be another process's.
func (p *process) signal(signal syscall.Signal) {
	table.Lock()
	defer table.Unlock()
	if !p.reaped {
		syscall.Kill(-p.pid, signal)
	}
}

func (a *account) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(a.home, path)
}

func (a *account) environment(given map[string]string) map[string]string {
	env := map[string]string{"PATH": defaultPath + ":" + filepath.Join(a.home, ".local/bin"), "HOME": a.home, "USER": a.name, "LOGNAME": a.name, "SHELL": a.shell}
	layers, _ := os.ReadDir(environmentFolder)
	for _, layer := range layers {
		if file, err := openRegular(filepath.Join(environmentFolder, layer.Name()), os.O_RDONLY); err == nil {
			json.NewDecoder(io.LimitReader(file, maxFrameBytes)).Decode(&env)
			file.Close()
		}
	}
	if env == nil {
		env = map[string]string{}
	}
	for name, value := range given {
		env[name] = value
	}
	return env
}

func flatten(env map[string]string) (pairs []string) {
	for name, value := range env {
		pairs = append(pairs, name+"="+value)
	}
	return pairs
}

// findProgram returns "" where there is none, which exec reports as not found.
func findProgram(name, searchPath string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, directory := range filepath.SplitList(searchPath) {
		path := filepath.Join(directory, name)
		if info, err := os.Stat(path); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return path
		}
	}
	return ""
}
