package statefile

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/gofrs/flock"
)

// lockSuffix names the empty file whose lock stands for ownership. The state file
// cannot carry the lock, because it may not exist and every save replaces it. Plain
// ".lock" would collide with a lock that users take themselves, as with flock(1).
//
// A lock file is never deleted. Otherwise one process could lock the deleted file
// while another locked a new one of the same name.
const lockSuffix = ".sluice-lock"

// lockFileMode lets other accounts open the lock file. Otherwise one Restore by an
// administrator would leave a file that shuts out the service's own account for good.
const lockFileMode = 0o644

// A heldLock is a lock file that this process has open and locked. The operating system
// unlocks it when the process ends. Go opens files so that no child inherits them.
type heldLock struct {
	*flock.Flock

	// file identifies the lock file under any name, such as one in another case or
	// through another mount. Without it a process could be refused by its own lock.
	file fs.FileInfo
}

var (
	// heldMu guards held. It is taken after saving, and never held while a state is
	// read or written.
	heldMu sync.Mutex

	// held has each lock by the path under which it was taken. It belongs to the package
	// because the operating system's locks belong to the process. It also keeps the
	// garbage collector from closing the files.
	held = map[string]heldLock{}
)

// own makes this process the owner of the state file at the real path, unless it
// already is. It returns ErrInUse if another process is.
func own(path string) error {
	heldMu.Lock()
	defer heldMu.Unlock()

	lockPath := path + lockSuffix
	if takenAs(lockPath) != "" {
		return nil
	}
	// If a lock was taken under this name, its file has since been deleted or replaced.
	// It keeps nobody out any more.
	if err := unlock(lockPath); err != nil {
		return err
	}

	lock, err := tryLock(lockPath)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil // where there are no locks, an unguarded state is better than none
	}
	if err != nil {
		return err
	}
	file, err := lock.Stat()
	if err != nil {
		return errors.Join(err, lock.Unlock())
	}
	held[lockPath] = heldLock{lock, file}
	return nil
}

// disown undoes own. It does nothing if this process is not the owner.
func disown(path string) error {
	heldMu.Lock()
	defer heldMu.Unlock()

	lockPath := path + lockSuffix
	// A file that was deleted while it was open can be found only by its name.
	return unlock(cmp.Or(takenAs(lockPath), lockPath))
}

// lockFileMissing reports whether the state file at the real path has no lock file.
func lockFileMissing(path string) bool {
	_, err := os.Stat(path + lockSuffix)
	return errors.Is(err, fs.ErrNotExist)
}

// tryLock locks the file at lockPath without waiting, and creates it if need be.
func tryLock(lockPath string) (*flock.Flock, error) {
	// NFS locks only files that are open for writing. Local file systems need only
	// reading, which is all that another account or a read-only mount may allow.
	lock := flock.New(lockPath, flock.SetFlag(os.O_RDWR|os.O_CREATE), flock.SetPermissions(lockFileMode))
	locked, err := lock.TryLock()
	if err != nil {
		var readOnlyErr error
		lock = flock.New(lockPath, flock.SetFlag(os.O_RDONLY))
		locked, readOnlyErr = lock.TryLock()
		if readOnlyErr != nil {
			return nil, err // the first error says why the file could not be created
		}
	}
	if !locked {
		return nil, ErrInUse
	}
	return lock, nil
}

// takenAs returns the path under which this process locked the file that is now at
// lockPath, or "" if it has not locked that file.
func takenAs(lockPath string) string {
	file, err := os.Stat(lockPath)
	if err != nil {
		return ""
	}
	for path, lock := range held {
		if os.SameFile(lock.file, file) {
			return path
		}
	}
	return ""
}

// unlock closes and forgets the lock that was taken under lockPath, if there is one.
func unlock(lockPath string) error {
	lock, ok := held[lockPath]
	if !ok {
		return nil
	}
	// The lock is forgotten even if Unlock fails, as it can for a file that was deleted
	// on a server. The garbage collector then closes the file.
	delete(held, lockPath)
	return lock.Unlock()
}
