package statuspage

import (
	"crypto/sha256"
	_ "embed" // for the page's files
	"encoding/base64"
	"encoding/json"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/sluice/sluice/scheduler"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	styleFile string
	//go:embed page.js
	scriptFile string

	// A browser changes CRLF to LF before it checks a hash, and Git may have written CRLF.
	style  = strings.ReplaceAll(styleFile, "\r", "")
	script = strings.ReplaceAll(scriptFile, "\r", "")

	page = strings.NewReplacer("/*style*/", style, "/*script*/", script).Replace(markup)

	// The page has its first status between these two halves, so it is complete as soon as it loads.
	pageStart, pageEnd, _ = strings.Cut(page, "/*status*/")

	// securityPolicy lets the page run its own script and fetch its own JSON, and nothing else.
	securityPolicy = "default-src 'none'; script-src " + hashSource(script) + "; style-src " + hashSource(style) +
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Handler returns a page that shows the [Status] of s, and updates itself every second. It serves that
// status as JSON to a request that has "?format=json" or "Accept: application/json".
//
// It ignores the request's path, so it can be mounted anywhere. It answers only GET and HEAD, starts no
// goroutine or timer, and needs no closing. It checks no password, and the page names your hosts and
// keys, so mount it where only those who may see them can reach it. It panics if s is nil.
func Handler(s *scheduler.Scheduler) http.Handler {
	if s == nil {
		panic("statuspage: Handler: the scheduler is nil")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, s) })
}

func serve(w http.ResponseWriter, r *http.Request, s *scheduler.Scheduler) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", securityPolicy)
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Add("Vary", "Accept")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the status page answers only GET and HEAD", http.StatusMethodNotAllowed)
		return
	}
	format := formatOf(r)
	if format != "json" && format != "html" {
		http.Error(w, "format must be json or html", http.StatusBadRequest)
		return
	}

	status, err := json.Marshal(Read(s)) // it escapes "<", so the result is safe inside a script element
	if err != nil {
		http.Error(w, "writing the status: "+err.Error(), http.StatusInternalServerError)
		return
	}
	contentType, body := "text/html; charset=utf-8", pageStart+string(status)+pageEnd
	if format == "json" {
		contentType, body = "application/json", string(status)+"\n"
	}
	header.Set("Content-Type", contentType)
	header.Set("Content-Length", strconv.Itoa(len(body)))
	if r.Method == http.MethodGet {
		_, _ = w.Write([]byte(body)) // it fails only if the client has gone
	}
}

// formatOf returns the format that a request names, or else the one that it accepts more gladly.
func formatOf(r *http.Request) string {
	if named := strings.TrimSpace(r.URL.Query().Get("format")); named != "" {
		return strings.ToLower(named)
	}
	quality := map[string]float64{}
	for entry := range strings.SplitSeq(strings.Join(r.Header.Values("Accept"), ","), ",") {
		mediaType, parameters, _ := mime.ParseMediaType(entry) // a malformed entry has no type
		q, err := strconv.ParseFloat(parameters["q"], 64)
		if err != nil {
			q = 1
		}
		quality[mediaType] = q
	}
	if quality["application/json"] > quality["text/html"] {
		return "json"
	}
	return "html"
}
