package main

import (
	"archive/tar"
	"bytes"
	"io"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

func unpack(t *testing.T, request fileRequest, archive []byte) *call {
	t.Helper()
	host := operate(t, unpackArchive, request)
	must(t, host.sendStream(func(w io.Writer) error { _, err := w.Write(archive); return err }))
	return host
}

func archiveOf(t *testing.T, headers ...tar.Header) []byte {
	t.Helper()
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for i, header := range headers {
		must(t, archive.WriteHeader(&headers[i]))
		archive.Write(make([]byte, header.Size))
	}
	must(t, archive.Close())
	return buffer.Bytes()
}

func packed(t *testing.T, request fileRequest) []byte {
	t.Helper()
	archive, err := io.ReadAll(&frameReader{call: operate(t, packArchive, request)})
	must(t, err)
	return archive
}

func shell(t *testing.T, folder, script string) string {
	t.Helper()
	command := exec.Command("bash", "-ec", script)
	command.Dir = folder
	output, err := command.Output()
	must(t, err)
	return string(output)
}

// lossesIn lists the archive's reports of losses.
func lossesIn(t *testing.T, archive io.Reader) (losses string) {
	t.Helper()
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if err == io.EOF {
			return losses
		}
		must(t, err)
		if reason := header.PAXRecords[reasonRecord]; reason != "" {
			losses += header.Name + ": " + reason + "\n"
		}
	}
}

func TestATreeKeepsItsNamesModesTimesAndLinks(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	shell(t, from, `mkdir -m 1777 bin; echo a >$'caf\xe9'; echo b >$'caf\xe8'; ln -s $'../caf\xe9' bin/link; : >empty
		head -c 2500000 /dev/urandom >bin/large; ln bin/large twin; chmod 4750 twin; mkdir shut; echo c >shut/file
		chmod 555 shut; touch -h -d @1000000000.123456789 bin/link shut twin; touch -d @-1.5 empty`)
	t.Cleanup(func() { shell(t, "/", "chmod -R u+w "+from+" "+to) })
	archive := packed(t, fileRequest{Path: from})
	const listing = `find . -printf '%p %y %m %n %T@ %l\n' -type f -exec cksum {} + | sort`
	// The second copy replaces the first.
	for range [2]empty{} {
		expectFrame(t, unpack(t, fileRequest{Path: to, Name: "copy"}, archive), frameMessage, "{}")
		if got, want := shell(t, to+"/copy", listing), shell(t, from, listing); got != want {
			t.Fatalf("the copy is\n%s\nand not\n%s", got, want)
		}
	}
}

func TestASocketIsListedOrFailsTheArchive(t *testing.T) {
	folder := t.TempDir()
	must(t, syscall.Mknod(filepath.Join(folder, "socket"), syscall.S_IFSOCK|0o600, 0))
	expectFailure(t, operate(t, packArchive, fileRequest{Path: folder}), "invalid_input")
	archive := packed(t, fileRequest{Path: folder, ListsLosses: true})
	if got := lossesIn(t, bytes.NewReader(archive)); got != "lost/socket: it is a socket\n" {
		t.Fatalf("the losses are %q", got)
	}
}

// A meddler changes the tree while a large file is being sent.
type meddler struct {
	bytes.Buffer
	meddle func()
}

func (m *meddler) Write(data []byte) (int, error) {
	if len(data) == smallFileBytes {
		m.meddle()
	}
	return m.Buffer.Write(data)
}

func TestFilesThatShrinkOrVanishAreListedAndReplaceNothing(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	shell(t, from, "head -c 3500000 /dev/zero >a; echo >b; printf new >c")
	shell(t, to, "printf old >a")
	archive := &meddler{meddle: func() { shell(t, from, ": >a; rm -f b") }}
	p := packer{tar.NewWriter(archive), true, map[inode]string{}, make([]byte, smallFileBytes)}
	must(t, p.add(from, archiveRoot))
	must(t, p.archive.Close())
	want := "lost/a: it shrank while it was being copied\nlost/b: it could not be read: no such file or directory\n"
	if got := lossesIn(t, bytes.NewReader(archive.Bytes())); got != want {
		t.Fatalf("the losses are %q", got)
	}
	expectFrame(t, unpack(t, fileRequest{Path: to, Name: "."}, archive.Bytes()), frameMessage, "{}")
	expectFolder(t, to, "a=old c=new")
}

