package guides

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

var maxAge = regexp.MustCompile(`\bmax-age=(\d+)`)

// Fetch is a loader whose origin is an HTTP API.
func Fetch(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()

	switch resp.StatusCode {
	case http.StatusOK:
		if match := maxAge.FindStringSubmatch(resp.Header.Get("Cache-Control")); match != nil {
			tiered.FreshFor(ctx, seconds(match[1]))
		}
		return io.ReadAll(resp.Body)
	case http.StatusNotFound:
		return nil, tiered.ErrNotFound
	case http.StatusTooManyRequests:
		pause := max(seconds(resp.Header.Get("Retry-After")), time.Second)
		return nil, tiered.RetryAfter(errors.New(resp.Status), pause)
	default:
		return nil, fmt.Errorf("GET %s: %s", url, resp.Status)
	}
}

// seconds is zero for text that is not a number.
func seconds(text string) time.Duration {
	d, _ := time.ParseDuration(text + "s")
	return d
}
