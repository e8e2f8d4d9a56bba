package track

// This file tells a shared tracker what the learner knows, so that a whole fleet can spend by it.

import "github.com/sluice/sluice/quota"

// Price returns how much of a unit a job with those costs is likely to spend. known reports
// whether any answer has had a reading in that unit.
func (l *Learner) Price(unit string, costs []quota.Cost) (n int64, known bool) {
	for _, q := range l.models {
		if quota.SameUnit(q.reading.Unit, unit) {
			return q.priceOf(costs).cost, true
		}
	}
	blank := quotaModel{reading: quota.Reading{Unit: unit}, defaultCost: 1}
	return blank.priceOf(costs).cost, false
}

// Follows reports whether the learner spends by the counts of a reading's quota. It does not for
// a reading that it only shows, such as one with a limit of 0.
func (l *Learner) Follows(r *quota.Reading) bool {
	q := l.findModel(r)
	return q != nil && q.hasCounts
}

// Withheld returns how much of a quota must be left unspent, because of the share or the reserve.
func (l *Learner) Withheld(unit string, limit int64) int64 {
	return max(l.Reserve(unit), limit-l.shareOf(limit))
}
