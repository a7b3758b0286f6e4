package errtext

import (
	"errors"
	"net/url"
)

// StableError returns an error whose text is the same for each attempt that fails for the same cause.
// That is err itself, or its cause, unless the text has to change.
func StableError(err error) error {
	if transport, ok := errors.AsType[*url.Error](err); ok {
		err = transport.Err
	}
	if err == nil || Stable(err.Error()) == err.Error() {
		return err
	}
	return errors.New(Stable(err.Error()))
}
