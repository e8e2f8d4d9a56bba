package hdr

import "net/http"

// response is what the parser has been given of an HTTP response.
type response struct {
	status int
	header http.Header
	path   string         // of the request's URL
	source *http.Response // nil if only the status and the headers were given

	// The body is read once, when a sign first needs it.
	bodyWasRead bool
	body        []byte // its start, decompressed
	bodyIsWhole bool
}

func responseOf(resp *http.Response) response {
	r := response{status: resp.StatusCode, header: resp.Header, source: resp}
	if resp.Request != nil && resp.Request.URL != nil {
		r.path = resp.Request.URL.Path
	}
	return r
}

// headerValues returns the entries of the headers that have one of names. It looks only among
// clueKeys, which [nameIndex.scan] has picked out, so that no clue has to walk all the headers.
// They are not a field of response, because that would move them to the heap.
func (r *response) headerValues(clueKeys, names []string) []string {
	var values []string
	for _, key := range clueKeys {
		if containsFold(names, key) {
			values = append(values, splitEntries(joinLines(r.header[key]))...)
		}
	}
	return values
}

// fieldValues returns the values of those fields of the body, which it reads if it must.
func (r *response) fieldValues(fields []string) []string {
	if len(fields) == 0 || r.source == nil {
		return nil
	}
	if !r.bodyWasRead {
		r.body, r.bodyIsWhole = readAhead(r.source)
		r.bodyWasRead = true
	}
	return findFields(r.body, fields)
}
