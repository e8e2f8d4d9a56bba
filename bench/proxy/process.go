package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"sync"
	"time"
)

// process is a proxy that is running.
type process struct {
	cmd *exec.Cmd
	url string
}

var listeningOn = regexp.MustCompile(`http://[0-9.:]+`)

// start runs a proxy, whose first line on standard error must have its URL.
func start(command []string) (*process, error) {
	cmd := exec.Command(command[0], command[1:]...)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	line, _ := bufio.NewReader(stderr).ReadString('\n') // an error leaves the line without a URL
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	p := &process{cmd, listeningOn.FindString(line)}
	if p.url == "" {
		p.stop()
		return nil, fmt.Errorf("%s did not start: %s", command[0], line)
	}
	return p, nil
}

// stop ends the process, and returns the CPU time that it used.
func (p *process) stop() time.Duration {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait() // it reports the kill
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

func sluiceCommand(sluice, upstream string) []string {
	return []string{sluice, "proxy", "--listen", "127.0.0.1:0", "--header", "Authorization: Bearer key", upstream}
}

// These first arguments make this program a ReverseProxy: as it comes, or with a pool of buffers such as sluice has.
const bareRole, pooledRole = "be-bare", "be-pooled"

func serveBare(role, upstream string) {
	target, err := url.Parse(upstream)
	if err != nil {
		log.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: newTransport(),
	}
	if role == pooledRole {
		proxy.BufferPool = new(bufferPool)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("http://%s", listener.Addr())
	log.Fatal(http.Serve(listener, proxy))
}

// newTransport keeps all its connections. The default keeps two, which would make the bare proxy several times slower.
func newTransport() *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: 2048, DisableCompression: true}
}

type bufferPool struct{ spare sync.Pool }

type buffer [32 << 10]byte

func (p *bufferPool) Get() []byte {
	if b, ok := p.spare.Get().(*buffer); ok {
		return b[:]
	}
	return new(buffer)[:]
}

func (p *bufferPool) Put(b []byte) { p.spare.Put((*buffer)(b)) }
