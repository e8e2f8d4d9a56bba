package hdr

import (
	"bytes"
	"encoding/xml"
	"strings"

	"github.com/tidwall/gjson"
)

// These limits bound the work of matching a clue, whatever the body holds. They lose nothing,
// because an error's text is short and is not deeply nested.
const (
	maxFieldBytes = 1024
	maxValues     = 32
	maxDepth      = 8
)

// findFields returns the values of fields in the start of a body, as [Clue.Field] describes. It
// tells the body's format by its first character, because servers often give an error the wrong
// Content-Type.
func findFields(body []byte, fields []string) []string {
	body = trimBody(body)
	var found fieldValues
	switch {
	case len(body) == 0:
	case body[0] == '{', body[0] == '[':
		document := gjson.ParseBytes(body)
		for _, field := range fields {
			found.addJSON(document, field, maxDepth)
		}
	case body[0] == '<':
		found.addXML(body, fields)
	case containsFold(fields, "message"):
		found.add(string(body))
	}
	return found
}

// trimBody removes a byte order mark and the surrounding space.
func trimBody(body []byte) []byte {
	const byteOrderMark = "\ufeff"
	return bytes.TrimSpace(bytes.TrimPrefix(body, []byte(byteOrderMark)))
}

// fieldValues collects the values that were found in a body.
type fieldValues []string

func (v *fieldValues) full() bool { return len(*v) >= maxValues }

func (v *fieldValues) add(value string) {
	*v = append(*v, strings.TrimSpace(value[:min(len(value), maxFieldBytes)]))
}

// addJSON adds the values of a field within node, looking at most depth levels down. field is
// what remains to be followed of a name such as "error.details.reason". Once it is empty, node is
// the field itself, and every value below it is added.
func (v *fieldValues) addJSON(node gjson.Result, field string, depth int) {
	if node.Type != gjson.JSON || depth == 0 {
		if field == "" && node.Type != gjson.Null {
			v.add(node.String())
		}
		return
	}
	name, rest, _ := strings.Cut(field, ".")
	node.ForEach(func(key, child gjson.Result) bool {
		if field == "" && child.Type == gjson.JSON {
			// An object or a list inside the field counts as a value, even if it holds only nulls.
			// So GraphQL's data is absent in {"data":{"a":null}}, and present in {"data":{"a":{}}}.
			v.add("")
		}
		if node.IsArray() || field == "" {
			v.addJSON(child, field, depth-1)
		} else if strings.EqualFold(key.Str, name) {
			v.addJSON(child, rest, depth-1)
		}
		return !v.full()
	})
}

// addXML adds the text of the elements that have one of names. It ignores an HTML page, whose
// <code> and <title> elements are not the code and title of an error.
func (v *fieldValues) addXML(body []byte, names []string) {
	decoder := xml.NewDecoder(bytes.NewReader(body))
	wanted := false
	for !v.full() {
		token, err := decoder.RawToken()
		if err != nil {
			return
		}
		switch token := token.(type) {
		case xml.StartElement:
			if strings.EqualFold(token.Name.Local, "html") {
				return
			}
			wanted = containsFold(names, token.Name.Local)
		case xml.CharData:
			if wanted {
				v.add(string(token))
			}
		case xml.EndElement:
			wanted = false
		}
	}
}
