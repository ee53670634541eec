// Posts to a URL with Go's default client.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
)

func main() {
	// A plain reader has no known length, so the body is streamed.
	reply, err := http.Post(os.Args[1], "text/plain", io.MultiReader(strings.NewReader("streamed")))
	if err != nil {
		log.Fatal(err)
	}
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.Proto, reply.StatusCode, string(body))
}
