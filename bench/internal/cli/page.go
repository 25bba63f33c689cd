package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/nearcache/nearcache/bench/internal/report"
)

// checkPage finds out before the run whether -html can be written, and leaves the file as it was.
func (o *options) checkPage() error {
	if o.html == "" {
		return nil
	}
	page, err := os.Stat(o.html)
	if log, _ := os.Stat(o.trace); os.SameFile(page, log) {
		return errors.New("it would overwrite the log that -trace names")
	}
	if errors.Is(err, fs.ErrNotExist) {
		defer os.Remove(o.html)
	}
	f, err := os.OpenFile(o.html, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	return f.Close()
}

func (o *options) writePage(r *report.Report) error {
	if o.html == "" {
		return nil
	}
	var page bytes.Buffer
	err := r.HTML(&page)
	if err == nil {
		err = os.WriteFile(o.html, page.Bytes(), 0o666)
	}
	if err != nil {
		return fmt.Errorf("-html: %w", err)
	}
	return nil
}
