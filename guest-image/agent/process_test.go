package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

var testAccount = &account{name: "ada", home: "/home/ada", shell: "/bin/sh"}

// addProcess puts a process in the table for the length of a test, without starting one.
func addProcess(t *testing.T, id string) *process {
	p := &process{id: id, output: newOutput(newBudget(maxKeptBytes), true), reaped: true}
	table.Lock()
	defer table.Unlock()
	table.processes = append(table.processes, p)
	t.Cleanup(func() { table.Lock(); table.processes = nil; table.Unlock() })
	return p
}

func TestARelativePathStartsAtTheUsersHome(t *testing.T) {
	for path, want := range map[string]string{"": "/home/ada", "a/../b": "/home/ada/b", "..": "/home", "/etc//x/": "/etc/x"} {
		if got := testAccount.resolve(path); got != want {
			t.Errorf("%q is %q, want %q", path, got, want)
		}
	}
}

func TestTheEnvironmentIsTheAccountsUnderTheCommands(t *testing.T) {
	t.Setenv("OF_INIT", "leaked")
	env := testAccount.environment(map[string]string{"SHELL": "/bin/zsh", "OWN": "a=b"})
	for name, want := range map[string]string{
		"HOME": "/home/ada", "USER": "ada", "LOGNAME": "ada", "PATH": defaultPath + ":/home/ada/.local/bin", "SHELL": "/bin/zsh", "OWN": "a=b", "OF_INIT": "",
	} {
		if env[name] != want {
			t.Errorf("%s is %q, want %q", name, env[name], want)
		}
	}
}

func TestAProgramIsTheFirstExecutableFileOnThePath(t *testing.T) {
	plain, folder, first, second := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	must(t, os.Mkdir(filepath.Join(folder, "tool"), 0o755))
	for directory, mode := range map[string]os.FileMode{plain: 0o644, first: 0o755, second: 0o755} {
		must(t, os.WriteFile(filepath.Join(directory, "tool"), nil, mode))
	}
	path := plain + ":" + folder + ":" + first + ":" + second
	for name, want := range map[string]string{"tool": filepath.Join(first, "tool"), "./tool": "./tool", "absent": ""} {
		if got := findProgram(name, path); got != want {
			t.Errorf("%q is %q, want %q", name, got, want)
		}
	}
}

func TestStartingAKnownIDAgainRunsNothing(t *testing.T) {
	addProcess(t, "known").pid = 42
	expectFrame(t, ask(t, `{"op":"start","id":"known","user":"no such user"}`), frameMessage, `{"pid":42}`)
}

func TestOnlyTheOldestFinishedProcessesAreForgotten(t *testing.T) {
	addProcess(t, "running")
	read := addProcess(t, "being read")
	read.output.close(0)
	read.output.readers = 1
	addProcess(t, "oldest").output.close(0)
	for i := 0; i < maxFinished; i++ {
		addProcess(t, "newer").output.close(0)
	}
	forgetOldProcesses()
	if lookUp("running") == nil || lookUp("being read") == nil || lookUp("oldest") != nil || len(table.processes) != maxFinished+2 {
		t.Fatalf("the wrong %d processes are left", len(table.processes))
	}
}

func TestANumberThatWasReapedGetsNoSignal(t *testing.T) {
	successor := exec.Command("sleep", "60")
	successor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(t, successor.Start())
	(&process{pid: successor.Process.Pid, reaped: true}).signal(syscall.SIGKILL)
	successor.Process.Signal(syscall.SIGTERM)
	if err := successor.Wait(); err.Error() != "signal: terminated" {
		t.Fatalf("it ended with %v", err)
	}
}
