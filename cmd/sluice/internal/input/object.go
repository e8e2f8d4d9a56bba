package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/cmd/sluice/internal/credential"
)

var knownKeys = []string{"url", "id", "custom_id", "method", "headers", "json", "body"}

// object is a line's values by their keys, in lower case. A key whose value is null is left out.
type object map[string]gjson.Result

// readObject fills in the request from a line that is a JSON object.
func (r *Request) readObject(base *url.URL) error {
	o, err := parseObject(strings.TrimSuffix(r.Text, ",")) // the comma of a JSON array
	if err != nil {
		return err
	}
	if err := r.readURL(o, base); err != nil {
		return err
	}
	// The body comes before the method, since it decides the default one.
	for _, read := range [...]func(object) error{r.readID, r.readBody, r.readMethod, r.readHeaders} {
		if err := read(o); err != nil {
			return err
		}
	}
	return nil
}

func parseObject(text string) (object, error) {
	// Package json does the checking, since it bounds the depth and says where a mistake is.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), &struct{}{})); ok {
		return nil, fmt.Errorf("it is not valid JSON at byte %d; put one whole object on each line", syntax.Offset)
	}
	o := object{}
	for key, value := range gjson.Parse(text).ForEach {
		name := strings.ToLower(strings.TrimSpace(key.Str))
		switch {
		case !slices.Contains(knownKeys, name):
			return nil, fmt.Errorf("it has the unknown key %s; the keys are %s", quoteKey(key.Str), strings.Join(knownKeys, ", "))
		case o[name].Exists():
			return nil, fmt.Errorf("it has the key %q twice", name)
		case value.Type != gjson.Null:
			o[name] = value
		}
	}
	return o, nil
}

// quoteKey quotes a key, unless it could be a misplaced credential.
func quoteKey(key string) string {
	if credential.CouldBe(key) {
		return fmt.Sprintf("that begins %.4q", key)
	}
	return fmt.Sprintf("%q", key)
}

// either returns the value of whichever of two keys the object has.
func (o object) either(a, b string) (gjson.Result, error) {
	if !o[a].Exists() {
		return o[b], nil
	}
	if o[b].Exists() {
		return gjson.Result{}, fmt.Errorf("it has both %q and %q; give one", a, b)
	}
	return o[a], nil
}

func (r *Request) readURL(o object, base *url.URL) (err error) {
	if o["url"].Type != gjson.String {
		return errors.New(`it needs a "url" that is a string`)
	}
	r.URL, err = parseURL(strings.TrimSpace(o["url"].Str), base)
	if err != nil {
		return fmt.Errorf(`"url": %w`, err)
	}
	return nil
}

func (r *Request) readID(o object) error {
	id, err := o.either("id", "custom_id")
	if err != nil || !id.Exists() {
		return err
	}
	if !isScalar(id) {
		return errors.New("its id must be a string or a number")
	}
	r.ID = json.RawMessage(id.Raw)
	if o["custom_id"].Exists() {
		r.CustomID = r.ID
	}
	return nil
}

func isScalar(value gjson.Result) bool {
	return value.Type == gjson.String || value.Type == gjson.Number
}

// readBody also makes POST the method, unless readMethod then finds another.
func (r *Request) readBody(o object) error {
	body, err := o.either("json", "body")
	if err != nil || !body.Exists() {
		return err
	}
	switch {
	case o["json"].Exists(), body.Type == gjson.JSON:
		r.Body = body.Raw
		r.IsJSON = true
	case body.Type == gjson.String:
		r.Body = body.Str
	default:
		return errors.New(`"body" must be a string, an object or an array`)
	}
	if r.Body != "" {
		r.Method = http.MethodPost
	}
	return nil
}

func (r *Request) readMethod(o object) error {
	if !o["method"].Exists() {
		return nil
	}
	r.Method = strings.ToUpper(strings.TrimSpace(o["method"].Str))
	if !httpguts.ValidHeaderFieldName(r.Method) { // a method is made of the same characters
		return errors.New(`"method" must be one word, such as "POST"`)
	}
	return nil
}

func (r *Request) readHeaders(o object) error {
	if !o["headers"].Exists() {
		return nil
	}
	if !o["headers"].IsObject() {
		return errors.New(`"headers" must be an object, such as {"Accept": "text/csv"}`)
	}
	r.Header = http.Header{}
	for key, values := range o["headers"].ForEach {
		name := strings.TrimSpace(key.Str)
		if !httpguts.ValidHeaderFieldName(name) {
			return errors.New(`"headers" has a name that is not valid; a name has no space or colon`)
		}
		for _, value := range values.Array() { // a single value is an array of one
			text := strings.TrimSpace(value.String())
			if value.Type == gjson.JSON || !httpguts.ValidHeaderFieldValue(text) {
				return fmt.Errorf(`"headers": the value of the header %s must be a string of one line`, quoteKey(name))
			}
			r.Header.Add(name, text)
		}
	}
	return nil
}
