package httpsched

import (
	"context"
	"net/http/httptrace"

	"github.com/sluice/sluice/scheduler"
)

// traced returns a context that tells the policies when its request is written, which is
// where a window's margin begins. A base that calls no hooks is taken to write at once.
func traced(ctx context.Context, held *scheduler.Reservation) context.Context {
	held.Sent()
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:      func(string) { held.Unsent() },
		WroteRequest: func(httptrace.WroteRequestInfo) { held.Sent() },
	})
}
