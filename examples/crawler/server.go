package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

const (
	pagesEach = 250
	pageTime  = 40 * time.Millisecond
	pause     = time.Second
)

// web is sites on loopback whose pages link to each other's.
type web []*site

// site has a few workers, for which other requests queue. It records how it was treated.
type site struct {
	*httptest.Server
	web     web
	workers chan struct{}

	mu          sync.Mutex
	busy        bool // it will ask its next visitor for a pause
	pages       int
	visitors    int
	crowds      int // the sum, over its pages, of how many visitors it had when each was asked for
	refusedPath string
	refusedAt   time.Time
	pausedFor   time.Duration
}

func newWeb() web {
	w := make(web, 3)
	for i, workers := range []int{4, 32, 8} {
		w[i] = &site{web: w, workers: make(chan struct{}, workers), busy: i == 2}
		w[i].Server = httptest.NewServer(w[i])
	}
	return w
}

func (w web) close() {
	for _, s := range w {
		s.Close()
	}
}

func (s *site) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	admitted := s.enter(req.URL.Path)
	if !admitted {
		w.Header().Set("Retry-After", fmt.Sprint(pause.Seconds()))
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	defer s.leave()
	s.workers <- struct{}{}
	time.Sleep(pageTime)
	<-s.workers
	if req.URL.Path != "/0" {
		fmt.Fprintf(w, "<a href=\"%s/0\">home</a>\n", s.URL)
		return
	}
	for _, other := range s.web {
		for page := range pagesEach {
			fmt.Fprintf(w, "<a href=\"%s/%d\">page %[2]d</a>\n", other.URL, page)
		}
	}
}

// enter counts a visitor, unless the site asks it for a pause.
func (s *site) enter(path string) (admitted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy {
		s.busy, s.refusedPath, s.refusedAt = false, path, time.Now()
		return false
	}
	if path == s.refusedPath {
		s.pausedFor = time.Since(s.refusedAt)
	}
	s.pages++
	s.visitors++
	s.crowds += s.visitors
	return true
}

func (s *site) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.visitors--
}

func (s *site) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := fmt.Sprintf("%s, with %d workers: %d pages, about %d at once", s.URL, cap(s.workers), s.pages, s.crowds/max(s.pages, 1))
	if s.pausedFor > 0 {
		text += fmt.Sprintf(", and asked again %v after a 503", s.pausedFor.Truncate(time.Millisecond))
	}
	return text
}
