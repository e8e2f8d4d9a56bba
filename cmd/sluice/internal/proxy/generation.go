package proxy

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/cmd/sluice/internal/upstreams"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/statuspage"
)

// generation is one configuration, and what goes with it.
type generation struct {
	config     *config.Config
	upstreams  *upstreams.Set
	statusPage http.Handler

	// A reload sets isBeingReplaced before it closes the scheduler, and closes replaced once the next generation is current.
	isBeingReplaced atomic.Bool
	replaced        chan struct{}
}

func newGeneration(c *config.Config, set *upstreams.Set) *generation {
	return &generation{config: c, upstreams: set, statusPage: statuspage.Handler(set.Scheduler), replaced: make(chan struct{})}
}

func (p *proxy) current() *generation { return p.generation.Load() }

func (p *proxy) scheduler() *scheduler.Scheduler { return p.current().upstreams.Scheduler }

// reload puts a configuration into effect, even if it returns an error. Calls must not overlap.
func (p *proxy) reload(c *config.Config) error {
	old := p.current()
	defer close(old.replaced)
	old.isBeingReplaced.Store(true)

	set, err := old.upstreams.Next(c)
	p.generation.Store(newGeneration(c, set))
	return err
}

// awaitSuccessor waits for any reload that is under way, and reports whether g has been replaced. If it has not, and its
// scheduler is closed, the proxy is stopping.
func (g *generation) awaitSuccessor() (replaced bool) {
	if !g.isBeingReplaced.Load() {
		return false
	}
	<-g.replaced
	return true
}

// Save implements [statefile.State].
func (p *proxy) Save(w io.Writer) error { return p.scheduler().Save(w) }

// Restore implements [statefile.State].
func (p *proxy) Restore(r io.Reader) error { return p.scheduler().Restore(r) }
