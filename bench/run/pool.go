//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"sync"
)

// runPool is what one would write without Sluice. It keeps no limit, repeats nothing and cannot resume.
func runPool(urls io.Reader, results io.Writer) error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: parallel}}
	queue := make(chan string, parallel)
	var workers sync.WaitGroup
	for range parallel {
		workers.Go(func() {
			for url := range queue {
				if err := get(client, url, results); err != nil {
					log.Fatal(err)
				}
			}
		})
	}
	lines := bufio.NewScanner(urls)
	for lines.Scan() {
		queue <- lines.Text()
	}
	close(queue)
	workers.Wait()
	return lines.Err()
}

// get writes its result with one call, which a file takes whole.
func get(client *http.Client, url string, results io.Writer) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	return json.NewEncoder(results).Encode(struct {
		URL    string `json:"url"`
		Status int    `json:"status"`
		Body   string `json:"body"`
	}{url, resp.StatusCode, string(body)})
}
