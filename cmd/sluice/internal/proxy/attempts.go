package proxy

import (
	"log"
	"net/http"
	"sync"

	"github.com/sluice/sluice/cmd/sluice/internal/autosave"
)

// attemptWatcher is the transport under the upstreams' queues, so it sees each attempt.
type attemptWatcher struct {
	base  *http.Transport
	log   *log.Logger
	saver *autosave.Saver // nil unless the settings name a state file

	failing sync.Map // has the hosts whose latest attempt got no response
}

// RoundTrip has the state saved when an attempt leaves and when its response comes, which are the two moments that change it.
func (w *attemptWatcher) RoundTrip(req *http.Request) (*http.Response, error) {
	if w.saver != nil {
		w.saver.Changed()
		defer w.saver.Changed()
	}
	resp, err := w.base.RoundTrip(req)
	if req.Context().Err() == nil { // a client that has left says nothing of the upstream
		w.logOutage(req.URL.Host, err)
	}
	return resp, err
}

// logOutage logs when a host stops responding, and when it responds again. Its requests wait for it meanwhile, so nothing
// else would say why.
func (w *attemptWatcher) logOutage(host string, err error) {
	if err != nil {
		_, wasFailing := w.failing.Swap(host, struct{}{})
		if !wasFailing {
			w.log.Printf("%s gives no response: %v", host, err)
		}
		return
	}
	_, wasFailing := w.failing.LoadAndDelete(host)
	if wasFailing {
		w.log.Printf("%s responds again", host)
	}
}
