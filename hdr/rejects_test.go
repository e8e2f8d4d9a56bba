package hdr_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/hdr"
)

func TestRejects(t *testing.T) {
	own := hdr.NewParser().WithSigns(
		hdr.Sign{Name: "acme", Statuses: []int{423}, Meaning: hdr.Rejected},
		hdr.Sign{Name: "acme's paywall", Statuses: []int{402}, Clues: []hdr.Clue{{Header: "Acme-Paywall"}}, Meaning: hdr.Hopeless},
	)
	for _, c := range []struct {
		status       int
		header, body string
		want         bool
	}{
		{401, "", "", true},
		{401, "X-Should-Retry", "", true},
		{402, "", `{"error": {"message": "Insufficient Balance"}}`, true},
		{429, "", `{"error": {"code": "insufficient_quota"}}`, true},
		{429, "", `{"message": "You are out of credits"}`, true},
		{400, "", `{"error": {"message": "Your credit balance is too low to access the Anthropic API."}}`, true},
		{400, "", `{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}`, true},
		{423, "", "", true},

		{200, "", "", false},
		{429, "", "", false},
		{403, "", `{"message": "No permission"}`, false},
		{400, "", `{"error": {"message": "The customer has insufficient funds"}}`, false},
		{402, "", `{"error": {"type": "card_error", "code": "card_declined"}}`, false},
		{402, "Stripe-Version", "", false},
		{402, "Acme-Paywall", "", false},
	} {
		resp := &http.Response{StatusCode: c.status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(c.body))}
		if c.header != "" {
			resp.Header.Set(c.header, "false")
		}
		own.ParseResponse(resp, now)
		assert.Equal(t, c.want, own.Rejects(resp), c)
		body, _ := io.ReadAll(resp.Body)
		assert.Equal(t, c.body, string(body))
	}
}
