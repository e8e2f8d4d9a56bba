package track

import (
	"math"
	"os"
	"strconv"
	"time"

	"github.com/sluice/sluice/quota"
)

// schedule replays what the server has accepted: each request goes one period after the
// size'th last. A size of 1 is an even pace.
type schedule struct {
	size      int64 // 0 until two walls have agreed
	candidate int64 // the run before the last wall, while there is no size
	walls     int

	short, long time.Duration // a period that was too short, and one that was not
	testing     bool          // half of the period is being tried
	best time.Duration
	paced int
	shallow bool
	whole       bool          // the last run was a whole one
	penalty     time.Duration

	since  quota.Instant // the first request
	opened quota.Instant // when the last wall fell
	mark   quota.Instant // the last moment at which it stood
	idle   bool

	span, count float64 // fading sums from wall to wall
	keep        time.Duration
}

func (s *schedule) gap() time.Duration {
	if s.size == 1 {
		return s.long
	}
	return 0
}

func (s *schedule) next(accepted *history) quota.Instant {
	from := accepted.timeOf(s.size)
	if from == quota.Always {
		return from
	}
	return from.Add(s.period(from.Add(s.long)))
}

func (s *schedule) period(at quota.Instant) time.Duration {
	if s.testing {
		return s.long / 2
	}
	keep := max(convincing*float64(s.long), float64(s.keep)) + seniority*float64(s.opened.Sub(s.since))
	x := math.Pow(1-max(0, float64(at.Sub(s.opened)))/keep, 3)
	if x > 0 {
		return s.short + scale(s.long-s.short, x)
	}
	return scale(s.short, 1/(1-x))
}

func (s *schedule) take(now quota.Instant, run int64, accepted *history) {
	if s.size == 0 {
		return
	}
	if now.Sub(s.next(accepted)) > max(s.long, silence) {
		s.idle = true
	}
	s.whole = s.whole || run >= s.size
	if s.testing && run >= 2*s.size && run%s.size == 0 {
		s.long /= 2
		s.short = s.long / 2
		s.testing = s.long > 0
	}
}

func (s *schedule) probeWait(now quota.Instant, wait time.Duration, step float64, w *wall, accepted *history) time.Duration {
	size := max(s.size, s.candidate)
	switch {
	case s.size == 1:
		return max(wait, s.long)
	case s.penalty > 0 && now.Sub(w.began) < s.penalty/2:
		return max(s.penalty-now.Sub(w.began), 0)
	case size <= 1 || accepted.timeOf(size) == quota.Always:
		return max(wait, firstProbe)
	}
	age := now.Sub(accepted.timeOf(size))
	least, room := scale(s.long, step/5), s.long-age
	switch {
	case room > 2*least:
		return room - min(room, s.long-s.short)/2
	case room > 0:
		return room
	}
	return max(min(-room, scale(age, step)), least, min(wait, firstProbe))
}

func (s *schedule) learn(w *wall, sizeFrom, runFrom, last quota.Instant) {
	s.walls++
	idle := w.dry.Sub(last)
	isWindow := w.run > 1 && idle > last.Sub(runFrom)/2
	same := 4*min(w.run, s.candidate) >= 3*max(w.run, s.candidate)
	brief := idle <= scale(w.dry.Sub(s.mark), 4/float64(w.run))
	tried := w.began.Sub(sizeFrom)
	switch {
	case s.size == 0 && isWindow && (same || w.pushed && !w.unavailable):
		s.replay(w, runFrom)
		s.testing = true
	case s.size == 0 && (s.candidate == 0 || w.run > 4*s.candidate || w.unavailable && !brief || !brief && isWindow && s.walls < convincing):
		s.candidate, s.long = w.run, 0
		s.bracket(w, runFrom)
	case s.size == 0:
		s.shallow = same
		s.pace(w)
	case s.size == 1 && isWindow && !brief && w.run > 2*convincing && !w.unavailable:
		s.replay(w, runFrom)
	case s.size == 1:
		s.pace(w)
	case w.run >= convincing*s.size && w.dry.Sub(w.began) > 2*s.long:
		s.penalty, s.testing = w.fell.Sub(w.began), false
		s.keep = scale(s.penalty, 1/jitter)
		s.long = max(s.long, scale(min(tried, s.long), stretch))
		s.short = (min(tried, s.long) + s.long) / 2
	case 4*w.run >= 3*s.size:
		s.whole, s.testing = true, false
		s.bracket(w, sizeFrom)
	case isWindow && !brief && w.run > convincing:
		s.replay(w, runFrom)
	case s.whole:
		s.whole, s.testing = false, false
		s.bracket(w, sizeFrom)
	default:
		s.pace(w)
	}
}

func (s *schedule) replay(w *wall, runFrom quota.Instant) {
	if s.size > 0 {
		s.long = 0
	}
	s.size, s.candidate, s.keep, s.penalty, s.whole, s.testing = w.run, 0, 0, 0, false, false
	s.bracket(w, runFrom)
}

func (s *schedule) pace(w *wall) {
	was, tried := s.long, s.period(w.began)
	if s.size != 1 {
		s.size, s.candidate, s.testing, s.penalty = 1, 0, false, 0
		s.span, s.count, was = 0, 0, 0
		s.best, s.paced = math.MaxInt64, 0
		tried = max(w.began.Sub(s.opened)/time.Duration(w.run), 1)
	}
	span := float64(w.dry.Sub(s.mark))
	if s.idle && s.count > 0 {
		span = min(span, float64(w.run)*float64(s.long)*stretch)
	}
	s.span = s.span/2 + span
	s.count = s.count/2 + float64(w.run)
	s.short = time.Duration(s.span/(s.count+1)) + 1
	s.long = time.Duration(s.span/s.count) + 1
	s.best = min(s.best, s.long)
	s.paced++
	s.keep = 0
	if (was - s.long).Abs() < scale(s.long, Agree-1+AG/s.count) {
		s.keep = scale(time.Duration(s.span), Keep)
	}
	if wasted := w.fell.Sub(w.dry) - 2*tried; s.shallow && wasted > 0 && tried < s.long {
		s.long = between(s.long, tried)
		s.short = between(s.long, tried)
		s.keep = max(s.keep, scale(wasted, 1/jitter))
	}
}

func (s *schedule) futile() bool {
	return s.size == 1 && s.paced >= convincing && s.long > scale(s.best, FUT) && s.count < RUN
}

var AG = env("AG", 1)
var FG = env("FG", 1)
var FUT, RUN = env("FUT", 1.5), env("RUN", 6)
var Agree, Keep = env("AGREE", 1.1), env("KEEP", 0.5)
var PB = env("PB", 5)

func env(n string, d float64) float64 {
	if f, err := strconv.ParseFloat(os.Getenv(n), 64); err == nil {
		return f
	}
	return d
}

func between(a, b time.Duration) time.Duration {
	return time.Duration(math.Sqrt(float64(a)*float64(b))) + 1
}

func (s *schedule) bracket(w *wall, from quota.Instant) {
	age := w.fell.Sub(from)
	s.short = max(w.dry.Sub(from), 1)
	if s.long == 0 || age < s.long || s.long <= s.short {
		s.long = max(age, s.short)
	}
	if whole := s.long.Truncate(time.Second); w.told && whole > s.short && s.long > 2*time.Second {
		s.long = min(s.long, whole+(w.quiet/20))
		s.short = s.long
	}
}
