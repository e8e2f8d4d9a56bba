package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file walks a YAML document. The YAML library can fill a struct itself, but its errors then name Go's types
// in place of the file's keys, and quote values.

// node is a value in the file, and the place to report a mistake in it.
type node struct {
	*yaml.Node
	file *file
	name string // the keys that lead to it, such as "upstreams.github.url"
	line int    // of the last of those keys
}

// file is one reading of a file.
type file struct {
	path     string
	mistakes []error
}

// fail records a mistake. Reading goes on, so that the user hears of all of them at once.
func (n node) fail(format string, args ...any) {
	place := fmt.Sprintf("%s: line %d", n.file.path, n.line)
	if n.name != "" {
		place += ": " + n.name
	}
	n.file.mistakes = append(n.file.mistakes, errors.New(place+": "+fmt.Sprintf(format, args...)))
}

// check records err, if it is not nil, and reports whether all is well.
func (n node) check(err error) bool {
	if err != nil {
		n.fail("%v", err)
	}
	return err == nil
}

// child returns the node for a value inside n, and follows an alias to its anchor.
func (n node) child(value *yaml.Node, name string, line int) node {
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	return node{value, n.file, name, line}
}

// isEmpty reports whether the key has nothing after it.
func (n node) isEmpty() bool { return n.Tag == "!!null" }

// items returns the items of a list. Anything else, even an empty list, is returned as a list of one, to be read or refused.
func (n node) items() []node {
	if n.Kind != yaml.SequenceNode || len(n.Content) == 0 {
		return []node{n}
	}
	var items []node
	for _, item := range n.Content {
		items = append(items, n.child(item, n.name, item.Line))
	}
	return items
}

// entry is a key of a mapping, with its value.
type entry struct {
	key string
	node
}

// entries returns the entries of a mapping, in the file's order. Keys count as the same if spelling makes them so.
func (n node) entries(spelling func(string) string) []entry {
	if n.Kind != yaml.MappingNode {
		if !n.isEmpty() {
			n.fail(`must be a mapping, with "key: value" on each line`)
		}
		return nil
	}
	var entries []entry
	lineOf := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		text := strings.TrimSpace(key.Value)
		// In "{X-Api-Key:secret}", YAML takes the value for part of the key, which errors show.
		name, _, hasColon := strings.Cut(text, ":")
		if hasColon && value.Tag == "!!null" && !strings.Contains(name, "/") {
			n.child(value, n.name, key.Line).fail("put a space after %q", name+":")
			continue
		}
		e := entry{text, n.child(value, strings.TrimPrefix(n.name+"."+text, "."), key.Line)}
		switch first, repeated := lineOf[spelling(text)]; {
		case key.Tag == "!!merge":
			e.fail("merging is not supported; use an alias for a whole value")
		case repeated:
			e.fail("is given twice; it is on line %d too", first)
		default:
			lineOf[spelling(text)] = key.Line
			entries = append(entries, e)
		}
	}
	return entries
}

// fields says how to read the value of each key that a mapping may have.
type fields map[string]func(node)

// read reads a mapping whose keys are fixed.
func (n node) read(known fields) {
	keys := slices.Sorted(maps.Keys(known))
	for _, e := range n.entries(keySpelling) {
		i := slices.IndexFunc(keys, func(key string) bool { return keySpelling(key) == keySpelling(e.key) })
		if i < 0 {
			e.fail("unknown key; the keys here are %s", strings.Join(keys, ", "))
			continue
		}
		known[keys[i]](e.node)
	}
}

var withoutSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// keySpelling makes max_wait, max-wait and maxWait one key.
func keySpelling(key string) string { return withoutSeparators.Replace(strings.ToLower(key)) }
