package redispolicy

import "github.com/sluice/sluice/quota"

// receipt records how a rule charged a job, so that the charge can be corrected when the job
// settles or ends. The job's claim has the receipt's number as its Mark.
//
// All the jobs that start between two calls share a receipt, which saves an allocation for each.
// Under a Tracker each job has its own, because the journal follows single requests.
type receipt struct {
	number      int64
	runningJobs int
	counters    []*counter    // that were charged, which a Set may since have replaced
	keyID       int64         // the key's ID when the jobs started
	report      *reportStatus // of the call that reports the jobs

	// These fields are used only under a Tracker.
	credit       []creditCharge // one for each of counters
	awaitsAnswer bool           // the journal has the request's departure, and no answer to it yet
}

// reportStatus follows one call, for the jobs whose spends it reports. A refund needs it to tell
// whether the server has heard of a spend, and when.
type reportStatus struct {
	sent bool

	// These fields are from the call's reply. keyID is 0 until that comes.
	keyID   int64
	actedAt micros
}

// issueReceipt returns the number of the receipt for a job that is starting.
func (r *remoteRule) issueReceipt() int64 {
	canShare := r.currentReceipt != nil && !r.currentReceipt.report.sent && !r.ownsCredit
	if !canShare {
		r.currentReceipt = r.newReceipt()
	}
	current := r.currentReceipt
	if current.runningJobs == 0 {
		r.receipts[current.number] = current
	}
	current.runningJobs++
	return current.number
}

func (r *remoteRule) newReceipt() *receipt {
	calls := &r.member.calls
	if calls.nextReport == nil {
		calls.nextReport = new(reportStatus)
	}
	r.receiptCount++
	issued := &receipt{number: r.receiptCount, counters: r.counters, keyID: calls.keyID, report: calls.nextReport}
	if r.ownsCredit {
		issued.credit = creditCharges(r.counters)
	}
	return issued
}

// returnReceipt notes that one of a receipt's jobs has ended, and forgets the receipt after the last.
func (r *remoteRule) returnReceipt(receipt *receipt) {
	receipt.runningJobs--
	if receipt.runningJobs == 0 {
		delete(r.receipts, receipt.number)
	}
}

// charged returns what a running job has been charged by the i-th counter of its receipt.
func (r *remoteRule) charged(receipt *receipt, i int, c *quota.Claim) int64 {
	k := receipt.counters[i]
	if k.Kind == kindCredit {
		return receipt.credit[i].cost // The price may have changed since, so the receipt keeps it.
	}
	return min(r.cost(k, c), maxAmount)
}
