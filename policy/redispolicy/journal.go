package redispolicy

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/track"
	"github.com/sluice/sluice/quota"
)

// maxPageEntries bounds what one call adds to the journal. Only an outage lets so many pile up.
const maxPageEntries = 4096

// journal is a member's side of the key's record of the fleet's latest requests and answers.
//
// A Tracker learns how a quota refills from the requests that it sees, but a member's own are only
// a scattered few. So each call adds the member's entries to the key as a page, and each reply
// brings the pages that the member has not read. The member replays those to a second learner.
// That learner sees what a single client would, and so knows when to probe.
type journal struct {
	local *track.Learner // the member's own learner, whose settings the replay follows

	unsent []entry // for the next call
	sent   []entry // in a call that awaits its reply

	// These fields are from the latest reply.
	nextPage int64         // the number of the first page that the member has not read
	readUpTo micros        // the Unix time at which the last page that it read was written
	complete bool          // every request that had left was in a page, and has been replayed
	replay   *track.Replay // runs on the server's clock; nil until there is a page
}

// page is what one call adds to the journal. It is stored, so its JSON is part of the key's format.
type page struct {
	Member  string  `json:"member"`
	Entries []entry `json:"entries"`
}

// add puts an entry in the next page. If that is full, its oldest entry is dropped.
func (j *journal) add(e entry) {
	if len(j.unsent) == maxPageEntries {
		j.unsent = j.unsent[1:]
	}
	j.unsent = append(j.unsent, e)
}

// seal makes the unsent entries the page of a new call.
func (j *journal) seal() {
	j.sent = j.unsent
	j.unsent = nil
}

// encodePage returns the page of a call that is made at now, or "" if it has none.
func (j *journal) encodePage(member string, now quota.Instant) string {
	if len(j.sent) == 0 {
		return ""
	}
	for i := range j.sent {
		j.sent[i].Age = microsDown(now.Sub(j.sent[i].at))
	}
	// Encoding fails only for a time past the year 9999, and then the call has no page.
	text, _ := json.Marshal(page{Member: member, Entries: j.sent})
	return string(text)
}

// journalArgs returns what a call says about the journal.
func (m *member) journalArgs(now quota.Instant, c *call) *journalArgs {
	j := &m.tracker.journal
	args := &journalArgs{
		NextPage:   j.nextPage,
		Page:       j.encodePage(m.name, now),
		HoldsGrant: c.heldGrant,
		GrantFor:   microsUp(c.grantFor),
	}
	if c.asksAboutJob() {
		args.Probe = m.timeProbe(now)
	}
	return args
}

// applyReply replays a reply's pages. newKey means that the earlier pages were from another key.
// The replay carries on all the same, since it may be all that is left of what the fleet has learned.
func (j *journal) applyReply(r *reply, newKey bool) {
	firstPage := r.nextPage - int64(len(r.pages))
	if firstPage > j.nextPage && !newKey {
		// The key dropped some pages before this member read them. The replay would put what their
		// requests spent down to a client outside the fleet, so it starts again.
		j.replay = nil
	}
	j.sent = nil
	j.nextPage = r.nextPage
	j.complete = r.journalComplete

	readBefore := j.readUpTo
	for _, stored := range r.pages {
		p, writtenAt, ok := decodePage(stored)
		// A new key sends all of its pages. If it is a replica, the member has read some already.
		alreadyRead := newKey && writtenAt <= readBefore
		if ok && !alreadyRead {
			j.replayPage(p, writtenAt)
		}
	}
	if j.replay != nil {
		j.replay.CatchUp(quota.Instant(r.unixTime.duration()), j.complete)
	}
}

// decodePage reads a page as the key stores it: a Unix time, a space, and JSON.
func decodePage(stored string) (p page, writtenAt micros, ok bool) {
	timeText, pageText, _ := strings.Cut(stored, " ")
	unixTime, err := strconv.ParseInt(timeText, 10, 64)
	if err == nil {
		err = json.Unmarshal([]byte(pageText), &p)
	}
	return p, micros(unixTime), err == nil
}

func (j *journal) replayPage(p page, writtenAt micros) {
	j.readUpTo = writtenAt
	if j.replay == nil {
		j.replay = track.NewReplay(j.local)
	}
	for i := range p.Entries {
		j.replay.Add(p.Entries[i].asStep(p.Member, writtenAt))
	}
}

// limitOn returns the API's limit that holds a job of that cost, if the journal shows one.
func (j *journal) limitOn(serverNow quota.Instant, cost quota.Cost) quota.Limit {
	if j.replay == nil {
		return quota.Limit{}
	}
	return j.replay.Check(serverNow, &quota.Claim{Cost: 1, Costs: []quota.Cost{cost}, LastCall: quota.Forever}).Limit
}

// probeTiming is a member's conclusion from the journal: when its job may go without credit. The
// script uses it only if no page has been added since the member last read.
type probeTiming struct {
	Wait    micros `json:"wait"`
	Certain bool   `json:"certain,omitempty"` // the quota has nothing before then

	// NoCounts means that the journal shows no counts, or shows that the API has stopped giving them.
	NoCounts bool `json:"noCounts,omitempty"`
}

// timeProbe returns the timing for the job that the server was asked about last. It returns nil
// if some request is missing from the journal, since that one may have been a probe.
func (m *member) timeProbe(now quota.Instant) *probeTiming {
	j := &m.tracker.journal
	switch {
	case !j.complete:
		return nil
	case j.replay == nil || !j.replay.Counts():
		return &probeTiming{NoCounts: true}
	}
	serverNow := m.calls.serverTime(now)
	claim := m.tracker.askedClaim
	if claim.LastCall != quota.Forever {
		claim.LastCall = serverNow.Add(claim.LastCall.Sub(now))
	}
	verdict := j.replay.Check(serverNow, &claim)
	if verdict.Answer != quota.NotBefore && verdict.Answer != quota.NotYet {
		return &probeTiming{}
	}
	return &probeTiming{
		Wait:    microsUp(min(verdict.At.Sub(serverNow), maxReset)),
		Certain: verdict.Answer == quota.NotBefore,
	}
}
