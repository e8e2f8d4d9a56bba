package sharedmap

import (
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/redisscript"
)

const (
	// callTimeout is the longest that anybody waits for one call. It leaves time to connect.
	callTimeout = 500 * time.Millisecond

	// outageMemory is how long an outage lasts after its latest failed call, unless a call gets a
	// reply. A process that was idle for longer waits for the server again, since it may be back.
	outageMemory = 10 * time.Second

	// retryGap is the least time between calls during an outage.
	retryGap = time.Second
)

//go:embed sync.lua
var syncSource string

// Server is where maps are kept. It remembers an outage, so that only the first callers to
// meet one are delayed, however many maps there are.
type Server struct {
	client redis.Scripter
	script *redis.Script

	mu       sync.Mutex // guards the fields below
	failedAt time.Time  // when the latest call failed, or zero if it got a reply
	calledAt time.Time  // when the latest call began
}

// NewServer returns the server that client talks to. It does no I/O.
func NewServer(client redis.Scripter) *Server {
	return &Server{client: client, script: redisscript.New(syncSource)}
}

// Map returns the map at a key, which is empty until it is refreshed. It does no I/O.
func (s *Server) Map(key string) *Map { return &Map{server: s, key: key, unsaved: map[string]Entry{}} }

// inOutage reports whether callers should go without the server.
func (s *Server) inOutage() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.failedAt) < outageMemory
}

// allowCall reports whether a call may begin now, and if so records that one has.
func (s *Server) allowCall() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.failedAt) < outageMemory && time.Since(s.calledAt) < retryGap {
		return false
	}
	s.calledAt = time.Now()
	return true
}

// recordCall ends an outage if a call got a reply in time, and otherwise begins or extends one.
func (s *Server) recordCall(replied bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failedAt = time.Time{}
	if !replied {
		s.failedAt = time.Now()
	}
}

// snapshot is a map as the server had it.
type snapshot struct {
	stamp   string
	entries map[string]Entry
}

// sync runs the script, which writes changes and returns the map. The snapshot is nil if there
// were no changes and the map still has lastStamp.
func (s *Server) sync(ctx context.Context, key, lastStamp string, changes map[string]Entry) (*snapshot, error) {
	newStamp := rand.Text()
	args := []any{lastStamp, newStamp, MaxEntries}
	now := time.Now()
	for field, e := range changes {
		age := now.Sub(e.Written)
		timeLeft := max(e.Expires.Sub(now), 0)
		args = append(args, field, e.Value, age.Microseconds(), timeLeft.Microseconds())
	}
	reply, err := s.script.Run(ctx, s.client, []string{key}, args...).StringSlice()
	if err != nil || len(reply) < 2 {
		return nil, err
	}
	return parseSnapshot(reply, time.Now()), nil
}

// parseSnapshot reads a reply that arrived at now. It keeps each time's distance from the
// server's present, so the two clocks need not agree. The script has made or checked every
// number, so none fails to parse.
func parseSnapshot(reply []string, now time.Time) *snapshot {
	serverNow, _ := strconv.ParseInt(reply[1], 10, 64)
	local := func(micros string) time.Time {
		at, _ := strconv.ParseInt(micros, 10, 64)
		return now.Add(time.Duration(at-serverNow) * time.Microsecond)
	}
	snap := &snapshot{stamp: reply[0], entries: map[string]Entry{}}
	for pair := range slices.Chunk(reply[2:], 2) {
		written, rest, _ := strings.Cut(pair[1], " ")
		expires, value, _ := strings.Cut(rest, " ")
		snap.entries[pair[0]] = Entry{Value: value, Written: local(written), Expires: local(expires)}
	}
	return snap
}
