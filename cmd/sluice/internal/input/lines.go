// Package input reads the input of sluice run: first as numbered lines, and then each line as a request.
//
// No error of this package quotes a value from the input, since any of them may be a credential.
package input

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLine is the most bytes that a line may have. It leaves room for a prompt with images in it.
const MaxLine = 32 << 20

// Line is a line of the input that is neither blank nor a comment.
type Line struct {
	Number  int    // from 1
	Text    string // without the padding around it; empty if the line is too long
	tooLong bool
}

// Lines yields the lines of r and then, if reading fails, the error. r is UTF-8, or UTF-16 with a BOM.
func Lines(r io.Reader) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		decoded := transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
		reader := lineReader{source: bufio.NewReader(decoded)}
		for number := 1; ; number++ {
			raw, err := reader.next()
			if err != nil && !errors.Is(err, io.EOF) {
				yield(Line{}, err)
				return
			}
			text := bytes.TrimFunc(raw, isPadding)
			if hasContent(text) {
				line := Line{Number: number, tooLong: len(raw) > MaxLine}
				if !line.tooLong {
					line.Text = string(text)
				}
				if !yield(line, nil) {
					return
				}
			}
			if err != nil {
				return
			}
		}
	}
}

// hasContent reports whether a trimmed line is more than a blank, a comment or a bracket of a JSON array that has an
// object on each line.
func hasContent(text []byte) bool {
	return len(text) > 0 && text[0] != '#' && string(text) != "[" && string(text) != "]"
}

// isPadding reports whether r is dropped from the ends of a line. Besides the separators, that is so for any invisible mark.
func isPadding(r rune) bool { return isSeparator(r) || unicode.Is(unicode.Cf, r) }

// isSeparator reports whether r cannot be inside a URL: a space, a quote that a spreadsheet has added, or the BOM of a
// second file that was appended. Other invisible marks can, since Persian words and emoji contain joiners.
func isSeparator(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("\"\uFEFF", r) }

// lineReader ends a line at LF, CRLF or CR. Unlike a bufio.Scanner, it goes on after one that is too long.
type lineReader struct {
	source  *bufio.Reader
	line    []byte
	afterCR bool
}

// next returns a line, cut off just past MaxLine, which is valid until the next call. The last comes with io.EOF.
func (r *lineReader) next() ([]byte, error) {
	r.line = r.line[:0]
	for {
		c, err := r.source.ReadByte()
		endsCRLF := r.afterCR && c == '\n'
		r.afterCR = c == '\r'
		switch {
		case endsCRLF:
		case err != nil, c == '\n', c == '\r':
			return r.line, err
		case len(r.line) <= MaxLine:
			r.line = append(r.line, c)
		}
	}
}
