// The only program in the tests' images. It is static, so they need no libc and no shell.
package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
)

func main() {
	args := os.Args[2:]
	switch os.Args[1] {
	case "get":
		response, err := http.Get(args[0])
		check(err)
		io.Copy(os.Stdout, response.Body)
		if response.StatusCode != 200 {
			os.Exit(22)
		}
	case "env":
		fmt.Print(os.Getenv(args[0]))
	case "id":
		fmt.Print(os.Getuid())
	case "write":
		check(os.WriteFile(args[0], []byte(args[1]), 0o644))
	case "read":
		text, err := os.ReadFile(args[0])
		check(err)
		os.Stdout.Write(text)
	case "serve":
		// Only this process's memory holds it.
		value := make([]byte, 8)
		rand.Read(value)
		check(http.ListenAndServe("127.0.0.1:8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, "%x\n", value)
		})))
	}
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
