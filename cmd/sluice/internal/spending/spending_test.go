package spending_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/spending"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// process is a client with a record, whose server is in memory.
type process struct {
	t         *testing.T
	dir       string
	record    *spending.Record
	transport *httpsched.Transport
}

func open(t *testing.T, dir, limitsText string) *process {
	limits, err := quota.ParseLimits(limitsText)
	require.NoError(t, err)
	p, queue := &process{t: t, dir: dir}, scheduler.New()
	p.transport = httpsched.NewTransport(httpsched.WithScheduler(queue), httpsched.WithLimits(limits...), httpsched.WithBase(p))
	p.record, err = spending.Open(dir, queue, limits, func(err error) { t.Error(err) })
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, p.record.Close())
		_ = queue.Close()
	})
	return p
}

func (p *process) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, p.record.Sending(p.transport.QuotaKey(req))
}

// send makes up to most requests with a credential, and returns how many could start within ten seconds.
func (p *process) send(credential string, most int) (sent int) {
	ctx, cancel := context.WithTimeout(p.t.Context(), 10*time.Second)
	defer cancel()
	for ; sent < most; sent++ {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.example.com/", nil)
		require.NoError(p.t, err)
		req.Header.Set("Authorization", credential)
		resp, err := p.transport.RoundTrip(req)
		if err != nil {
			break
		}
		resp.Body.Close()
	}
	return sent
}

// killed returns a directory with the files as a kill would leave them now.
func (p *process) killed() string {
	synctest.Wait()
	dir := p.t.TempDir()
	require.NoError(p.t, os.CopyFS(dir, os.DirFS(p.dir)))
	return dir
}

func TestEveryRequestCountsOnceAfterKills(t *testing.T) {
	for _, limits := range []string{"20/h", "5/10ms, 20/h", "20/h fixed", "20/day calendar UTC"} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Minute) // past the start of the calendar's day
			p := open(t, t.TempDir(), limits)
			for range 2 {
				p.send("a", 1)
				synctest.Wait() // it is saved, and the next save is not due
				p.send("a", 6)
				p.send("b", 1)
				p = open(t, p.killed(), limits)
			}
			p = open(t, p.killed(), limits)
			assert.Equal(t, 20-14, p.send("a", 100), limits)
			assert.Equal(t, 20-2, p.send("b", 100), limits)
		})
	}
}

func TestUnsavedRequestsKeepTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, t.TempDir(), "5/h")
		p.send("a", 1)
		synctest.Wait()
		p.send("a", 4)
		dir := p.killed()

		time.Sleep(time.Hour - 11*time.Second)
		p = open(t, dir, "5/h")
		assert.Zero(t, p.send("a", 100))
		time.Sleep(11 * time.Second)
		assert.Equal(t, 5, p.send("a", 100))
	})
}

func TestVersion1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, t.TempDir(), "5/h")
		p.send("a", 1)
		synctest.Wait()
		p.send("a", 1)
		dir := p.killed()
		sent, err := os.ReadFile(filepath.Join(dir, "sent"))
		require.NoError(t, err)
		golden, err := os.ReadFile("testdata/v1/sent")
		require.NoError(t, err)
		assert.Equal(t, string(golden), string(sent))

		dir = t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
		assert.Equal(t, 3, open(t, dir, "5/h").send("a", 100))
	})
}
