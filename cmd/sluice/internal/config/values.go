package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/quota"
)

// This file reads single values.

// reference matches ${NAME} and ${file:PATH}.
var reference = regexp.MustCompile(`\$\{([^}]*)\}`)

// text returns a single value, with what its references stand for in their places. It returns "" after a mistake.
func (n node) text() string {
	if n.Kind != yaml.ScalarNode || n.isEmpty() || strings.TrimSpace(n.Value) == "" {
		n.fail("must have one value")
		return ""
	}
	valid := true
	text := reference.ReplaceAllStringFunc(n.Value, func(match string) string {
		value, err := n.file.lookUp(strings.TrimSpace(reference.FindStringSubmatch(match)[1]))
		valid = n.check(err) && valid
		return value
	})
	if !valid {
		return ""
	}
	return strings.TrimSpace(text)
}

// lookUp returns what a reference stands for.
func (f *file) lookUp(reference string) (string, error) {
	if path, isFile := strings.CutPrefix(reference, "file:"); isFile {
		return f.readBeside(strings.TrimSpace(path))
	}
	return readVariable(reference)
}

// variableName matches the names that people give variables, and few credentials. Only those are quoted in errors.
var variableName = regexp.MustCompile(`^[A-Z0-9]{1,16}(_[A-Z0-9]{1,16})*$`)

func readVariable(name string) (string, error) {
	value := strings.TrimSpace(os.Getenv(name))
	switch {
	case value != "":
		return value, nil
	case variableName.MatchString(name):
		return "", fmt.Errorf("the environment variable %s is not set, or is empty", name)
	}
	return "", errors.New("must name an environment variable that is set, such as API_KEY")
}

// beside resolves a path from the directory of the file, and not from wherever the proxy was started.
func (f *file) beside(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(f.path), path)
}

// readBeside returns the text of another file, in UTF-8 and with no space around it.
func (f *file) readBeside(path string) (string, error) {
	data, err := os.ReadFile(f.beside(path))
	if err != nil {
		return "", fmt.Errorf("cannot read that file: %w", errors.Unwrap(err)) // without the path, which may be a credential
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data) // it replaces what is invalid
	text := strings.TrimSpace(string(data))
	if text == "" {
		return "", errors.New("that file is empty")
	}
	return text, nil
}

// into returns a reader that parses a single value and stores it.
func into[T any](target *T, parse func(string) (T, error)) func(node) {
	return func(n node) {
		text := n.text()
		if text == "" {
			return
		}
		value, err := parse(text)
		if n.check(err) {
			*target = value
		}
	}
}

func asText(text string) (string, error) { return text, nil }

// ParseDuration reads a positive length of time.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil {
		d, err = parsePeriod(text)
	}
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("must be a time above zero, such as 30s, 5m or 2h, and not %q", text)
	}
	return d, nil
}

// parsePeriod reads a length of time as a limit's period, which has more spellings, such as 5min and 1d.
func parsePeriod(text string) (time.Duration, error) {
	limits, err := quota.ParseLimits("1/" + text)
	if err != nil {
		return 0, err
	}
	return limits[0].Per, nil
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil || n <= 0 {
		return 0, fmt.Errorf("must be a whole number above zero, and not %q", text)
	}
	return n, nil
}

func parseWeight(text string) (float64, error) {
	w, err := strconv.ParseFloat(text, 64)
	if err != nil || !(w > 0) || math.IsInf(w, 1) { // this form rejects NaN too
		return 0, fmt.Errorf("must be a number above zero, and not %q", text)
	}
	return w, nil
}

// valueOf returns what parse makes of a single value, or zero after a mistake.
func valueOf[T any](n node, parse func(string) (T, error)) (value T) {
	into(&value, parse)(n)
	return value
}
