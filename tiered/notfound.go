package tiered

import "errors"

// notFoundError is what the reads of one cache return for a key that does not exist. A marker in Redis cannot carry
// the loader's own error, so this stands for every error that the loader may have meant it by.
type notFoundError struct {
	accepts func(error) bool // CacheOptions.IsNotFound
}

func (*notFoundError) Error() string { return ErrNotFound.Error() }

// Is makes errors.Is true for ErrNotFound, and for any sentinel that IsNotFound accepts.
func (e *notFoundError) Is(target error) bool {
	return target == ErrNotFound || e.accepts(target)
}

// means reports whether a loader's error says that there is no such key.
func (e *notFoundError) means(err error) bool { return errors.Is(err, ErrNotFound) || e.accepts(err) }
