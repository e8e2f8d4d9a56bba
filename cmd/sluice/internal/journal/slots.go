package journal

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
)

// slot is what is kept of one line of the input: 14 hex digits of the SHA-256 of its text, a mark, and a line end.
// A slot that has never been written is all zeros.
//
// The slot of line n is at a fixed place in its file, so the file needs no index in memory and never has to be
// compacted. Its size divides a disk's sector, so a kill cannot leave it half written.
type slot [slotSize]byte

const (
	slotSize        = 16
	fingerprintSize = 14

	markMayHaveActed = '!' // the request is not idempotent, and the server may have acted on it
	markHarmless     = '.' // sending the request again would do no harm
)

func newSlot(line input.Line, mayHaveActed bool) slot {
	var s slot
	sum := sha256.Sum256([]byte(line.Text))
	hex.Encode(s[:], sum[:fingerprintSize/2])
	s[fingerprintSize] = markHarmless
	if mayHaveActed {
		s[fingerprintSize] = markMayHaveActed
	}
	s[slotSize-1] = '\n'
	return s
}

// slots is the file of slots.
type slots struct{ *os.File }

func offsetOf(line input.Line) int64 { return int64(line.Number-1) * slotSize }

func (f slots) write(line input.Line, mayHaveActed bool) error {
	s := newSlot(line, mayHaveActed)
	_, err := f.WriteAt(s[:], offsetOf(line))
	return err
}

// matches reports whether a line has the text that it had when its slot was written. A power cut can keep a result
// and lose its slot. The line is then taken to match, since the run could otherwise never go on.
func (f slots) matches(line input.Line) (bool, error) {
	var stored slot
	if _, err := f.ReadAt(stored[:], offsetOf(line)); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	current := newSlot(line, false)
	return stored == slot{} || string(stored[:fingerprintSize]) == string(current[:fingerprintSize]), nil
}

// eachActed calls visit with the number of each line that has markMayHaveActed.
func (f slots) eachActed(visit func(number int)) error {
	reader := bufio.NewReader(f)
	var s slot
	for number := 1; ; number++ {
		_, err := io.ReadFull(reader, s[:])
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if s[fingerprintSize] == markMayHaveActed {
			visit(number)
		}
	}
}