func TestAFileThatMisstatesItsSizeArrivesWhole(t *testing.T) {
	to := t.TempDir()
	archive := packed(t, fileRequest{Path: "/proc/sys/kernel/ostype"})
	expectFrame(t, unpack(t, fileRequest{Path: to, Name: "type"}, archive), frameMessage, "{}")
	expectFolder(t, to, "type=Linux\n")
}

func TestATargetFolderThatExistsKeepsItsMode(t *testing.T) {
	to := t.TempDir()
	shell(t, to, "chmod 1777 .")
	archive := archiveOf(t, tar.Header{Name: "item", Typeflag: tar.TypeDir, Mode: 0o700})
	expectFrame(t, unpack(t, fileRequest{Path: to, Name: "."}, archive), frameMessage, "{}")
	if mode := shell(t, to, "stat -c %a ."); mode != "1777\n" {
		t.Fatalf("the mode is %s", mode)
	}
}

func TestABadArchiveIsRefusedAndLeavesNothing(t *testing.T) {
	for name, archive := range map[string][]byte{
		"another root":        archiveOf(t, tar.Header{Name: "items"}),
		"a root called lost":  archiveOf(t, tar.Header{Name: "lost/file"}),
		"an absolute name":    archiveOf(t, tar.Header{Name: "/item"}),
		"a name that climbs":  archiveOf(t, tar.Header{Name: "item/../outside"}),
		"a hard link out":     archiveOf(t, tar.Header{Name: "item/a", Typeflag: tar.TypeLink, Linkname: "other"}),
		"a pipe":              archiveOf(t, tar.Header{Name: "item/a", Typeflag: tar.TypeFifo}),
		"half of its header":  archiveOf(t, tar.Header{Name: "item/a"})[:200],
		"half of its content": archiveOf(t, tar.Header{Name: "item/a", Size: 4096})[:2048],
	} {
		archive := archive
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			if kind, payload, _ := unpack(t, fileRequest{Path: folder, Name: "."}, archive).receive(); kind != frameFailure {
				t.Fatalf("got frame %c %q", kind, payload)
			}
			expectFolder(t, folder, "")
		})
	}
}

func TestASmallFileThatIsWithdrawnIsNotMade(t *testing.T) {
	to := t.TempDir()
	archive := archiveOf(t,
		tar.Header{Name: "item", Typeflag: tar.TypeDir, Mode: 0o755},
		tar.Header{Name: "item/a", Size: 4},
		tar.Header{Name: "lost/a", PAXRecords: map[string]string{reasonRecord: "it shrank"}},
	)
	expectFrame(t, unpack(t, fileRequest{Path: to, Name: "new"}, archive), frameMessage, "{}")
	expectFolder(t, filepath.Join(to, "new"), "")
}

func TestAHardLinkThatExistsLeavesNoThirdName(t *testing.T) {
	folder := t.TempDir()
	shell(t, folder, "touch a; ln a b")
	must(t, linkFile(filepath.Join(folder, "a"), filepath.Join(folder, "b")))
	if names := shell(t, folder, "ls -A"); names != "a\nb\n" {
		t.Fatalf("the folder has %q", names)
	}
}

func TestAFileThatBecameALinkIsNotFollowed(t *testing.T) {
	folder := t.TempDir()
	shell(t, folder, "touch a; ln -s a b")
	if _, err := openDescriptor(filepath.Join(folder, "b"), syscall.O_RDONLY); err == nil {
		t.Fatal("the link's target was opened")
	}
}
