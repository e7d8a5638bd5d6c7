// Fetches a URL twenty times at once with Go's own client, and prints each protocol and length.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
)

func main() {
	transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	client, lines := &http.Client{Transport: transport}, make(chan string)
	for i := 0; i < 20; i++ {
		go func() {
			response, err := client.Get(os.Args[1])
			if err != nil {
				panic(err)
			}
			length, err := io.Copy(io.Discard, response.Body)
			lines <- fmt.Sprintln(response.Proto, length, err)
		}()
	}
	for i := 0; i < 20; i++ {
		fmt.Print(<-lines)
	}
}
